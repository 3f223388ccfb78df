"""What a user can lose by one renewed period's events, where another period's windows reach into it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import astuple
from functools import lru_cache

from stream_dp.privacy.accounting.cost import UNITS, Cost
from stream_dp.privacy.schedule import Schedule
from stream_dp.privacy.spending import spending_for
from stream_dp.privacy.spending.base import Share
from stream_dp.privacy.spending.shares import Reservation, account_name
from stream_dp.spec.metric import Metric
from stream_dp.spec.model import Spec

# Enough that daily periods meet a change of the clocks, and monthly ones every length of month.
_PERIODS = 400


@lru_cache(maxsize=64)
def _fewest_windows_before_a_straddle(schedule: Schedule) -> int | None:
    """Of the periods whose last window reaches into the next one. None if there is no such period."""
    counts = []
    for period in schedule.own_periods[:_PERIODS]:
        windows = schedule.in_period(period)
        if windows and schedule.end(windows[-1]) > schedule.periods.start(period + 1):
            counts.append(len(windows))
    return min(counts, default=None)


def _after_the_period(spec: Spec, metric: Metric, schedule: Schedule, units: int) -> Cost:
    """What the rolling windows of later periods cost that still hold events of this one."""
    fewest = max(min(len(schedule.in_period(period)) for period in schedule.own_periods[:_PERIODS]), 1)
    one = spending_for(metric).most_for_one_window(Share.unspent(spec.budget, fewest, units))
    later = metric.steps - 1
    return Cost(*(min(later * each, math.ceil(later / fewest) * units) for each in astuple(one)))


def straddling_warning(spec: Spec, reserved: Mapping[str, Reservation]) -> str | None:
    """The combined figure is the period's own budget, and the windows of other periods that hold its events."""
    total = Cost(min(sum(reserved[account_name(spec.stream.name, name)].most for name in spec.metrics), UNITS))
    names, remedy = {}, "To avoid that, choose a period that is a whole number of windows"
    for name, metric in spec.metrics.items() if spec.budget.renew else ():
        units, schedule = reserved[account_name(spec.stream.name, name)].most, Schedule.of(spec, name)
        if windows := _fewest_windows_before_a_straddle(schedule):
            total += spending_for(metric).most_for_one_window(Share.unspent(spec.budget, windows, units))
            names[name] = f"metrics.{name}"
            if metric.start is not None:
                remedy = "To avoid that, choose a start from which windows end with the periods"
        if metric.every and (metric.end is None or len(schedule.own_periods) > 1):
            total += _after_the_period(spec, metric, schedule, units)
            names[name], remedy = f"metrics.{name}", "Rolling windows always do, and a longer period makes it less"
    if not names:
        return None
    return (
        f"windows of {', '.join(names.values())} straddle the ends of periods, so one period's events fall under two "
        f"budgets: together up to epsilon {spec.budget.rule().spent(total)[0]:.3g}, where each has "
        f"{spec.budget.epsilon:g}. {remedy}"
    )
