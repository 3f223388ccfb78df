"""The losses that a ledger's budgets allow beyond their own periods. They follow from specs and schedules."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from stream_dp.analysis.combined_loss import Loss, ScheduledBudget, loss_of, periods_in_a_span, together, whole_periods
from stream_dp.privacy.accounting.cost import Cost
from stream_dp.privacy.schedule import Schedule
from stream_dp.spec.times import Span
from stream_dp.store.keys import StreamKeys
from stream_dp.store.ledger.accounts import Accounts, rounded
from stream_dp.store.ledger.ledger import Ledger


def losses(ledger: Ledger, names: Sequence[str]) -> dict[str, Any]:
    """For each budget the loss over any span of one period's length, and for all of them the loss together."""
    budgets = [Accounts.read(ledger, name) for name in names]
    spans = {}
    for accounts in budgets:
        periods = periods_in_a_span(accounts.budget, _schedules(ledger, accounts))
        loss = _stated(loss_of(accounts.budget, whole_periods(periods)))
        spans[accounts.name] = {"length": str(accounts.budget.period), "periods": periods} | loss
    so_far = [(each.budget, sum(map(each.spent, each.periods), Cost())) for each in budgets]
    return {
        "any_span": spans,
        "all_budgets": {
            "names": list(names),
            "one_period_each": _stated(together([(each.budget, whole_periods(1)) for each in budgets])),
            "so_far": _stated(together(so_far)),
        },
    }


def scheduled_budgets(ledger: Ledger, names: Sequence[str]) -> list[ScheduledBudget]:
    budgets = (Accounts.read(ledger, name) for name in names)
    return [ScheduledBudget(each.budget, list(_schedules(ledger, each))) for each in budgets]


def _stated(loss: Loss) -> dict[str, float]:
    return {"epsilon": rounded(loss.epsilon), "delta": rounded(loss.delta)}


def _schedules(ledger: Ledger, accounts: Accounts) -> Iterator[Schedule]:
    """A budget knows only each metric's step. The length of a rolling window is in the metric's pin."""
    for account in accounts.terms:
        stream, metric = account.split("/")
        pin = json.loads(ledger.read([StreamKeys(stream).stream])[0].get(f"metric:{metric}", "{}"))
        schedule = accounts.schedule(account)
        length = Span.parse(pin["window"]) if pin.get("every") else schedule.windows.span
        yield replace(schedule, steps=round(length.typical / schedule.windows.span.typical))
