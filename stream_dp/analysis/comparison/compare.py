"""Pairs each key with its control, and says what a reader must know about the result."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from stream_dp.analysis.comparison import limits
from stream_dp.analysis.comparison.groups import Groups, chosen_step, groups_of, refuse_unless_comparable
from stream_dp.errors import ComparisonError
from stream_dp.release import Release
from stream_dp.spec.text import canonical

_KEYS_NAMED = 8


def comparison(release: Release, control: object, field: str | None = None, step: int | None = None) -> dict[str, Any]:
    """As the route sends it. Every level that has the field is compared, within each key of its other fields."""
    refuse_unless_comparable(release)
    if not isinstance(control, str | int | float):
        raise ComparisonError(f'`control` must be one key\'s text, such as "a", and not {control!r}')
    control, step = canonical(control), chosen_step(release, step)
    field = _field_with(release, control, field)
    levels = [(level, groups_of(level, step)) for level in release.levels if field in level.keys]
    rows = [row for level, groups in levels for row in _rows(level, groups, field, control)]
    if not rows:
        raise ComparisonError(f"this release of {release.metric} has no other key to compare with {control!r}")
    document = {
        "stream": release.stream,
        "metric": release.metric,
        "start": release.start_text,
        "end": release.end_text,
    }
    document |= {"field": field, "control": control}
    stated = {"step": step, "trial": release.trial}
    return {
        **document,
        **{name: value for name, value in stated.items() if value},
        "fields": list(release.keys),
        "range": list(levels[0][1].bounds),
        "notes": list(_notes(release, levels[0][1])),
        "rows": rows,
    }


def _field_with(release: Release, control: str, field: str | None) -> str:
    if field is not None and field not in release.keys:
        raise ComparisonError(f"{release.metric} has no key field {field!r}, only {', '.join(release.keys)}")
    shown = {
        name: dict.fromkeys(value for level in release.levels for value in level.keys.get(name, ()))
        for name in ([field] if field else release.keys)
    }
    having = [name for name, values in shown.items() if control in values]
    if len(having) > 1:
        raise ComparisonError(f"{' and '.join(having)} each have the key {control!r}; name one as `field`")
    if not having:
        known = (f"{name} has {_first_few(list(values))}" for name, values in shown.items())
        raise ComparisonError(f"this release of {release.metric} has no key {control!r}; {'; '.join(known)}")
    return having[0]


def _first_few(keys: list[str]) -> str:
    return (", ".join(map(repr, keys[:_KEYS_NAMED])) or "none") + ", …" * (len(keys) > _KEYS_NAMED)


def _rows(level: Release, groups: Groups, field: str, control: str) -> Iterator[dict[str, Any]]:
    """A key whose control is under the threshold has no row."""
    keys, place = level.key_rows, list(level.keys).index(field)
    row_of = {key: row for row, key in enumerate(keys)}
    paired = {row: row_of.get((*key[:place], control, *key[place + 1 :])) for row, key in enumerate(keys)}
    pairs = {row: other for row, other in paired.items() if other is not None and other != row}
    rows, controls, means = list(pairs), list(pairs.values()), limits.mean_limits(groups)
    one, other = means.take(rows), means.take(controls)
    numbers = {"users": groups.users[rows], "control_users": groups.users[controls]}
    numbers |= {"value": one.value, "control_value": other.value}
    for name, found in (("difference", limits.difference(one, other)), ("relative", limits.relative(one, other))):
        unknown = math.nan if groups.caveats else 0
        numbers |= {name: found.value, f"{name}_low": found.low + unknown, f"{name}_high": found.high + unknown}
    for at, (row, is_uneven) in enumerate(zip(rows, limits.is_uneven(groups, rows, controls), strict=True)):
        yield {
            "keys": dict(zip(level.keys, keys[row], strict=True)),
            **{
                name: None if math.isnan(column[at]) else float(f"{column[at]:.12g}")
                for name, column in numbers.items()
            },
            # The unlisted values are no arm of an experiment.
            "uneven_split": is_uneven and keys[row][place] != level.other,
            "caveats": groups.caveats,
        }


def _notes(release: Release, groups: Groups) -> Iterator[str]:
    low, high = groups.bounds
    if groups.is_automatic and not release.steps:
        pull = f"Automatic bounds pull both groups toward one centre ({groups.centre:.4g})"
        if any(groups.pulled):
            yield (
                f"{pull}, which can hide an effect in unusual values. The interval allows for that, and is narrower "
                "with fixed bounds: state max_keys = 1, and a range that is no wider than it must be."
            )
        else:
            yield f"{pull}, but in this window their bound covers the whole range."
    elif groups.is_automatic:
        yield "Automatic bounds scale down the users who came most often, in both groups."
    if groups.bounds != (0, 1):
        yield f"Values are held between {low:g} and {high:g}, so an effect past those ends is not seen."
        if groups.variance is None:
            yield 'The interval allows for the largest variance in that range. Add "variance" to stats to narrow it.'
