"""Adds to a plan each metric's outlook, and the share that its `margin` needs or the ε that all of them need."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from stream_dp.analysis.outlook import Forecast
from stream_dp.analysis.plan import MetricPlan, Plan, make_plan
from stream_dp.analysis.plan_summary import SummarisedPlan
from stream_dp.privacy.accounting.cost import UNITS
from stream_dp.privacy.spending.base import Share
from stream_dp.privacy.spending.shares import account_name, divide_period, kept_back, reserve, stated_shares
from stream_dp.release import Release
from stream_dp.spec.model import Budget, Spec
from stream_dp.spec.times import parse_instant

# Numbers that a person would write, up to a thousand times the budget.
_SHARES = [float(f"{digits}e{power}") for power in range(-7, 2) for digits in range(10, 100)]
_EPSILONS = [float(f"{digits}e{power}") for power in range(-4, 4) for digits in range(10, 100)]


@dataclass(frozen=True)
class History:
    """A budget's status, as `budget --json` has it, and the latest releases of a stream's metrics, oldest first."""

    status: Mapping[str, Any] = field(default_factory=lambda: {"metrics": []})
    releases: Mapping[str, Sequence[Release]] = field(default_factory=dict)

    @property
    def accounts(self) -> dict[str, Mapping[str, Any]]:
        return {account_name(each["stream"], each["metric"]): each for each in self.status["metrics"]}


def _units(fraction: float) -> int:
    return round(fraction * UNITS)


def _is_idle(spec: Spec, name: str, history: History) -> bool:
    """Whether the metric has ended, or starts after the period that is under way."""
    start, status = spec.metrics[name].start, history.accounts.get(account_name(spec.stream.name, name), {})
    return bool(status.get("has_ended")) or (start is not None and start >= parse_instant(history.status["period_end"]))


class _Metric:
    """One metric's next window, on any share."""

    def __init__(self, spec: Spec, name: str, plan: MetricPlan, history: History) -> None:
        self.plan, self.wanted = plan, spec.metrics[name].margin
        self._fresh = self._now = Share.unspent(spec.budget, plan.scheduled, _units(plan.share))
        status = history.accounts.get(account_name(spec.stream.name, name))
        if status and not _is_idle(spec, name, history):
            self._now = Share.unspent(spec.budget, plan.scheduled, _units(status["share"]))
            if status["projected_start"] and status["projected_start"] < history.status["period_end"]:
                each, spent = _units(status["fraction_per_window"]), _units(status["fraction_spent"])
                self._now = replace(self._now, per_window=each, spent=spent, released=status["releases"])
        self.forecast = Forecast(spec.metrics[name], spec.key_count(name), history.releases.get(name, ()), self._now)

    def share(self, units: int, budget: Budget | None = None) -> Share:
        """Another `budget` is a new one, with nothing spent."""
        now = self._now
        if budget:
            return Share.unspent(budget, now.windows, units)
        each = max(units - now.spent, 0) // max(now.windows - now.released, 1)
        return now if abs(units - now.reserved) <= 1 else replace(now, reserved=units, per_window=each)

    def meets(self, share: float, budget: Budget | None = None) -> bool:
        found = self.forecast.on(self.share(_units(share), budget))
        return found is not None and found.margin[self.forecast.statistic] <= (self.wanted or 0)

    def with_outlook(self, units: int) -> MetricPlan:
        found = self.forecast.on(self.share(units))
        plan = replace(self.plan, share=units / UNITS, statistic=self.forecast.statistic, wanted_margin=self.wanted)
        if found is None:
            return replace(plan, margin={})
        if self.wanted and found.relative is None:
            plan = replace(plan, needed_share=_least(_SHARES, self.meets))
        fields: dict[str, Any] = vars(found) | {"stddev": plan.stddev | found.stddev}
        return replace(plan, **fields)


def _least(choices: Sequence[float], is_enough: Callable[[float], bool]) -> float | None:
    return next(iter(choices[bisect_left(choices, True, key=is_enough) :]), None)


def _reserved(spec: Spec, history: History) -> dict[str, int]:
    """What the ledger would reserve for the metrics that have windows in the period that is under way, if one is."""
    accounts = history.accounts
    if not accounts:
        return {}
    spec = replace(
        spec, metrics={name: each for name, each in spec.metrics.items() if not _is_idle(spec, name, history)}
    )
    shares = stated_shares([spec])
    held = sum(_units(each["share"]) for each in accounts.values() if each["stream"] != spec.stream.name)
    fresh = divide_period([spec], UNITS - held)
    own = {account: each for account, each in accounts.items() if each["stream"] == spec.stream.name}
    holding = {account: _units(each["share"]) for account, each in own.items() if each["share"]}
    is_unchanged = holding.keys() == fresh.keys() and all(abs(holding[a] - fresh[a]) <= 1 for a in holding)
    if is_unchanged or not any(each["windows_left"] for each in own.values()):
        return fresh
    spent = {account: _units(each["fraction_spent"]) for account, each in own.items()}
    removed = sum(units for account, units in spent.items() if account not in shares)
    return reserve(shares, UNITS - held - removed, spent, kept_back([spec]))


def advised_plan(spec: Spec, history: History | None = None) -> Plan:
    plan, history = make_plan(spec), history or History()
    reserved, stream = _reserved(spec, history), spec.stream.name
    metrics = {name: _Metric(spec, name, each, history) for name, each in plan.metrics.items()}
    units = {name: reserved.get(account_name(stream, name), _units(each.share)) for name, each in plan.metrics.items()}
    planned = {name: each.with_outlook(units[name]) for name, each in metrics.items()}
    plan = SummarisedPlan(**vars(replace(plan, metrics=planned)))
    needed = {name: each.needed_share for name, each in planned.items() if each.needed_share}
    stated = {name: share for name, metric in spec.metrics.items() if (share := metric.share)} | needed
    others = sum(each["share"] for each in history.accounts.values() if each["stream"] != stream)
    room = 1 - others - (spec.budget.reserve if len(stated) < len(planned) else 0)
    if not needed or sum(stated.values()) <= room - 1e-9 * (len(planned) - len(stated) or -1):
        return replace(plan, advised_shares=needed)
    # Under a larger ε, the metrics that state no margin keep the noise that they have.
    wishes = {name: each.share for name, each in planned.items()} | needed
    shares = {name: wish * (1 - others - spec.budget.reserve) / sum(wishes.values()) for name, wish in wishes.items()}

    def is_enough(epsilon: float) -> bool:
        budget = spec.budget.model_copy(update={"epsilon": epsilon})
        return all(metrics[name].meets(shares[name], budget) for name in needed)

    return replace(plan, margins_fit=False, needed_epsilon=_least(_EPSILONS, is_enough))
