"""Sends several releases to the ledger together, so that they share one round trip and one write to disk.

Each is still checked, charged and published by its own call of the one script. A draft is priced as if the drafts
before it had been written, and states the revision and sequence number that it then expects. So once the script
refuses one, for whatever reason, it refuses all that follow.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from stream_dp.privacy.accounting.cost import Cost
from stream_dp.privacy.schedule import Schedule
from stream_dp.privacy.spending.shares import account_name
from stream_dp.store.ledger.accountant import Accountant, Outcome
from stream_dp.store.ledger.journal import JournalStep
from stream_dp.store.ledger.ledger import Ledger
from stream_dp.store.ledger.registration import Registration


class DraftAccountant(Accountant):
    """Writes nothing until `send`. What `commit` returns is not paid for: only what `send` returns may be shown."""

    def __init__(self, ledger: Ledger, registration: Registration, epoch: int) -> None:
        super().__init__(ledger, registration, epoch)
        self._calls: list[tuple[list[str], list[Any]]] = []
        self._documents: list[bytes] = []
        self._expected: dict[str, dict[str, str]] = {}

    @property
    def bytes_held(self) -> int:
        return sum(map(len, self._documents))

    def can_draft(self, metric: str) -> bool:
        """Not if a release builds on the ones before it, which would have to be in the ledger."""
        revisions = self._registration.revisions[metric]
        return not any(self.spending[each.label].carries or each.definition.remember for each in revisions)

    def send(self) -> list[Outcome]:
        """The first of the drafts, as far as they were written. The others are dropped unseen."""
        calls, documents = self._calls, self._documents
        self._calls, self._documents, self._expected = [], [], {}
        written = self._ledger.write_many("publish", calls) if calls else 0
        return [Outcome(document, fresh=True) for document in documents[:written]]

    def _read(self, keys: list[str]) -> list[dict[str, str]]:
        if unread := [key for key in keys if key not in self._expected]:
            self._expected.update(zip(unread, super()._read(unread), strict=True))
        return [self._expected[key] for key in keys]

    def _offer(
        self,
        metric: str,
        window: int,
        offer: list[Any] | None,
        step: JournalStep | None = None,
        ended: Collection[tuple[str, int]] = (),
    ) -> Outcome | None:
        """A window is taken to be new. If it is not, the script says so, and keeps what it has."""
        assert self.can_draft(metric)
        if offer is None:
            return None
        _revision, _sequence, _whole, *cost, _charge, document = offer
        self._calls.append(self._publish_call(metric, window, offer, step, ended))
        self._documents.append(document)
        self._expect(metric, window, Cost(*cost))
        return Outcome(b"", fresh=True)

    def _expect(self, metric: str, window: int, cost: Cost) -> None:
        """Move on the figures that a price is worked out from, as the script will."""
        account, keys = account_name(self._registration.name, metric), self._budget_keys
        period = keys.period(Schedule.of(self.spec, metric).period_of(window))
        raised = {(keys.budget, "revision"): 1, (self._registration.keys.stream, "sequence"): 1}
        for counter, units in vars(cost).items():
            raised |= {(period, counter): units, (period, f"{counter}:{account}"): units}
        for (key, field), amount in raised.items():
            self._expected[key][field] = str(int(self._expected[key].get(field, 0)) + amount)
