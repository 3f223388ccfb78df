"""Walks from the spec's bounds to those with the least error: the geometric mean of its statistics' RMSEs.

That mean has no unit, so a tenth off a count's error is worth as much as a tenth off a mean's.
"""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stream_dp.privacy.bounding.batch import Batch
from stream_dp.privacy.spending import spending_for
from stream_dp.privacy.spending.shares import account_name, reserve_shares
from stream_dp.spec.default_bounds import missing_bounds
from stream_dp.spec.load import settle_bounds
from stream_dp.spec.metric import Metric
from stream_dp.spec.model import Spec
from stream_dp.tuning.choices import Choice, Ladders, ladders_for
from stream_dp.tuning.sample import samples_by_level
from stream_dp.tuning.scoring import Error, Scorer

# A step must lower the error by this factor, so that a bound which makes no difference stays as it was.
_WORTH_A_STEP = 0.999
# An allowance is charged up front and keeps state for every user, so it must do better than this to be added.
_WORTH_AN_ALLOWANCE = 0.98
_STRIDES = (1, 2, 4, 8, 16)
# Events are copied into each of their rolling windows. Users are thinned out to make about this many at most.
_MOST_ROLLING_EVENTS = 4_000_000


@dataclass(frozen=True)
class Trial:
    """`bounds` has fields of the spec, and `errors` an entry for each statistic at each level."""

    bounds: dict[str, Any]
    errors: dict[str, Error]


@dataclass(frozen=True)
class Tuning:
    """`events` and `windows` are the sample's. Each neighbour differs from `best` by a step of one bound."""

    events: int
    windows: int
    searched: list[str]
    current: Trial
    best: Trial
    neighbours: list[Trial]
    notes: list[str]

    @property
    def changes(self) -> dict[str, Any]:
        return {name: value for name, value in self.best.bounds.items() if value != self.current.bounds[name]}


def tune(spec: Spec, events: Mapping[str, Batch], scale: float = 1) -> dict[str, Tuning]:
    """For each metric with events and fixed bounds, but no `steps` or `entry`. The spec has a start and a plan."""
    reserved = reserve_shares([spec])
    return {
        name: _tune_metric(spec, name, reserved[account_name(spec.stream.name, name)].least, events[name], scale)
        for name, metric in spec.metrics.items()
        if name in events and spending_for(metric).has_stated_bounds and not (metric.funnel or metric.entry)
    }


def changes(spec: Spec, tunings: Mapping[str, Tuning]) -> dict[str, dict[str, Any]]:
    """The fields to write, by metric. Raises `SpecError` if a bound must be stated that the sample cannot judge."""
    found, metrics = {}, dict(spec.metrics)
    for name, tuning in tunings.items():
        unstated = [bound for bound in missing_bounds(metrics[name]) if bound in tuning.searched]
        found[name] = {bound: tuning.best.bounds[bound] for bound in unstated} | tuning.changes
        metrics[name] = metrics[name].model_copy(update=found[name])
    settle_bounds(replace(spec, metrics=metrics))
    return found


def _tune_metric(spec: Spec, name: str, units: int, events: Batch, scale: float) -> Tuning:
    metric = spec.metrics[name]
    count = len(events)
    thinning = math.ceil(len(events) * metric.steps / _MOST_ROLLING_EVENTS) if metric.every else 1
    if thinning > 1:
        events, scale = (
            events.take(np.flatnonzero(events.user % np.uint64(thinning) == int(events.user[0]) % thinning)),
            scale * thinning,
        )
    samples = samples_by_level(spec, name, events)
    sample = samples[0]
    ladders, notes = ladders_for(metric, spec.budget, sample)
    if thinning > 1:
        notes.append(f"an event counts in {metric.steps:,} windows, so one user in {thinning:,} stands for the sample")
    if sample.strays:
        notes.append(f"{sample.strays:,} events are left out: they are more than a period away from the rest")
    walk, current = _Walk(metric, Scorer(spec.budget, units, samples, scale), sample.scheduled), Choice.of(metric)

    best = walk.descend(current, {bound: ladder for bound, ladder in ladders.items() if bound != "max_windows"})
    if "max_windows" in ladders:
        freer = walk.descend(best, ladders)
        if spending_for(metric).allowance or walk.loss(freer) < _WORTH_AN_ALLOWANCE * walk.loss(best):
            best = freer
    if best["max_windows"] != math.inf and not spending_for(metric).allowance:
        notes.append("with max_windows the whole share is charged at the first release, and late windows can run low")

    near = [each for bound in ladders for each in _steps(best, bound, ladders[bound], (1,))]
    return Tuning(
        count - sample.strays,
        sample.windows,
        list(dict.fromkeys("range" if bound in ("low", "high") else bound for bound in ladders)),
        walk.trial(current),
        walk.trial(best),
        [walk.trial(each) for each in near if walk.loss(each) < math.inf],
        notes,
    )


def _steps(choice: Choice, bound: str, ladder: list[float], strides: tuple[int, ...]) -> list[Choice]:
    at = ladder.index(choice[bound])
    places = {min(max(at + sign * stride, 0), len(ladder) - 1) for stride in strides for sign in (-1, 1)}
    return [choice.but(bound, ladder[place]) for place in sorted(places - {at})]


def _would_load(metric: Metric) -> bool:
    """The ladders are made apart, so some of their combinations break a rule of the spec."""
    bounds = metric.model_dump(include={"max_keys", "max_events", "cumulative"})
    bounds |= {"range": metric.range, "value": "x"} if metric.range else {}
    bounds |= {"by": ["key"], "discover": True, "totals": [[]]} if metric.totals else {}
    try:
        Metric.model_validate({"window": "1d", "stats": ["count"], **bounds})
    except ValueError:
        return False
    return True


class _Walk:
    def __init__(self, metric: Metric, scorer: Scorer, scheduled: int) -> None:
        self._metric, self._scorer, self._scheduled = metric, scorer, scheduled
        self._errors: dict[Choice, dict[str, Error] | None] = {}

    def _scored(self, choice: Choice) -> dict[str, Error] | None:
        if choice not in self._errors:
            metric = self._metric.model_copy(update=choice.fields)
            self._errors[choice] = self._scorer.errors(metric) if _would_load(metric) else None
        return self._errors[choice]

    def trial(self, choice: Choice) -> Trial:
        errors = self._scored(choice)
        assert errors is not None
        return Trial(choice.fields, errors)

    def loss(self, choice: Choice) -> float:
        errors = self._scored(choice)
        if errors is None:
            return math.inf
        return math.prod(max(error.total, 1e-300) ** (1 / len(errors)) for error in errors.values())

    def descend(self, best: Choice, ladders: Ladders) -> Choice:
        while True:
            start = best
            for bound, ladder in ladders.items():
                best = self._better(best, _steps(best, bound, ladder, _STRIDES))
            best = self._better(best, list(self._trades(best, ladders)))
            if best == start:
                return best

    def _better(self, best: Choice, others: list[Choice]) -> Choice:
        rival = min(others, key=self.loss, default=best)
        return rival if self.loss(rival) < _WORTH_A_STEP * self.loss(best) else best

    def _trades(self, choice: Choice, ladders: Ladders) -> Iterator[Choice]:
        """One bound up and another down, at about the same noise. The best bounds lie along such valleys."""
        powers = {"max_keys": 0.5 if self._metric.noise == "gaussian" else 1, "max_events": 1, "max_windows": 0.5}
        powers["max_norm"] = 1

        def size(each: Choice, bound: str) -> float:
            return min(each[bound], self._scheduled) if bound == "max_windows" else each[bound]

        for moved, other in itertools.permutations([bound for bound in ladders if bound in powers], 2):
            for step in _steps(choice, moved, ladders[moved], (1,)):
                growth = (size(step, moved) / size(choice, moved)) ** (powers[moved] / powers[other])
                place = bisect.bisect(ladders[other], size(choice, other) / growth)
                yield from (step.but(other, value) for value in ladders[other][max(place - 1, 0) : place + 1])
