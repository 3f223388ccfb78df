"""Keeps what a metric carries through its period in step with the journal, which has the last word.

Shards hold a copy of their users' debits, and this process a copy of any carried noise. Each copy is named by a
token. If that is not the journal's token, as after a release that failed, the copy is loaded again.
"""

from __future__ import annotations

import contextlib
import logging
import secrets
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from stream_dp.engine.cluster.shard import Debited, Shard
from stream_dp.engine.cluster.shards import Shards, ShardsRecoveringError
from stream_dp.privacy.bounding.totals import Totals
from stream_dp.privacy.noise.noiser import CarriedNoise, Record
from stream_dp.privacy.spending.base import Spending
from stream_dp.store.ledger.accountant import Price
from stream_dp.store.ledger.journal import Journal, JournalLostError, JournalStep

log = logging.getLogger(__name__)

# The kinds of record in a journal, by their stored names.
_DEBITS, _NOISE = "debits", "totals"
_DEBIT_BYTES = 24


class WithholdError(Exception):
    """The window cannot be published. Readers see the message, so it must not depend on events."""


@dataclass(frozen=True, repr=False)
class Collected:
    """`token` names the carried state after this window. The kinds in `snapshots` are to be stored whole."""

    totals: Totals
    noise: CarriedNoise | None = None
    debited: Sequence[Debited] = ()
    token: str = ""
    snapshots: Collection[str] = ()


class CarriedState:
    def __init__(self, metric: str, spending: Spending) -> None:
        self._metric = metric
        self._spending = spending
        self._noise: tuple[str, CarriedNoise | None] = "", None
        self._swept = -1

    def collect(self, price: Price, journal: Journal, shards: Shards) -> Collected:
        """Have the shards bound each user by what that user has left, and debit them."""
        head, token = journal.head, secrets.token_hex(8)
        if price.window < price.through:
            raise WithholdError("a later window of the period is released, and this metric's go in order")
        snapshots = () if price.is_last else head.due_for_snapshot()
        try:
            if price.share.spent and head.through != price.through:
                raise JournalLostError
            if self._swept != sum(head.first.values()):
                journal.sweep()
                self._swept = sum(head.first.values())
            debited = self._debit(price.window, token, _DEBITS in snapshots, journal, shards)
            noise = self._carried_noise(price, journal)
        except JournalLostError:
            log.warning("%s: the period's state is gone from the ledger; its windows are withheld", self._metric)
            raise WithholdError("the record of what users have contributed in this period is lost") from None
        return Collected(Totals.merge([each.totals for each in debited]), noise, debited, token, snapshots)

    def stage(self, price: Price, journal: Journal, collected: Collected) -> JournalStep:
        """Store the window's debits and noise. They take effect only when the release commits."""
        if price.is_last:
            return journal.last_step()
        records: dict[str, list[Record]] = {_DEBITS: [{"rows": each.rows} for each in collected.debited]}
        snapshot_bytes = {_DEBITS: _DEBIT_BYTES * sum(each.size for each in collected.debited)}
        if (noise := collected.noise) is not None:
            records[_NOISE] = [noise.record(_NOISE in collected.snapshots)]
            snapshot_bytes[_NOISE] = sum(array.nbytes for array in noise.record(snapshot=True).values())
            self._noise = collected.token, noise
        return journal.stage(collected.token, price.window, records, collected.snapshots, snapshot_bytes)

    def forget(self, shards: Shards) -> None:
        """The period is over. A shard that has been replaced holds nothing, so it needs no telling."""
        self._noise = "", None
        with contextlib.suppress(ShardsRecoveringError):
            shards.ask(Shard.drop_debits, self._metric)

    def _debit(self, window: int, token: str, snapshot: bool, journal: Journal, shards: Shards) -> list[Debited]:
        def debit_from(state: str) -> list[Debited] | None:
            answers = shards.ask(Shard.debit, self._metric, window, state, token, snapshot)
            return list(filter(None, answers)) if all(answers) else None

        if journal.head.steps and (debited := debit_from(journal.head.token)):
            return debited
        loaded = secrets.token_hex(8)
        shards.ask(Shard.load_debits, self._metric, None, loaded, np.empty((0, 3), np.int64))
        for record in journal.records(_DEBITS):
            was, loaded = loaded, secrets.token_hex(8)
            shards.ask(Shard.load_debits, self._metric, was, loaded, record["rows"])
        if not (debited := debit_from(loaded)):
            raise ShardsRecoveringError("a shard was replaced while its users' debits were loaded")
        return debited

    def _carried_noise(self, price: Price, journal: Journal) -> CarriedNoise | None:
        """The copy in memory is given up first, so that a fault halfway through a change leaves none."""
        (token, noise), self._noise = self._noise, ("", None)
        if noise is None or token != journal.head.token:
            noise = self._spending.carried_noise(price.share.windows, journal.head.steps)
            if noise is not None:
                for record in journal.records(_NOISE):
                    noise.apply(record)
        return noise
