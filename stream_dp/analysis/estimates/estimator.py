"""Turns releases into estimates, one by one or all at once."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from stream_dp.analysis.estimates.cadence import Cadence
from stream_dp.analysis.estimates.columns import Belief
from stream_dp.analysis.estimates.level import LevelEstimate, LevelFilter
from stream_dp.analysis.estimates.parts import MAX_SERIES
from stream_dp.analysis.estimates.reconcile import reconcile
from stream_dp.analysis.estimates.writing import estimated_fields
from stream_dp.errors import UsageError
from stream_dp.release import Release
from stream_dp.spec.times import parse_instant

_RUNNING_TOTALS = "running totals are as released: their errors carry over from window to window"
_TOO_LARGE = f"a statistic with more than {MAX_SERIES:,} numbers is not smoothed over time"


def _definition(release: Release) -> object:
    """Releases that differ in this do not measure the same thing."""
    columns = {**release.parts, **release.stats}
    return (
        release.comparable_since,
        [release.noise, release.range, release.dimensions, release.per_user, release.each],
        [list(level.keys) for level in release.levels],
        {name: column.get("edges") for name, column in columns.items()},
        Cadence.of(release),
    )


class _History:
    """The filters of a metric's levels, from one release on. Time may run backward."""

    def __init__(self, release: Release) -> None:
        self._cadence = Cadence.of(release)
        self._filters = [LevelFilter(self._cadence.seasons) for _ in release.levels]
        self._end, self._number, self._clock = parse_instant(release.end_text), 0, 0

    def add(self, release: Release) -> list[LevelEstimate]:
        end = parse_instant(release.end_text)
        elapsed = self._cadence.steps(end - self._end)
        self._clock += elapsed + self._cadence.clock_change(self._end, end, release.timezone)
        self._end, self._number = end, self._number + elapsed
        pairs = zip(self._filters, release.levels, strict=True)
        return [each.add(level, self._number, self._clock, elapsed) for each, level in pairs]


class Estimator:
    """Takes one metric's releases, oldest window first. The work for each does not grow with their number."""

    def __init__(self) -> None:
        self._definition: object = None
        self._era = 0
        # The history that began in the era before, which gives the estimates, and the one that began in this era.
        self._histories: list[_History] = []

    def add(self, release: Release) -> Release:
        """The release's estimate."""
        return Release(_written(release, self.learn(release)))

    def learn(self, release: Release) -> list[LevelEstimate]:
        """Takes a release whose estimate need not be written. Returns nothing for one that is passed through."""
        if release.estimated or release.windows:
            raise UsageError("estimates are made from releases as they were published, not from estimates or roll-ups")
        if release.status != "published" or release.cumulative:
            return []
        definition, era = _definition(release), Cadence.of(release).era(parse_instant(release.end_text))
        if definition != self._definition or abs(era - self._era) > 1:
            self._histories = [_History(release)]
        elif era != self._era:
            self._histories = [self._histories[-1], _History(release)]
        self._definition, self._era = definition, era
        levels, *_ = [history.add(release) for history in self._histories]
        return levels


def _written(release: Release, levels: Sequence[LevelEstimate]) -> dict[str, Any]:
    estimate = {**release.to_dict(), "estimated": True}
    if release.cumulative:
        return estimate | {"note": _RUNNING_TOTALS}
    if not levels:
        return estimate
    if len(levels) > 1 and not (release.per_user or release.each):
        reconcile(levels)
    estimate |= estimated_fields(levels[0])
    if release.totals:
        pairs = zip(estimate["totals"], levels[1:], strict=True)
        estimate["totals"] = [released | estimated_fields(level) for released, level in pairs]
    return estimate | ({"note": _TOO_LARGE} if any(level.passed_through for level in levels) else {})


def estimate_all(releases: Iterable[Release], hindsight: bool = False) -> list[Release]:
    """An estimate for each release, in the order given. They may be of any metrics, and in any order."""
    given, estimates = list(releases), {}
    metrics: dict[tuple[str, str], dict[int, int]] = {}
    for position, release in enumerate(given):
        windows = metrics.setdefault((release.stream, release.metric), {})
        if windows.setdefault(parse_instant(release.end_text), position) != position:
            raise UsageError(f"{release.metric}'s window that ends at {release.end_text} is there twice; give it once")
    for windows in metrics.values():
        positions = [windows[end] for end in sorted(windows)]
        forward, backward = Estimator(), Estimator()
        later = {position: backward.learn(given[position]) for position in reversed(positions)} if hindsight else {}
        for position in positions:
            levels = forward.learn(given[position])
            for level, other in zip(levels, later.pop(position, ()), strict=False):
                level.beliefs = {name: _both(belief, other.beliefs[name]) for name, belief in level.beliefs.items()}
            estimates[position] = _written(given[position], levels)
    return [Release(estimates[position]) for position in range(len(given))]


def _both(one: Belief, other: Belief) -> Belief:
    """From the windows before and after. Both have seen the window itself, so the variance is only the smaller one."""
    share = one.variance / (one.variance + other.variance)
    return Belief(one.mean + share * (other.mean - one.mean), np.minimum(one.variance, other.variance))
