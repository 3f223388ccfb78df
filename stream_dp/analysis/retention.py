"""A table of cohorts by age, from the releases of a metric that has `entry.age` among its keys. It costs nothing."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from datetime import timedelta
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from stream_dp.analysis.estimates.cadence import Cadence
from stream_dp.analysis.statistics.rates import rate_limits
from stream_dp.errors import UsageError
from stream_dp.release import Release
from stream_dp.spec.metric.entry import AGE, STATUS
from stream_dp.spec.times import SECOND, parse_instant

# The values of a metric's other key fields. None stands for a field that a level of `totals` adds up.
Key = tuple[str | None, ...]

_TIME = pa.timestamp("us", "UTC")
_ENDS = ("", "_low", "_high")
_NUMBERS = [name + end for name in ("size", "users", "rate") for end in _ENDS]
_TAKEN = {"cohort", "age", "start", "end", "caveats", *_NUMBERS}


class _Users(NamedTuple):
    value: float | None = None
    low: float | None = None
    high: float | None = None
    caveats: tuple[str, ...] = ()


def retention_table(releases: Iterable[Release]) -> pa.Table:
    by_window = _by_window(releases)
    published = [each for each in by_window.values() if each.status == "published"]
    fields = list(dict.fromkeys(name for each in published for name in each.keys if name not in (AGE, STATUS)))
    users = {window: dict(_users(release, fields)) for window, release in by_window.items()}
    if not any(users.values()) and not any(map(_levels_by_age, published)):
        raise UsageError(f"{published[0].metric} splits every age by {STATUS}; add a level without it to its totals")
    rows = []
    for window, release in by_window.items():
        for (key, age), found in users[window].items():
            if (first := by_window.get(window - age)) is not None:
                # After an amendment that counts something else, the two numbers are not of one kind.
                is_comparable = first.comparable_since == release.comparable_since
                at_first = users[window - age].get((key, 0), _Users()) if is_comparable else _Users()
                rows.append((first, key, age, release, at_first, found))
    places = {key: place for place, key in enumerate(dict.fromkeys(key for own in users.values() for key, _ in own))}
    rows.sort(key=lambda row: (row[0].start, places[row[1]], row[2]))
    firsts, keys, ages, measured, sizes, counts = zip(*rows, strict=True) if rows else [()] * 6
    columns = {"cohort": pa.array([first.start for first in firsts], _TIME)}
    for place, name in enumerate(fields):
        columns[f"key_{name}" if name.lower() in _TAKEN else name] = pa.array([key[place] for key in keys], pa.string())
    columns["age"] = pa.array(ages, pa.int64())
    columns |= {edge: pa.array([getattr(each, edge) for each in measured], _TIME) for edge in ("start", "end")}
    size, count = (np.array([each[:3] for each in own], np.float64).reshape(-1, 3).T for own in (sizes, counts))
    for name, numbers in zip(_NUMBERS, [*size, *count, *_rates(count, size, np.array(ages) == 0)], strict=True):
        columns[name] = pa.array(numbers, mask=~np.isfinite(numbers))
    caveats = (sorted({*one.caveats, *other.caveats}) for one, other in zip(sizes, counts, strict=True))
    return pa.table(columns | {"caveats": pa.array([" ".join(each) or None for each in caveats], pa.string())})


def _by_window(releases: Iterable[Release]) -> dict[int, Release]:
    """The releases of the one metric that has ages, by the number of windows since the earliest of them."""
    given = sorted(releases, key=lambda each: each.start)
    metrics = sorted({(each.stream, each.metric) for each in given if each.entry and AGE in each.keys})
    if not metrics:
        raise UsageError(f'retention needs published releases of a metric that has "{AGE}" in `by`')
    if len(metrics) > 1:
        raise UsageError(f"{' and '.join(name for _, name in metrics)} each have {AGE}; pass the releases of one")
    own = [each for each in given if (each.stream, each.metric) == metrics[0]]
    # Months differ in length, or all begin and end on one day of the month in some zone. Other windows have one length.
    days = [(edge + timedelta(hours=15)).day for each in own for edge in (each.start, each.end)]
    lengths = [parse_instant(each.end_text) - parse_instant(each.start_text) for each in own]
    is_monthly = np.ptp(days) <= 1 or np.ptp(lengths) > 20 * 3600 * SECOND
    step = Cadence.of(own[0]).step if is_monthly else np.mean(lengths, dtype=float)
    origin, found = parse_instant(own[0].start_text), {}
    for release in own:
        if (release.windows or 1) > 1 or release.cumulative:
            raise UsageError("retention needs each window apart, and not running totals or a roll-up over windows")
        window = round((parse_instant(release.start_text) - origin) / step)
        if window in found:
            raise UsageError(f"{release.metric}'s window from {release.start_text} is there twice; give it once")
        found[window] = release
    return found


def _levels_by_age(release: Release) -> list[Release]:
    return [level for level in release.levels if AGE in level.keys and STATUS not in level.keys]


def _users(release: Release, fields: list[str]) -> Iterator[tuple[tuple[Key, int], _Users]]:
    """By key and age. The last age, such as "12+", mixes cohorts."""
    for level in _levels_by_age(release):
        columns = level.stats.get("users") or (level.stats.get("count") if level.per_user else None)
        if columns is None:
            raise UsageError(f'{release.metric} does not count users; add "users" to its stats')
        caveats = tuple(columns.get("caveats", ()))
        for row, age in enumerate(level.keys[AGE]):
            key = tuple(level.keys[name][row] if name in level.keys else None for name in fields)
            if age.isdecimal():
                yield (key, int(age)), _Users(columns["value"][row], columns["low"][row], columns["high"][row], caveats)


def _rates(count: Any, size: Any, is_first: Any) -> list[Any]:
    """Value, low and high, from those of the users and of the cohort's size. What is unknown is NaN or infinite.

    The two are from different windows, so their noise is independent.
    """
    count_margin, size_margin = (np.maximum(high - value, value - low) for value, low, high in (count, size))
    with np.errstate(divide="ignore", invalid="ignore"):
        value = np.where(size[0] > 0, np.maximum(count[0], 0) / size[0], 0)
    limits = rate_limits(value, count[0], size[0], (count_margin**2, np.zeros(len(value)), size_margin**2), math.inf)
    low, high = (np.where(np.isnan(count_margin + size_margin), np.nan, each) for each in limits)
    return [np.where(is_first, 1.0, each) for each in (np.where(size[1] > 0, value, np.nan), low, high)]
