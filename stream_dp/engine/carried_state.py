"""Drafts the releases of a metric that spans its period, from the shards and the journal."""

from __future__ import annotations

import logging
import secrets
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from stream_dp.engine.cluster.shard import Debited
from stream_dp.engine.serve.shard_set import ShardsRecoveringError
from stream_dp.privacy.bounding.parts import parts_of
from stream_dp.privacy.bounding.totals import Totals
from stream_dp.privacy.noise.draft import Draft
from stream_dp.privacy.noise.noiser import Noiser
from stream_dp.privacy.noise.sampler import Sampler
from stream_dp.privacy.spending.prepaid import Prepaid, RunningMechanism
from stream_dp.privacy.spending.running_noise import RunningTotals
from stream_dp.spec.model import Spec
from stream_dp.store.ledger.journal import Journal, JournalLostError, Record

log = logging.getLogger(__name__)

# Calls a method on every shard, and returns their answers.
Ask = Callable[..., list[Any]]

_DEBITS, _TOTALS = "debits", "totals"
_DEBIT_BYTES = 24
# A kind is stored whole once its records are this many times as large as that would be, and not tiny.
_SLACK = 3
_LEAST_BYTES = 2**16


class Carrier:
    def __init__(self, spec: Spec, name: str, noiser: Noiser, sampler: Sampler) -> None:
        self._name = name
        self._metric = spec.metrics[name]
        self._noiser = noiser
        self._sampler = sampler
        self._running: tuple[str, RunningTotals] | None = None
        self._swept = -1

    def draft(self, window: int, is_last: bool, mechanism: Prepaid, journal: Journal, ask: Ask) -> Draft:
        """Unless the period ends with it, the draft carries the journal's next step: the two commit together."""
        head, token = journal.head, secrets.token_hex(8)
        whole = {
            kind
            for kind, size in head.whole_bytes.items()
            if head.bytes[kind] > max(_SLACK * size, _LEAST_BYTES) and not is_last
        }
        try:
            if self._swept != sum(head.first.values()):
                journal.sweep()
                self._swept = sum(head.first.values())
            debited = self._debit(window, token, _DEBITS in whole, journal, ask)
            running = self._running_totals(mechanism, journal) if isinstance(mechanism, RunningMechanism) else None
        except JournalLostError:
            log.warning("%s: part of the period's state is gone from the ledger; its windows are withheld", self._name)
            return Draft.state_lost()

        totals = Totals.merge([each.totals for each in debited])
        records: dict[str, list[Record]] = {_DEBITS: [{"rows": each.rows} for each in debited]}
        whole_bytes = {_DEBITS: _DEBIT_BYTES * sum(each.size for each in debited)}
        if running is not None and isinstance(mechanism, RunningMechanism):
            mechanism = replace(mechanism, step=head.steps)
            record, snapshot = running.add_window(totals, mechanism, self._sampler), running.snapshot()
            records[_TOTALS] = [snapshot if _TOTALS in whole else record]
            whole_bytes[_TOTALS] = sum(array.nbytes for array in snapshot.values())
            self._running = None if is_last else (token, running)
            draft = self._noiser.draft_running(running, mechanism)
        else:
            draft = self._noiser.draft(totals, mechanism)
        return draft if is_last else replace(draft, step=journal.stage(token, window, records, whole, whole_bytes))

    def _debit(self, window: int, token: str, whole: bool, journal: Journal, ask: Ask) -> list[Debited]:
        if journal.head.steps and all(debited := ask("debit", self._name, window, journal.head.token, token, whole)):
            return debited
        loaded = secrets.token_hex(8)
        ask("load_debits", self._name, None, loaded, np.empty((0, 3), np.int64))
        for record in journal.records(_DEBITS):
            was, loaded = loaded, secrets.token_hex(8)
            ask("load_debits", self._name, was, loaded, record["rows"])
        if not all(debited := ask("debit", self._name, window, loaded, token, whole)):
            raise ShardsRecoveringError("a shard was replaced while its users' debits were loaded")
        return debited

    def _running_totals(self, mechanism: RunningMechanism, journal: Journal) -> RunningTotals:
        """The copy in memory if the journal ends where it does, or else one made from the journal."""
        held, self._running = self._running, None
        if held is not None and held[0] == journal.head.token:
            return held[1]
        running = RunningTotals(parts_of(self._metric), self._metric.discover, mechanism.factorisation)
        for record in journal.records(_TOTALS):
            running.apply(record)
        return running
