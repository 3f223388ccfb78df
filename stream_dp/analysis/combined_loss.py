"""What one person can lose beyond one period of one budget: over a span of time, and over several budgets."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from stream_dp.privacy.accounting import curves
from stream_dp.privacy.accounting.cost import UNITS, Cost
from stream_dp.privacy.accounting.rules import PREPAID_RULES
from stream_dp.privacy.schedule import Schedule
from stream_dp.spec.model import Budget

# Enough that daily periods meet a change of the clocks, and monthly ones every length of month.
_PERIODS = 400


class Loss(NamedTuple):
    epsilon: float
    delta: float


class ScheduledBudget(NamedTuple):
    """A budget, and the windows of the metrics that it pays for."""

    budget: Budget
    schedules: Sequence[Schedule]


def whole_periods(count: int) -> Cost:
    return Cost(count * UNITS, count * UNITS, count * UNITS)


def loss_of(budget: Budget, cost: Cost) -> Loss:
    epsilon, delta = budget.rule().spent(cost) if cost.loss else (0, 0)
    return Loss(epsilon, min(delta + budget.threshold_delta * cost.threshold / UNITS, 1))


def periods_in_a_span(budget: Budget, schedules: Iterable[Schedule]) -> int:
    """The most periods whose releases can hold events from a span of one period's length, wherever it starts.

    The span meets two periods, and a user can lose all of a period's budget in a small part of it. Windows that cross
    the end of a period bring in more.
    """
    if not budget.renew:
        return 1
    crossing = [each.windows.span.typical * each.steps for each in schedules if _crosses_periods(each)]
    shortest = budget.period.typical * (28 / 31 if budget.period.months else 1)
    return 2 + math.ceil(max(crossing, default=0) / shortest)


def _crosses_periods(schedule: Schedule) -> bool:
    ends = (schedule.periods.start(period + 1) for period in schedule.own_periods[:_PERIODS])
    starts = (at for at in ends if at < schedule.end(schedule.stop - 1))
    return schedule.steps > 1 or any(schedule.windows.start(schedule.windows.index(at)) != at for at in starts)


def together(spends: Sequence[tuple[Budget, Cost]]) -> Loss:
    """The loss of a person who is in all these budgets' streams. Its δ is the sum of theirs.

    Under `gaussian` the μ² add up, and with `zcdp` among them the ρ = μ²/2. The other rules' ε are added to that.
    """
    spends = [(budget, cost) for budget, cost in spends if cost.loss]
    alone = [loss_of(*each) for each in spends]
    epsilon = sum(loss_of(*each).epsilon for each in spends if each[0].composition not in PREPAID_RULES)
    if concentrated := [(budget, cost) for budget, cost in spends if budget.composition in PREPAID_RULES]:
        squares = sum(budget.rule().gaussian_mu(cost) ** 2 for budget, cost in concentrated)
        delta = min(sum(budget.rule().delta for budget, _ in concentrated), 0.5)
        if all(budget.composition == "gaussian" for budget, _ in concentrated):
            epsilon += curves.gaussian_epsilon(math.sqrt(squares), delta)
        else:
            epsilon += curves.zcdp_epsilon(squares / 2, delta)
    return Loss(min(epsilon, sum(each.epsilon for each in alone)), min(sum(each.delta for each in alone), 1))
