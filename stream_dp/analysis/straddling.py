"""What a user can lose by one renewed period's events, where a window that starts before it reaches into it."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache

from stream_dp.privacy.accounting.cost import Cost
from stream_dp.privacy.schedule import Schedule
from stream_dp.privacy.spending import spending_for
from stream_dp.privacy.spending.base import Share
from stream_dp.privacy.spending.shares import account_name
from stream_dp.spec.model import Spec

# Enough that daily periods meet a change of the clocks, and monthly ones every length of month.
_PERIODS = 400


@lru_cache(maxsize=64)
def _fewest_windows_before_a_straddle(schedule: Schedule) -> int | None:
    """Of the periods whose last window reaches into the next one. None if there is no such period."""
    counts = []
    for period in range(min(_PERIODS, schedule.period_of(schedule.stop - 1))):
        windows = schedule.in_period(period)
        if windows and schedule.end(windows[-1]) > schedule.periods.start(period + 1):
            counts.append(len(windows))
    return min(counts, default=None)


def straddling_warning(spec: Spec, reserved: Mapping[str, int]) -> str | None:
    """The combined figure is the period's own budget, and one window of the budget before for each such metric."""
    total, names = Cost(), []
    for name, metric in spec.metrics.items() if spec.budget.renew else ():
        units = reserved[account_name(spec.stream.name, name)]
        total += Cost(units)
        if windows := _fewest_windows_before_a_straddle(Schedule.of(spec, name)):
            total += spending_for(metric).most_for_one_window(Share.unspent(spec.budget, windows, units))
            names.append(f"metrics.{name}")
    if not names:
        return None
    return (
        f"windows of {', '.join(names)} straddle the ends of periods, so one period's events fall under two budgets: "
        f"together up to epsilon {spec.budget.rule().spent(total)[0]:.3g}, where each has {spec.budget.epsilon:g}. "
        "To avoid that, choose a period that is a whole number of windows"
    )
