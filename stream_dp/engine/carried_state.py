"""Keeps what a metric carries through its period in step with the journal, which has the last word.

Shards hold a copy of their users' debits, and this process a copy of any carried noise. Each copy is named by a
token. If that is not the journal's token, as after a release that failed, the copy is loaded again.
"""

from __future__ import annotations

import contextlib
import logging
import secrets
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from stream_dp.engine.cluster.shard import Debited, Shard
from stream_dp.engine.cluster.shards import Shards, ShardsRecoveringError
from stream_dp.privacy.bounding.totals import Totals
from stream_dp.privacy.noise.noiser import CarriedNoise, NoisyRelease, Record
from stream_dp.privacy.noise.noisy import Calibration
from stream_dp.privacy.noise.sampler import Sampler
from stream_dp.privacy.spending.auto.steering import Steering
from stream_dp.privacy.spending.auto.terms import Watch
from stream_dp.privacy.spending.base import Spending
from stream_dp.store.ledger.accountant import Price
from stream_dp.store.ledger.journal import DEBITS, NOISE, Journal, JournalLostError, JournalStep

log = logging.getLogger(__name__)

# Every record is a write of its own, so the shards' debits make one record up to this size.
_JOINED_BYTES = 2**22

T = TypeVar("T")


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
    steering: Steering | None = None
    calibration: Calibration | None = None


class _Copies:
    """The shards' copies of the debits, from the state of `journal`, or from nothing, through one window."""

    def __init__(self, metric: str, journal: Journal | None, shards: Shards) -> None:
        self._metric, self._journal, self._shards = metric, journal, shards
        self.token = journal.head.token if journal else ""
        self._changed = False

    def change(self, method: Callable[..., T | None], window: int, *args: object) -> list[T]:
        """Call a method of `Shard` that moves each copy to a new token, loading the copies first if need be."""
        token = secrets.token_hex(8)

        def answers() -> list[T] | None:
            found = self._shards.ask(method, self._metric, window, self.token, token, *args)
            return None if any(each is None for each in found) else [each for each in found if each is not None]

        found = answers() if self.token else None
        if found is None and not self._changed:
            self._load()
            found = answers()
        if found is None:
            raise ShardsRecoveringError("a shard was replaced while its users' debits were loaded")
        self.token, self._changed = token, True
        return found

    def _load(self) -> None:
        self.token = secrets.token_hex(8)
        self._shards.ask(Shard.load_debits, self._metric, None, self.token, np.empty((0, 3), np.int64))
        for record in self._journal.records(DEBITS) if self._journal else ():
            was, self.token = self.token, secrets.token_hex(8)
            self._shards.ask(Shard.load_debits, self._metric, was, self.token, record["rows"])


class CarriedState:
    def __init__(
        self, metric: str, spending: Spending, sampler: Sampler, latest: Callable[[], dict[str, Any] | None]
    ) -> None:
        """`latest` gives the metric's latest published release."""
        self._metric = metric
        self._spending = spending
        self._sampler = sampler
        self._latest = latest
        self._noise: tuple[str, CarriedNoise | None] = "", None
        self._swept = -1

    def collect(self, price: Price, journal: Journal, shards: Shards) -> Collected:
        """Have the shards bound each user by what that user has left, and debit them."""
        head, window, terms, calibration = journal.head, price.window, None, None
        if window < price.through:
            raise WithholdError("a later window of the period is released, and this metric's go in order")
        try:
            steering, afresh = self._steering(price, journal)
            snapshots = () if price.is_last else {DEBITS} if afresh else head.due_for_snapshot()
            if self._swept != sum(head.first.values()):
                journal.sweep()
                self._swept = sum(head.first.values())
            copies = _Copies(self._metric, None if afresh else journal, shards)
            if steering:

                def survey(watch: Watch) -> NDArray[np.int64]:
                    return reduce(np.add, copies.change(Shard.survey, window, watch))

                terms, calibration = steering.open_window(price.share, price.mechanism, survey, self._sampler)
            debited = copies.change(Shard.debit, window, DEBITS in snapshots, terms)
            noise = self._carried_noise(price, journal)
        except JournalLostError:
            log.warning("%s: the period's state is gone from the ledger; its windows are withheld", self._metric)
            raise WithholdError("the record of what users have contributed in this period is lost") from None
        totals = Totals.merge([each.totals for each in debited])
        return Collected(totals, noise, debited, copies.token, snapshots, steering, calibration)

    def stage(self, price: Price, journal: Journal, collected: Collected, release: NoisyRelease) -> JournalStep:
        """Store the window's debits and noise. They take effect only when the release commits."""
        if price.is_last:
            return journal.last_step()
        rows = [each.rows for each in collected.debited]
        if sum(each.nbytes for each in rows) <= _JOINED_BYTES:
            rows = [np.concatenate(rows)]
        records: dict[str, list[Record]] = {DEBITS: [{"rows": each} for each in rows]}
        snapshot_bytes = {DEBITS: sum(8 * each.rows.shape[1] * each.size for each in collected.debited)}
        if (noise := collected.noise) is not None:
            records[NOISE] = [noise.record(NOISE in collected.snapshots)]
            snapshot_bytes[NOISE] = sum(array.nbytes for array in noise.record(snapshot=True).values())
            self._noise = collected.token, noise
        steering = collected.steering.close_window(release, price.share.windows) if collected.steering else None
        return journal.stage(collected.token, price.window, records, collected.snapshots, snapshot_bytes, steering)

    def forget(self, shards: Shards) -> None:
        """The period is over. A shard that has been replaced holds nothing, so it needs no telling."""
        self._noise = "", None
        with contextlib.suppress(ShardsRecoveringError):
            shards.ask(Shard.drop_debits, self._metric)

    def _steering(self, price: Price, journal: Journal) -> tuple[Steering | None, bool]:
        """Also whether the journal is passed over, since the metric has had fixed bounds since its last step.

        Nobody then has any credit: what users had left is forfeit, and the charges in between raise nothing.
        """
        head, steering = journal.head, self._spending.steering(journal.steering())
        if steering is None:
            if price.share.spent and head.through != price.through:
                raise JournalLostError
        elif steering.spent != price.share.spent:
            if "bounds" in (self._latest() or {"bounds"}):
                raise JournalLostError
            return self._spending.steering(None), True
        return steering, False

    def _carried_noise(self, price: Price, journal: Journal) -> CarriedNoise | None:
        """The copy in memory is given up first, so that a fault halfway through a change leaves none."""
        (token, noise), self._noise = self._noise, ("", None)
        if noise is None or token != journal.head.token:
            noise = self._spending.carried_noise(price.share.windows, journal.head.steps)
            if noise is not None:
                for record in journal.records(NOISE):
                    noise.apply(record)
        return noise
