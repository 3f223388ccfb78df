"""The record of every charge to a budget, in the order in which they were made."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import msgspec

from stream_dp.errors import LedgerError
from stream_dp.privacy.accounting.cost import UNITS, Cost
from stream_dp.privacy.spending.shares import account_name
from stream_dp.store.keys import BudgetKeys
from stream_dp.store.ledger.ledger import Ledger

PAGE = 1000


class Charge(msgspec.Struct):
    """`number` rises with each charge to the budget, and skips where shares changed. A withheld window costs 0."""

    stream: str
    metric: str
    sequence: int
    start: str
    end: str
    status: str
    period: int
    loss: int
    delta: int
    threshold: int
    number: int = 0

    @property
    def account(self) -> str:
        return account_name(self.stream, self.metric)

    @property
    def cost(self) -> Cost:
        return Cost(self.loss, self.delta, self.threshold)


def charges_after(ledger: Ledger, budget: str, after: int = 0) -> Iterator[Charge]:
    while True:
        with ledger.server.commands() as client:
            entries = client.xrange(BudgetKeys(budget).charges, f"{after + 1}-0", "+", count=PAGE)
        for entry, fields in entries:
            after = int(entry.split(b"-")[0])
            try:
                charge = msgspec.json.decode(fields.get(b"charge", b""), type=Charge)
            except msgspec.DecodeError:
                raise LedgerError(f"charge {after} to budget {budget} cannot be read; the ledger is damaged") from None
            charge.number = after
            yield charge
        if len(entries) < PAGE:
            return


def statement_line(budget: str, charge: Charge) -> dict[str, Any]:
    """A charge as an auditor is shown it. Costs are in units, and `fraction` is the largest of them."""
    fields = msgspec.structs.asdict(charge)
    return {"budget": budget, "number": fields.pop("number"), **fields, "fraction": charge.cost.largest / UNITS}
