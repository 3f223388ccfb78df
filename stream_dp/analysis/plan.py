"""What a spec will release, worked out before any data is seen."""

from __future__ import annotations

import math
import time
from dataclasses import asdict, dataclass, field
from statistics import NormalDist
from typing import Any

import numpy as np

from stream_dp.analysis.statistics import estimate
from stream_dp.analysis.statistics.intervals import reach
from stream_dp.analysis.straddling import straddling_warning
from stream_dp.privacy.accounting.cost import UNITS
from stream_dp.privacy.accounting.mechanism import Mechanism
from stream_dp.privacy.accounting.rules import PREPAID_RULES, RULES
from stream_dp.privacy.bounding.parts import MAX_VALUES, STEP, Gate, parts_of, total_width
from stream_dp.privacy.noise.noisy import in_units
from stream_dp.privacy.schedule import Schedule
from stream_dp.privacy.spending import spending_for
from stream_dp.privacy.spending.base import Share
from stream_dp.privacy.spending.factorisation import MAX_WINDOWS
from stream_dp.privacy.spending.shares import account_name, reserve_shares
from stream_dp.spec.expressions.advice import likely_mistakes
from stream_dp.spec.metric import Metric
from stream_dp.spec.model import Spec

# Intervals of means, variances and quantiles depend on the data. The plan shows them for a key this large.
TYPICAL_EVENTS = 1000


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


@dataclass(frozen=True)
class TotalPlan(RulePlan):
    """One level of a metric's `totals`, under the budget's own rule."""

    by: list[str]


@dataclass(frozen=True)
class MetricPlan(RulePlan):
    """`scheduled` is the number of windows in a period, and `values` the noisy numbers in a release."""

    window: str
    scheduled: int
    share: float
    noise: str
    values: int | None
    rules: dict[str, RulePlan]
    mode: str | None
    note: str | None
    totals: list[TotalPlan] = field(default_factory=list)
    every: str | None = None


@dataclass(frozen=True)
class Plan:
    stream: str
    budget: dict[str, Any]
    metrics: dict[str, MetricPlan]
    warnings: list[str]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def make_plan(spec: Spec, reserved: dict[str, int] | None = None) -> Plan:
    """Raises SpecError if a metric is too large to release, or its share cannot pay for one window."""
    spec = spec.starting(time.time_ns() // 10**9 * 10**9)
    reserved = reserved or reserve_shares([spec])
    budget = spec.budget
    metrics = {name: _plan_metric(spec, name, reserved[account_name(spec.stream.name, name)]) for name in spec.metrics}
    summary = budget.model_dump(include={"name", "epsilon", "delta", "threshold_delta", "composition", "renew"})
    warnings = [*_warnings(spec, metrics), *filter(None, [straddling_warning(spec, reserved)])]
    return Plan(spec.stream.name, summary | {"period": str(budget.period)}, metrics, warnings)


def _plan_metric(spec: Spec, name: str, reserved: int) -> MetricPlan:
    metric, path = spec.metrics[name], f"metrics.{name}"
    keys, width = spec.key_count(name), total_width(parts_of(metric))
    rows = 1 if metric.discover else keys
    if metric.totals and keys <= MAX_VALUES:
        listed = spec.listed_keys(name)
        rows += sum(1 if level.discover else len(level.keys_among(listed)) for level in metric.levels[1:])
    if max(rows, keys) * width > MAX_VALUES:
        keys = max(rows, keys)
        raise spec.error(
            path,
            f"a release would hold {keys * width:,} noisy values ({keys:,} keys × {width:,} a key), and the "
            f"limit is {MAX_VALUES:,}; use fewer keys, buckets or dimensions, or split the metric",
        )
    scheduled = len(Schedule.of(spec, name).in_period(0))
    rules, totals = {}, {}
    if metric.cumulative and scheduled > MAX_WINDOWS:
        fault = f"gives {scheduled:,} windows a period, and running totals allow {MAX_WINDOWS:,}"
        raise spec.error(f"{path}.window", f"{fault}; lengthen it")
    spending = spending_for(metric, keys)
    for rule in PREPAID_RULES if spending.carries else RULES if spec.budget.delta else ("basic",):
        budget = spec.budget.model_copy(update={"composition": rule})
        mechanism = spending.mechanism(Share.unspent(budget, scheduled, reserved))
        if spending.can_draw(mechanism):
            windows = scheduled if spending.prepaid else min(reserved // mechanism.cost.largest, scheduled)
            rules[rule] = _outcome(metric, mechanism, windows)
            totals[rule] = [
                TotalPlan(**vars(_outcome(level, mechanism, windows)), by=list(level.by)) for level in metric.levels[1:]
            ]
    chosen = rules.get(spec.budget.composition)
    if chosen is None:
        raise spec.error(
            path,
            "a window gets too little of the budget to draw its noise; use a longer window, a larger share, "
            "epsilon or delta, or lower max_keys and max_events",
        )
    if chosen.windows == 0:
        raise spec.error(
            f"{path}.epsilon",
            f"one window costs more than the metric's share ({reserved / UNITS:.6g}) of the budget; "
            "lower its epsilon or delta, or raise its share",
        )
    return MetricPlan(
        **vars(chosen),
        window=str(metric.window),
        scheduled=scheduled,
        share=reserved / UNITS,
        noise=metric.noise,
        values=None if metric.discover else rows * width,
        rules=rules,
        mode=metric.mode,
        note=spending.note(scheduled),
        every=str(metric.every) if metric.every else None,
        totals=totals[spec.budget.composition],
    )


def _outcome(metric: Metric, mechanism: Mechanism, windows: int) -> RulePlan:
    parts = parts_of(metric)
    widths = np.diff(metric.edges)
    typical = {
        "count": 1.0,
        "users": 1.0,
        "centred_squares": -1 / 3,
        "histogram": widths / (widths.sum() or 1),
    }
    steps = {
        part: np.ones((1, 1 if name == "vector" else part.width)) * typical.get(name, 0) * TYPICAL_EVENTS * STEP
        for name, part in parts.items()
    }
    noisy = in_units(metric, mechanism, steps)
    estimates = {stat: estimate(stat, noisy) for stat in metric.stats}
    stddev: dict[str, float] = {
        name: noisy.parts[name].stddev for name in ("count", "users", "histogram") if name in parts
    }
    stddev |= {stat: found["stddev"] for stat, found in estimates.items() if "stddev" in found}
    margin = {
        stat: reach(metric.noise) * stddev[stat]
        if stat in stddev
        else float(np.max(np.subtract(found["high"], found["low"]))) / 2
        for stat, found in estimates.items()
    }
    discovery = None
    if metric.discover:
        gate = Gate.of(metric, parts)
        threshold = mechanism.threshold(gate.part.sensitivity, gate.most_per_key, gate.cap) / STEP
        likely = threshold + NormalDist().inv_cdf(0.95) * stddev[gate.part.name]
        discovery = Discovery(gate.part.name, threshold, math.ceil(threshold), math.ceil(likely))
    return RulePlan(windows, stddev, margin, discovery)


def _gain(plan: MetricPlan, rule: str) -> float:
    """Above 1 if the rule gives this metric less noise, or more windows."""
    other = plan.rules.get(rule)
    if other is None:
        return 0
    return other.windows / plan.windows * max(plan.stddev.values()) / max(other.stddev.values())


def _warnings(spec: Spec, metrics: dict[str, MetricPlan]) -> list[str]:
    warnings = likely_mistakes(spec)
    if spec.budget.epsilon > 10:
        warnings.append(f"budget.epsilon is {spec.budget.epsilon:g}: above 10 it protects users very little")
    gains = {rule: [_gain(plan, rule) for plan in metrics.values()] for rule in RULES}
    best = max(reversed(gains), key=lambda rule: min(gains[rule]) * max(gains[rule]))
    if min(gains[best]) > 0.999 and max(gains[best]) > 1.01:
        warnings.append(
            f'composition = "{best}" is better here: up to {max(gains[best]):.3g} times less noise or more '
            "windows, for the same guarantee"
        )
    warnings += [
        f"metrics.{name} pays for {plan.windows:,} of its {plan.scheduled:,} windows; the rest are withheld"
        for name, plan in metrics.items()
        if plan.windows < plan.scheduled
    ]
    return warnings
