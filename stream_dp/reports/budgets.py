"""What readers are told about budgets. It follows from specs and schedules, never from events."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from stream_dp.privacy.accounting.cost import UNITS, Cost
from stream_dp.reports.running_out import first_unpaid
from stream_dp.spec.times import format_instant
from stream_dp.store.keys import LEDGER, StreamKeys
from stream_dp.store.ledger.accounts import Accounts, gauge, rounded, with_prefix
from stream_dp.store.ledger.ledger import Ledger


def budget_names(ledger: Ledger) -> list[str]:
    return sorted(with_prefix(ledger.read([LEDGER])[0], "budget:"))


def budget_statuses(ledger: Ledger) -> list[dict[str, Any]]:
    return [budget_status(ledger, name) for name in budget_names(ledger)]


def shown_period(ledger: Ledger, accounts: Accounts) -> int:
    """The latest period that has a release, or that `serve` is about to release in."""
    return _period(accounts, _upcoming(ledger, accounts))


def _period(accounts: Accounts, upcoming: dict[str, int]) -> int:
    schedules = ((accounts.schedule(account), window) for account, window in upcoming.items())
    served = [schedule.period_of(window) for schedule, window in schedules if window < schedule.stop]
    return max([*accounts.periods, min(served, default=0)]) if accounts.budget.renew else 0


def budget_status(ledger: Ledger, name: str, streams: Collection[str] | None = None) -> dict[str, Any]:
    """With `streams`, only their metrics are listed and projected. The totals are always the whole budget's."""
    accounts = Accounts.read(ledger, name)
    budget, grid = accounts.budget, accounts.grid
    upcoming = _upcoming(ledger, accounts)
    period = _period(accounts, upcoming)
    names = sorted({*accounts.terms, *accounts.spenders(period)})
    shown = [account for account in names if streams is None or account.split("/")[0] in streams]
    metrics = [_metric_status(ledger, accounts, period, account, upcoming.get(account, 0)) for account in shown]
    lifetime = sum((accounts.spent(index) for index in accounts.periods), Cost())
    epsilon, delta = budget.rule().spent(lifetime) if lifetime.loss else (0, 0)
    period_end = grid.start(period + 1)
    projected_end = min([end for _, end in metrics if end is not None] + [period_end])
    return gauge(budget, accounts.spent(period)) | {
        "composition": budget.composition,
        "renew": budget.renew,
        "period_start": format_instant(grid.start(period)),
        "period_end": format_instant(period_end),
        "projected_end": format_instant(projected_end),
        "ends_early": projected_end < period_end,
        "lifetime": {
            "periods": len(accounts.periods),
            "epsilon": rounded(epsilon),
            "delta": rounded(delta + budget.threshold_delta * lifetime.threshold / UNITS),
        },
        "metrics": [metric for metric, _ in metrics],
    }


def _upcoming(ledger: Ledger, accounts: Accounts) -> dict[str, int]:
    """The window that `serve` releases next, for each account that it has served."""
    names = [account.split("/") for account in accounts.terms]
    streams = sorted({stream for stream, _ in names})
    fields = dict(zip(streams, ledger.read([StreamKeys(name).stream for name in streams]), strict=True))
    return {f"{s}/{m}": int(fields[s][f"next:{m}"]) for s, m in names if f"next:{m}" in fields[s]}


def _metric_status(
    ledger: Ledger, accounts: Accounts, period: int, account: str, upcoming: int
) -> tuple[dict[str, Any], int | None]:
    """Also when its share runs out, if that is before the end of the period and of the metric."""
    stream, metric = account.split("/")
    spent = accounts.spent(period, account).largest
    reserved = max(accounts.reserved(period, account), spent)
    left, each, start, end, window = 0, 0, None, None, None
    ends_early = has_ended = False
    if terms := accounts.terms.get(account):
        schedule, window = accounts.schedule(account), terms.window
        windows = schedule.in_period(period)
        first = min(max(windows.start, accounts.through(period, account), upcoming), windows.stop)
        terms = terms.at(max(min(first, windows.stop - 1), 0))
        each = terms.fixed or accounts.window_units(period, account, len(windows))
        if terms.plans_what_is_left:
            each = (reserved - spent) // max(len(windows) - accounts.released(period, account), 1) or each
        elif not terms.fixed:
            each = min(each, (reserved - spent) // max(windows.stop - first, 1)) or each
        left = min((reserved - spent) // each if each else 0, windows.stop - first)
        if terms.is_prepaid:
            each, left = 0, windows.stop - first if reserved else 0
        start, end = schedule.windows.start(first), schedule.windows.start(first + left)
        is_used_up = not left and reserved - spent < max(each, 1) and not (terms.is_prepaid and reserved)
        # Withheld windows have moved `first` on, but the share ran out before them.
        if is_used_up and (unpaid := first_unpaid(ledger, accounts, period, account)) is not None:
            end = schedule.windows.start(unpaid)
        ends_early = bool(windows) and end < min(schedule.end(windows[-1]), accounts.grid.start(period + 1))
        has_ended = terms.end is not None and first >= schedule.stop
    status = {
        "stream": stream,
        "metric": metric,
        "window": window,
        "mode": terms.mode if terms else None,
        "max_windows": terms.max_windows if terms else None,
        "share": reserved / UNITS,
        "fraction_spent": spent / UNITS,
        "fraction_per_window": each / UNITS,
        "releases": accounts.released(period, account),
        "windows_left": left,
        "projected_start": _text(start),
        "projected_end": _text(end),
        "ends_early": ends_early,
        "start": _text(terms.start if terms else None),
        "end": _text(terms.end if terms else None),
        "has_ended": has_ended,
    }
    return status, end if ends_early else None


def _text(instant: int | None) -> str | None:
    return None if instant is None else format_instant(instant)
