"""One partition of a served stream. Its state is a function of its logs, so replay gives the same sums."""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import dataclass

from stream_dp.engine.limits import Limits
from stream_dp.errors import LedgerError
from stream_dp.privacy.bounding.open_windows import OpenWindows
from stream_dp.privacy.bounding.window_state import Layout
from stream_dp.privacy.schedule import Schedule
from stream_dp.spec.revisions import NO_END, metric_of
from stream_dp.store.ledger.ledger import Ledger
from stream_dp.store.ledger.registration import Registration
from stream_dp.store.log.checkpoints import CheckpointStore
from stream_dp.store.log.envelope import Checkpoint, Seal, unpack_entry
from stream_dp.store.log.log import Log

_READ_BYTES = 4 * 2**20
_LEAST_TRIM_BYTES = 2**20
_CELL_BYTES = 32
# Checkpoints that only delete released data may take this fraction of a partition's time.
_DELETION_DUTY = 1 / 200
# A log that holds nothing but seals is trimmed at this size.
_SEAL_BYTES = 2**14


@dataclass(frozen=True)
class Assignment:
    """All that a shard needs, for one term of the lease."""

    registration: Registration
    ledger: Ledger
    logs: tuple[Log, ...]
    epoch: int
    limits: Limits


class Partition:
    def __init__(self, assignment: Assignment, index: int, layouts: Mapping[str, Layout]) -> None:
        self.index = index
        self._assignment = assignment
        self._layouts = layouts
        self._store = CheckpointStore(assignment.ledger, assignment.registration, index, assignment.epoch)
        spec = assignment.registration.counted
        self._schedules = {label: Schedule.of(spec, label) for label in spec.metrics}
        self._spans = spec.spans
        self._count = 16
        self._quiet_until = 0.0
        self._load()

    def _load(self) -> None:
        checkpoint = self._store.load()
        self.windows = OpenWindows(self._layouts, checkpoint.windows)
        self._offsets, self._seals = checkpoint.offsets, checkpoint.seals
        self._saved = dict(self._offsets)
        self._holds_released = any(metric not in self._layouts for metric, _ in checkpoint.windows)
        self._trimmed = False

    def offset(self, log: Log) -> int:
        return self._offsets.get(log.id, 0)

    def is_sealed(self, log: Log, label: str, window: int) -> bool:
        return self._seals.get(log.id, {}).get(metric_of(label), 0) > window

    def read(self, log: Log, head: int) -> None:
        """Apply the next entries of one log, which was `head` bytes long a moment ago."""
        offset = self.offset(log)
        entries = log.read(self.index, offset, head, self._count)
        if entries is None:
            # An earlier owner of this partition got further, and trimmed the log.
            self._load()
            if self.offset(log) <= offset:
                raise LedgerError(
                    f"the ledger has lost a checkpoint of {self._assignment.registration.name}, and the log no "
                    "longer holds its events, so nothing is published. Bring back the ledger's latest data"
                )
            return
        size = sum(map(len, entries))
        self._count = max(1, min(2 * self._count, _READ_BYTES * len(entries) // size, 4096))
        for entry in map(unpack_entry, entries):
            if isinstance(entry, Seal):
                seals = self._seals.setdefault(log.id, {})
                seals[entry.metric] = max(seals.get(entry.metric, 0), entry.first_open)
            else:
                for table in entry:
                    self.windows.add_table(table)
                    self._holds_released |= not all(map(self._layouts.__contains__, table.metrics))
        self._offsets[log.id] = offset + size

    def forget_before(self, first_unreleased: Mapping[str, int]) -> None:
        first_needed = {}
        for label, schedule in self._schedules.items():
            window, stop = first_unreleased.get(metric_of(label), 0), self._spans.get(label, range(NO_END)).stop
            # After a revision's or the budget's last window, the rolling windows that would follow need nothing either.
            first_needed[label] = window + schedule.steps * (window >= min(stop, schedule.stop))
        self._holds_released |= self.windows.forget_before(first_needed)

    def _due(self) -> bool:
        """Saving costs as much as the state is large, so wait for that much log, short of the backlog limit."""
        assignment = self._assignment
        unsaved = max(self.offset(log) - self._saved.get(log.id, 0) for log in assignment.logs)
        ceiling = assignment.limits.backlog_bytes // (2 * assignment.registration.partitions)
        worthwhile = max(_LEAST_TRIM_BYTES, _CELL_BYTES * self.windows.cells) if self.windows.cells else _SEAL_BYTES
        deleting = self._holds_released and time.monotonic() >= self._quiet_until
        return deleting or unsaved > min(worthwhile, ceiling)

    def maintain(self) -> None:
        """1. Store state and offsets together. 2. Only then trim the logs up to those offsets."""
        if self._due():
            began = time.thread_time()
            if not self._store.save(Checkpoint(self._offsets, self._seals, self.windows.snapshots())):
                self._load()
                return
            self._saved, self._holds_released, self._trimmed = dict(self._offsets), False, False
            self._quiet_until = time.monotonic() + (time.thread_time() - began) / _DELETION_DUTY
        if not self._trimmed:
            for log in self._assignment.logs:
                log.trim(self._assignment.epoch, self.index, self._saved.get(log.id, 0))
            self._trimmed = True
