"""What a spec will release, worked out before any data is seen."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

from stream_dp.analysis.outcome import TYPICAL_EVENTS, RulePlan, noise_by_activity, outcome_of
from stream_dp.analysis.plan_advice import advice
from stream_dp.analysis.straddling import straddling_warning
from stream_dp.privacy.accounting.cost import UNITS
from stream_dp.privacy.accounting.rules import PREPAID_RULES, RULES
from stream_dp.privacy.bounding.parts import MAX_VALUES, parts_of, total_width
from stream_dp.privacy.schedule import Schedule
from stream_dp.privacy.spending import spending_for
from stream_dp.privacy.spending.base import Share
from stream_dp.privacy.spending.shares import Reservation, account_name, reserve_shares
from stream_dp.spec.expressions.mistakes import warnings_about
from stream_dp.spec.metric import Metric
from stream_dp.spec.model import Spec


@dataclass(frozen=True)
class TotalPlan(RulePlan):
    """One level of a metric's `totals`, under the budget's own rule."""

    by: list[str]


@dataclass(frozen=True)
class MetricPlan(RulePlan):
    """`scheduled` is the number of windows in a period, and `values` the noisy numbers in a release.

    Where metrics have their own dates, `share` is the least that this one has in a period with its windows.

    `typical_events` is the size of the key that `margin` is for. With automatic bounds, `activity` has the `stddev`
    for each of several kinds of user, and `check_stddev` is the noise of a window's check, in users.
    """

    window: str
    scheduled: int
    share: float
    noise: str
    values: int | None
    rules: dict[str, RulePlan]
    mode: str | None
    note: str | None
    totals: list[TotalPlan] = field(default_factory=list)
    typical_events: int = TYPICAL_EVENTS
    activity: dict[str, dict[str, float]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    every: str | None = None
    check_stddev: float | None = None
    # The metric's own, such as "from 2025-03-12T00:00:00Z until 2025-03-26T00:00:00Z".
    dates: str | None = None
    # What `advised_plan` adds, for the first `statistic`. `Outlook` explains the first four.
    smallest_key: int | None = None
    key_unit: str = ""
    relative: float | None = None
    from_releases: bool = False
    statistic: str = ""
    wanted_margin: float | None = None
    needed_share: float | None = None


@dataclass(frozen=True)
class Plan:
    stream: str
    budget: dict[str, Any]
    metrics: dict[str, MetricPlan]
    warnings: list[str]
    # For the metrics that state a `margin`: their shares if all margins fit, and otherwise the ε at which they would.
    margins_fit: bool = True
    advised_shares: dict[str, float] = field(default_factory=dict)
    needed_epsilon: float | None = None

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def make_plan(spec: Spec, reserved: dict[str, Reservation] | None = None) -> Plan:
    """Raises SpecError if a metric is too large to release, or its share cannot pay for one window."""
    spec = spec.starting_by(time.time_ns() // 10**9 * 10**9)
    reserved = reserved or reserve_shares([spec])
    budget = spec.budget
    least = {name: reserved[account_name(spec.stream.name, name)].least for name in spec.metrics}
    metrics = {name: _plan_metric(spec, name, units) for name, units in least.items()}
    summary = budget.model_dump(include={"name", "epsilon", "delta", "threshold_delta", "composition", "renew"})
    warnings = [*_warnings(spec, metrics), *filter(None, [straddling_warning(spec, reserved)])]
    return Plan(spec.stream.name, summary | {"period": str(budget.period)}, metrics, warnings)


def _plan_metric(spec: Spec, name: str, reserved: int) -> MetricPlan:
    metric, path = spec.metrics[name], f"metrics.{name}"
    keys, width = spec.key_count(name), total_width(parts_of(metric.finest))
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
    scheduled = Schedule.of(spec, name).planned_windows
    rules, totals, spending = {}, {}, spending_for(metric, keys)
    if spending.most_windows and scheduled > spending.most_windows:
        fault = f"gives {scheduled:,} windows a period, and running totals allow {spending.most_windows:,}"
        raise spec.error(f"{path}.window", f"{fault}; lengthen it")
    for rule in PREPAID_RULES if spending.carries else RULES if spec.budget.delta else ("basic",):
        budget = spec.budget.model_copy(update={"composition": rule})
        mechanism = spending.mechanism(Share.unspent(budget, scheduled, reserved))
        if spending.can_draw(mechanism):
            windows = scheduled if spending.prepaid else min(reserved // mechanism.cost.largest, scheduled)
            rules[rule] = outcome_of(metric.finest, mechanism, windows)
            totals[rule] = [
                TotalPlan(**vars(outcome_of(level, mechanism, windows)), by=list(level.by))
                for level in metric.levels[1:]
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
    share = Share.unspent(spec.budget, scheduled, reserved)
    return MetricPlan(
        **vars(chosen),
        window=str(metric.window),
        scheduled=scheduled,
        share=reserved / UNITS,
        noise=metric.noise,
        values=None if metric.discover else rows * width,
        rules=rules,
        mode=spending.name,
        note=" ".join(filter(None, [spending.note(scheduled), *_notes(metric)])) or None,
        every=str(metric.every) if metric.every else None,
        totals=totals[spec.budget.composition],
        activity=noise_by_activity(metric, chosen),
        warnings=list(advice(metric, spending.mechanism(share), chosen)),
        dates=metric.dates,
        check_stddev=spending.check_stddev(share),
    )


def _notes(metric: Metric) -> Iterator[str]:
    if metric.funnel:
        yield "The figures are for the funnel's first step. Each later step has less noise."
    if metric.entry and metric.entry.where:
        yield "Users who met entry.where only before the metric's first window never count, so backfill first."
    elif metric.entry:
        yield "In the metric's first window everyone is new, since entry.where names no sign-up. So backfill first."


def _gain(plan: MetricPlan, rule: str) -> float:
    """Above 1 if the rule gives this metric less noise, or more windows."""
    other = plan.rules.get(rule)
    if other is None:
        return 0
    return other.windows / plan.windows * max(plan.stddev.values()) / max(other.stddev.values())


def _warnings(spec: Spec, metrics: dict[str, MetricPlan]) -> list[str]:
    warnings = list(warnings_about(spec))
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
    return warnings + [f"metrics.{name}: {warning}" for name, plan in metrics.items() for warning in plan.warnings]
