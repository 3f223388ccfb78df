"""When a share ran out. A share can be raised and run out again, so only the record of charges tells."""

from __future__ import annotations

from collections.abc import Iterator
from weakref import WeakKeyDictionary

import msgspec

from stream_dp.errors import LedgerError
from stream_dp.spec.times import parse_instant
from stream_dp.store.keys import BudgetKeys
from stream_dp.store.ledger.accounts import Accounts
from stream_dp.store.ledger.charges import PAGE, Charge
from stream_dp.store.ledger.ledger import Ledger

# An answer holds until the account spends more, and finding it may take a long read.
_FOUND: WeakKeyDictionary[Ledger, dict[tuple[str, str, int, int], int]] = WeakKeyDictionary()


def first_unpaid(ledger: Ledger, accounts: Accounts, period: int, account: str) -> int | None:
    """The first window of the period that was withheld since the account last paid for one, if there is any."""
    found, key = _FOUND.setdefault(ledger, {}), (accounts.name, account, period, accounts.spent(period, account).loss)
    if key not in found:
        own = (
            each for each in _latest_first(ledger, accounts.name) if (each.account, each.period) == (account, period)
        )
        first = None
        for charge in own if accounts.released(period, account) else ():
            if charge.status != "withheld":
                break
            first = charge
        if first is None:
            return None
        found[key] = accounts.schedule(account).windows.index(parse_instant(first.end) - 1)
    return found[key]


def _latest_first(ledger: Ledger, budget: str) -> Iterator[Charge]:
    before = "+"
    while True:
        with ledger.server.commands() as client:
            entries = client.xrevrange(BudgetKeys(budget).charges, before, "-", count=PAGE)
        for _, fields in entries:
            try:
                yield msgspec.json.decode(fields.get(b"charge", b""), type=Charge)
            except msgspec.DecodeError:
                raise LedgerError(f"a charge to budget {budget} cannot be read; the ledger is damaged") from None
        if len(entries) < PAGE:
            return
        before = f"({entries[-1][0].decode()}"
