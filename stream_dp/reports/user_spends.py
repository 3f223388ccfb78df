"""Checks, from the journal of a metric with automatic bounds, that no user has spent more than was charged."""

from __future__ import annotations

from stream_dp.privacy.spending.auto.terms import SQUARED_STEPS_A_UNIT
from stream_dp.privacy.spending.state import DEBITS, StateLostError
from stream_dp.store.ledger.journal import Journal
from stream_dp.store.ledger.ledger import Ledger

# Beside `serve`, a journal may be compacted while it is read.
_TRIES = 3


def check_spends(ledger: Ledger, stream: str, metric: str, period: int, charged: int, credit: int) -> list[str]:
    """`credit` is what the releases stated once the metric had been `charged` so much. No user's figure is told.

    A journal is deleted at the end of its period, and then there is nothing to check.
    """
    label = f"period {period} of {stream}/{metric}"
    for _ in range(_TRIES):
        try:
            journal = Journal(ledger, stream, metric, period)
            if (record := journal.small()) is None:
                return []
            records = journal.records.read(journal.pointers(DEBITS.name))
            most = max((int(each["rows"][:, 1].max(initial=0)) for each in records), default=0)
        except StateLostError:
            continue
        held, saved, _, spent = record["counters"].tolist()
        if held + saved > spent or (spent == charged and held != credit):
            return [f"{label}: the journal gives users more credit, or other credit, than the releases paid for"]
        return [f"{label}: a user has spent more than their credit"] if most > held * SQUARED_STEPS_A_UNIT else []
    return [f"{label}: part of the record of what users have spent is gone"]
