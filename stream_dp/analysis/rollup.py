"""Adds published releases over windows and keys. It reads nothing but releases, so it costs nothing."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_dp.analysis.amended import are_of_one_revision, in_common
from stream_dp.analysis.centres import on_one_centre
from stream_dp.analysis.release_fields import read_content, write_content
from stream_dp.analysis.statistics.funnel import FUNNEL_STATS
from stream_dp.errors import RollupError
from stream_dp.privacy.bounding.parts import Kind
from stream_dp.privacy.noise.noisy import Noisy, NoisyParts
from stream_dp.release import Release
from stream_dp.spec.fields import suggestion
from stream_dp.spec.metric.entry import ENTRY_PREFIX
from stream_dp.spec.metric.measure import quantile_level
from stream_dp.spec.text import canonical
from stream_dp.spec.times import parse_instant

Key = tuple[str, ...]

# A statistic, and parts that are enough for it. `users` is left out: its part may be a sum over windows.
_MADE_FROM = (
    ("count", "count"),
    ("histogram", "histogram"),
    ("sum", "centred_sum"),
    ("sum", "vector"),
    ("mean", "centred_sum"),
    ("mean", "vector", "users"),
    ("variance", "centred_squares"),
    *((stat, "furthest") for stat in FUNNEL_STATS),
)
# Bounding is taken to have kept at least this much, so that a window's size stays finite.
_LEAST_KEPT = 0.01
_INHERITED = ("dimensions", "threshold", "cumulative", "per_user", "every", "remember", "comparable_since")
_OF_USERS_OVER_TIME = ("steps", "within", "entry")
_ONCE_A_WINDOW = "a user counts once for each window in which they began the funnel"


@dataclass(frozen=True)
class RollupChoice:
    """`by` names the key fields to keep, and None keeps all. `where` keeps only keys with these values."""

    by: Sequence[str] | None = None
    stats: Sequence[str] | None = None
    where: Mapping[str, Collection[Any]] | None = None

    @classmethod
    def parse(cls, by: Sequence[str] | None, stats: Sequence[str] | None, where: Sequence[str] | None) -> RollupChoice:
        """From options or query parameters: names may be joined by commas, and a filter is FIELD=VALUE."""

        def names(lists: Sequence[str]) -> list[str]:
            return [name.strip() for text in lists for name in text.split(",") if name.strip()]

        filters: dict[str, list[str]] = {}
        for text in where or ():
            name, equals, value = text.partition("=")
            if not equals:
                raise RollupError(f"the filter {text!r} is not of the form FIELD=VALUE")
            filters.setdefault(name.strip(), []).append(value)
        return cls(names(by) if by else None, names(stats or ()) or None, filters)


def roll_up(releases: Iterable[Release], selection: RollupChoice) -> Release:
    first: Release | None = None
    keys: list[Key] = []
    total: NoisyParts | None = None
    spans, windows, amended, listed, lists_differ = [], 0, False, None, False
    trial = False
    for whole in releases:
        trial |= whole.trial
        release = _best_level(whole, selection)
        first = first or release
        amended |= not are_of_one_revision(first, release)
        _check_addable(first, release, amended)
        found, parts = _selected(release, selection.where or {})
        listed = listed or whole.keys
        if amended and total is not None:
            if not whole.threshold and not lists_differ:
                lists_differ = any(set(listed[name]) != set(values) for name, values in whole.keys.items())
            catch_all = release.other if lists_differ else None
            (keys, total), (found, parts) = in_common((keys, total), (found, parts), catch_all)
        if total is not None and _shape(parts) != _shape(total):
            raise RollupError(
                f"the window from {release.start_text} has other statistics, buckets or noise than the first; add "
                "up releases of one definition"
            )
        if total is not None and found != keys and release.remember and release.threshold:
            # A key is hidden until it is first shown, so only those that every window shows have a known total.
            both = set(keys) & set(found)
            (keys, total), (found, parts) = _only(both, keys, total), _only(both, found, parts)
        if total is not None and found != keys:
            if not first.threshold:
                raise RollupError(
                    f"the window from {release.start_text} has other keys than the first, or has them in another "
                    "order; add up releases with the same keys"
                )
            odd = ", ".join(min(set(found) ^ set(keys), default=()))
            raise RollupError(
                f"some of these windows hide the key {odd!r}, and a hidden key's value is unknown, not zero; "
                "use `where` to choose keys that every window shows"
            )
        if total is not None and release.cumulative:
            raise RollupError("running totals hold the earlier windows already; take the last, and add only its keys")
        keys, total = found, parts if total is None else _add(total, parts, windows, release.windows or 1)
        spans.append(
            (parse_instant(release.start_text), parse_instant(release.end_text), release.start_text, release.end_text)
        )
        windows += release.windows or 1
    if first is None or total is None:
        raise RollupError("there is no release to add up")
    spans.sort()
    for earlier, later in itertools.pairwise(spans):
        if later[0] < earlier[1] and first.every:
            raise RollupError(
                f"the rolling windows that end at {earlier[3]} and {later[3]} overlap, so events would be counted "
                "twice; choose a single window, or add up a metric without `every`"
            )
        if later[0] < earlier[1]:
            raise RollupError(f"the window from {later[2]} is there twice, and would be counted twice")

    fields = list(first.keys)
    by = fields if selection.by is None else _known(selection.by, fields)
    discovered = first.threshold
    if discovered and set(fields) - set(by):
        raise RollupError("discovered keys cannot be added together: the hidden ones would be missing from the sum")
    # A sum over a field holds the same values in each window if a filter names them, or a total takes in the others.
    summed = (listed or {}).keys() - {*by, *(selection.where or ())}
    if lists_differ and (summed & set(fields) or (summed and not first.other)):
        raise RollupError(
            "the revisions of this metric list different keys, so their sums over keys hold different things; use "
            "`where` to choose keys that all of them list"
        )
    groups, total = _group(keys, [fields.index(name) for name in by], total)
    published = _still_there(first.stats, total) if amended else list(first.stats)
    stats = list(dict.fromkeys(selection.stats or published))
    # Keys that differ only in fields of the entry hold different users.
    shared = [i for i, name in enumerate(fields) if name in by or not (first.entry and name.startswith(ENTRY_PREFIX))]
    repeats_users = len(spans) > 1 or len(groups) < len({tuple(key[i] for i in shared) for key in keys})
    # Running totals hold a user under each age and status that they have had.
    repeats_users |= first.cumulative and len(groups) < len(keys)
    _check_stats(stats, published, total, added=repeats_users)
    adds_up = not first.per_user or (first.per_user in ("sum", "count") and stats == ["sum"])
    if not adds_up and repeats_users:
        raise RollupError(
            "per_user values do not add up: one user may be in several windows or keys, and would be counted in "
            "each; use a metric with a longer window, or with totals"
        )
    document = {
        **{name: getattr(first, name) for name in ("version", "stream", "metric")},
        "start": spans[0][2],
        "end": spans[-1][3],
        "status": "published",
        "noise": first.noise,
        "windows": windows,
        "keys": {name: [group[i] for group in groups] for i, name in enumerate(by)},
        **write_content(stats, total),
        **({"trial": True} if trial else {}),
        **({"note": _ONCE_A_WINDOW} if first.steps and windows > 1 else {}),
    }
    inherited = (*_INHERITED, *_OF_USERS_OVER_TIME)
    return Release(document | {name: getattr(first, name) for name in inherited if name in first.to_dict()})


def _best_level(release: Release, selection: RollupChoice) -> Release:
    """The level of `totals` with the fewest fields that still has those asked for, or else the finest keys."""
    if selection.by is None or not release.totals:
        return release
    needed = {*selection.by, *(selection.where or ())}
    levels = [level for level in release.levels if needed <= level.keys.keys()]
    return min(levels, key=lambda level: (len(level.keys), bool(level.threshold)), default=release)


def _check_addable(first: Release, release: Release, amended: bool) -> None:
    if release.estimated:
        raise RollupError("the errors of estimates are not independent; add up the releases themselves")
    if release.status != "published":
        raise RollupError(f"the window from {release.start_text} was withheld; choose a range without it")
    shapes = [(each.stream, each.metric, list(each.keys), amended or each.range) for each in (first, release)]
    if shapes[0] != shapes[1]:
        raise RollupError(
            f"{first.stream}/{first.metric} and {release.stream}/{release.metric} are not the same "
            "metric with the same keys; add up one metric at a time"
        )


def _still_there(stats: Iterable[str], noisy: NoisyParts) -> list[str]:
    """Those of the statistics whose parts all revisions have. If none has, the parts that are statistics themselves."""
    parts = noisy.parts.keys()
    free = {stat for stat, *needed in _MADE_FROM if set(needed) <= parts} | parts
    kept = [stat for stat in stats if stat in free or (Kind.HISTOGRAM in parts and quantile_level(stat))]
    return kept or [kind.value for kind in parts if kind.statistic == kind]


def _shape(noisy: NoisyParts) -> object:
    return noisy.noise, noisy.edges, noisy.automatic, {name: part.value.shape[1:] for name, part in noisy.parts.items()}


def _known(names: Iterable[str], fields: list[str]) -> list[str]:
    for name in names:
        if name not in fields:
            remedy = suggestion(name, fields) if fields else "it has none"
            raise RollupError(f"{name!r} is not a key field of this metric; {remedy}")
    return list(dict.fromkeys(names))


def _selected(release: Release, where: Mapping[str, Collection[Any]]) -> tuple[list[Key], NoisyParts]:
    columns, keys, noisy = release.keys, release.key_rows, read_content(release)
    rows = np.ones(len(keys), np.bool_)
    for name in _known(where, list(columns)):
        wanted = set(map(canonical, where[name]))
        if not wanted:
            raise RollupError(f"the filter on {name} is empty; give at least one value")
        if absent := wanted.difference(columns[name]):
            raise RollupError(f"the window from {release.start_text} does not show {name} = {min(absent)!r}")
        rows &= np.array([value in wanted for value in columns[name]])
    if where and not rows.any():
        raise RollupError(f"the window from {release.start_text} shows no key that passes every filter")
    return _rows(rows, keys, noisy)


def _only(wanted: set[Key], keys: list[Key], noisy: NoisyParts) -> tuple[list[Key], NoisyParts]:
    return _rows(np.array([key in wanted for key in keys], np.bool_), keys, noisy)


def _rows(rows: NDArray[np.bool_], keys: list[Key], noisy: NoisyParts) -> tuple[list[Key], NoisyParts]:
    parts = {name: Noisy(part.value[rows], part.stddev) for name, part in noisy.parts.items()}
    return list(itertools.compress(keys, rows)), replace(noisy, parts=parts)


def _add(one: NoisyParts, other: NoisyParts, windows: int, other_windows: int) -> NoisyParts:
    one, other = on_one_centre(one, other)
    kept = None
    if one.kept is not None and other.kept is not None:
        weight, other_weight = _size_before_bounding(one) or windows, _size_before_bounding(other) or other_windows
        kept = round((one.kept * weight + other.kept * other_weight) / (weight + other_weight), 6)
    parts = {
        name: Noisy(part.value + other.parts[name].value, math.hypot(part.stddev, other.parts[name].stddev))
        for name, part in one.parts.items()
    }
    caveats = {name: one.caveats.get(name, frozenset()) | other.caveats.get(name, frozenset()) for name in parts}
    return replace(one, parts=parts, kept=kept, caveats={name: each for name, each in caveats.items() if each})


def _size_before_bounding(noisy: NoisyParts) -> float | None:
    """About how many events or users there were, and no fewer than the noise can hide. None if no part counts them."""
    part = next((noisy.parts[kind] for kind in Kind if kind.counts and kind in noisy.parts), None)
    if part is None:
        return None
    size = max(float(part.value.sum()), part.stddev * math.sqrt(max(part.value.size, 1)))
    return size / max(noisy.kept or 0, _LEAST_KEPT)


def _group(keys: list[Key], kept: list[int], noisy: NoisyParts) -> tuple[list[Key], NoisyParts]:
    """A group's variance is that of a key times its size."""
    groups: dict[Key, int] = {}
    labels = np.array([groups.setdefault(tuple(key[i] for i in kept), len(groups)) for key in keys], np.int64)
    sizes = np.bincount(labels)
    largest = int(sizes.max(initial=1))
    parts = {}
    for name, part in noisy.parts.items():
        sums = np.zeros((len(groups), *part.value.shape[1:]))
        np.add.at(sums, labels, part.value)
        parts[name] = Noisy(sums, part.stddev * math.sqrt(largest), np.sqrt(sizes / largest))
    return list(groups), replace(noisy, parts=parts)


def _check_stats(stats: list[str], published: list[str], noisy: NoisyParts, added: bool) -> None:
    """Any statistic may be asked for whose parts were published."""
    parts = noisy.parts.keys()
    free = {stat for stat, *needed in _MADE_FROM if set(needed) <= parts} | set(published)
    for stat in stats:
        if stat == "users" and stat in free and added:
            others = ", ".join(sorted(free - {"users"}))
            raise RollupError(
                "`users` does not add up: one user may be in several windows or keys, and would be counted in "
                f"each{f'; choose stats from {others}' if others else ''}"
            )
        if stat not in free and not (Kind.HISTOGRAM in parts and quantile_level(stat)):
            raise RollupError(f"{stat!r} cannot be had from these releases; {suggestion(stat, sorted(free))}")
