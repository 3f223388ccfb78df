"""Hands on what a metric has not spent when it ends. Only the ledger's counters decide, so any process may do it.

Units move from one account's reservation to others in one write, and only if nothing was charged meanwhile. So a
period's reservations never add up to more than they did.
"""

from __future__ import annotations

import logging

from stream_dp.privacy.accounting.cost import UNITS
from stream_dp.privacy.spending.shares import account_name
from stream_dp.spec.model import Spec
from stream_dp.store.keys import BudgetKeys
from stream_dp.store.ledger.accounts import Accounts
from stream_dp.store.ledger.ledger import Ledger

log = logging.getLogger(__name__)


def free_ended_shares(ledger: Ledger, spec: Spec) -> None:
    """For the stream's metrics that have ended. It changes nothing when it is repeated."""
    keys, own = BudgetKeys(spec.budget.name), [account_name(spec.stream.name, name) for name in spec.metrics]
    while True:
        accounts = Accounts.read(ledger, spec.budget.name)
        if (ended := _ended_with_units_left(accounts, own)) is None:
            return
        period, account = ended
        spent = accounts.spent(period, account).largest
        freed, fields = accounts.reserved(period, account) - spent, {f"reserved:{account}": spent}
        heirs = {each: left for each in own if (left := _windows_that_can_gain(accounts, period, each))}
        for heir, left in heirs.items():
            part, scheduled = freed // len(heirs), len(accounts.schedule(heir).in_period(period))
            fields[f"reserved:{heir}"] = accounts.reserved(period, heir) + part
            fields[f"units:{heir}"] = accounts.window_units(period, heir, scheduled) + part // left
        revision = accounts.fields["revision"]
        changes = {(keys.period(period), name): str(units) for name, units in fields.items()}
        changes[keys.budget, "revision"] = str(int(revision) + 1)
        # Less than that is what dividing a share among windows leaves over.
        if ledger.amend({(keys.budget, "revision"): revision}, changes) and freed > UNITS // 10_000:
            log.info("%s has ended, and the %.2f%% of the budget that it left is free", account, 100 * freed / UNITS)


def _ended_with_units_left(accounts: Accounts, own: list[str]) -> tuple[int, str] | None:
    for account in (each for each in own if each in accounts.terms and accounts.terms[each].end is not None):
        period = accounts.schedule(account).own_periods[-1]
        left = accounts.reserved(period, account) - accounts.spent(period, account).largest
        if left > 0 and accounts.has_ended(period, account):
            return period, account
    return None


def _windows_that_can_gain(accounts: Accounts, period: int, account: str) -> int:
    """The period's windows after the latest released one. None gain if the share is stated, or paid already."""
    if (terms := accounts.terms.get(account)) is None or terms.share is not None:
        return 0
    windows = accounts.schedule(account).in_period(period)
    if terms.at(windows.start).is_prepaid and accounts.spent(period, account).loss:
        return 0
    return windows.stop - max(windows.start, accounts.through(period, account))
