"""The noise and intervals of one level of a metric under one mechanism, before any data is seen."""

from __future__ import annotations

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from stream_dp.analysis.statistics import estimate
from stream_dp.analysis.statistics.intervals import reach
from stream_dp.privacy.accounting.mechanism import Mechanism
from stream_dp.privacy.bounding.parts import STEP, Gate, Kind
from stream_dp.privacy.noise.noisy import in_units
from stream_dp.privacy.spending import spending_for
from stream_dp.spec.metric import Level, Metric

# Intervals of means, variances and quantiles depend on the data. The plan shows them for a key this large.
TYPICAL_EVENTS = 1000

# With automatic bounds: kinds of user, as (events on a key, keys, the part of all windows that they are in).
_ACTIVITIES = {
    "1 event in one window of 10": (1, 1, 0.1),
    "1 event in every window": (1, 1, 1.0),
    "1 event on each of 10 keys": (1, 10, 1.0),
    "10 events on one key": (10, 1, 1.0),
    "10 events on each of 10 keys": (10, 10, 1.0),
    "100 events on one key": (100, 1, 1.0),
}


@dataclass(frozen=True)
class Discovery:
    """`users_50` and `users_95`: how many users, with one event each, show a key with that chance."""

    statistic: str
    threshold: float
    users_50: int
    users_95: int


@dataclass(frozen=True)
class RulePlan:
    """A metric under one composition rule.

    `windows` is how many the metric's share pays for. `stddev` is the noise of each unbiased statistic.
    `margin` is half the width of each 95% interval: for a mean, variance or quantile, that of a key with
    1,000 events spread evenly over the range.
    """

    windows: int
    stddev: dict[str, float]
    margin: dict[str, float]
    discovery: Discovery | None


def outcome_of(level: Level, mechanism: Mechanism, windows: int, events: int = TYPICAL_EVENTS) -> RulePlan:
    metric = level.metric
    parts, longest = spending_for(metric).planned_parts(level, mechanism, windows)
    widths = np.diff(metric.edges)
    typical = {
        "count": 1.0,
        "users": 1.0,
        "centred_squares": -1 / 3,
        "histogram": widths / (widths.sum() or 1),
    }
    steps = {
        part: np.ones((1, 1 if name == Kind.VECTOR else part.width)) * typical.get(name, 0) * events * STEP
        for name, part in parts.items()
    }
    noisy = in_units(level, mechanism, steps)
    estimates = {stat: estimate(stat, noisy) for stat in metric.stats}
    stddev: dict[str, float] = {
        kind.value: noisy.parts[kind].stddev for kind in parts if kind.counts and kind.statistic
    }
    stddev |= {stat: found["stddev"] for stat, found in estimates.items() if "stddev" in found}
    margin = {
        stat: reach(metric.noise) * stddev[stat]
        if stat in stddev
        else float(np.max(np.subtract(found["high"], found["low"]))) / 2
        for stat, found in estimates.items()
    }
    discovery = None
    if level.discover:
        gate = Gate.of(level, parts, longest)
        threshold = mechanism.threshold(gate.part.sensitivity, gate.most_per_key, gate.cap) / STEP
        likely = threshold + NormalDist().inv_cdf(0.95) * stddev[gate.part.kind]
        discovery = Discovery(gate.part.kind.value, threshold, math.ceil(threshold), math.ceil(likely))
    return RulePlan(windows, stddev, margin, discovery)


def noise_by_activity(metric: Metric, outcome: RulePlan) -> dict[str, dict[str, float]]:
    """With automatic bounds: for each kind of user, the `stddev` at which such users count whole."""
    if spending_for(metric).has_stated_bounds:
        return {}
    # A user counts once for a key in `users`, and their vectors are limited all together.
    lengths = {
        kind: {"users": math.sqrt(keys * part), "other": events * math.sqrt(keys * part), "vector": math.sqrt(part)}
        for kind, (events, keys, part) in _ACTIVITIES.items()
        if (keys == 1 or (metric.own_by and not metric.funnel))
        and (events == 1 or not (metric.per_user or metric.funnel))
    }
    kinds = {"users": "users", "sum": "vector" if metric.dimensions else "other"}
    return {
        kind: {stat: stddev * length[kinds.get(stat, "other")] for stat, stddev in outcome.stddev.items()}
        for kind, length in lengths.items()
    }
