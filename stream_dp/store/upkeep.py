"""Keeps a ledger's storage in order while `run` or `serve` publishes, in a thread that no release waits for."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from stream_dp.errors import ServiceError, UnavailableError
from stream_dp.store.keys import StreamKeys
from stream_dp.store.ledger.archive import archive_releases
from stream_dp.store.ledger.journal_files import sweep_journal_files
from stream_dp.store.ledger.ledger import Ledger
from stream_dp.store.storage.files import Storage, StorageUnavailableError

log = logging.getLogger(__name__)

# `run` publishes as fast as it can, so it is looked after more often.
_PAUSE_SECONDS, _RUN_PAUSE_SECONDS = 1.0, 0.2
_STOP_SECONDS = 10
# A long journal has thousands of files. Looking through them may take this fraction of the time.
_SWEEP_DUTY = 1 / 20
_LONGEST_SWEEP_GAP = 60


class Upkeep:
    """Archives old releases and deletes the files of dead journals. A fault only puts that off."""

    def __init__(self, ledger: Ledger, streams: Sequence[str]) -> None:
        self._ledger = ledger
        self._streams = streams
        self._tended_at: dict[str, list[bytes | None]] = {}
        self._next_sweep: dict[str, float] = {}
        self._failing: set[str] = set()

    def tend(self, stopping: threading.Event | None = None) -> None:
        """One pass over the streams that have a new release or a new term. Without `stopping` it leaves nothing."""
        try:
            storage = self._ledger.storage()
            if storage is None:
                return
            with self._ledger.server.commands() as client:
                pipeline = client.pipeline(transaction=False)
                for stream in self._streams:
                    pipeline.hmget(StreamKeys(stream).stream, "epoch", "sequence")
                positions = pipeline.execute()
        except ServiceError:
            return
        for stream, position in zip(self._streams, positions, strict=True):
            if self._tended_at.get(stream) == position:
                continue
            try:
                # Deleting goes first, since it makes room on a full disk.
                swept = self._sweep(storage, stream, may_wait=stopping is not None)
                for _ in archive_releases(self._ledger, storage, stream):
                    if stopping and stopping.is_set():
                        return
            except ServiceError as error:
                self._report(stream, error)
            else:
                self._failing.discard(stream)
                if swept:
                    self._tended_at[stream] = position

    def _sweep(self, storage: Storage, stream: str, may_wait: bool) -> bool:
        began = time.monotonic()
        if may_wait and began < self._next_sweep.get(stream, 0):
            return False
        sweep_journal_files(self._ledger, storage, stream)
        self._next_sweep[stream] = began + min((time.monotonic() - began) / _SWEEP_DUTY, _LONGEST_SWEEP_GAP)
        return True

    def _report(self, stream: str, error: ServiceError) -> None:
        redis_is_away = isinstance(error, UnavailableError) and not isinstance(error, StorageUnavailableError)
        if not redis_is_away and stream not in self._failing:
            self._failing.add(stream)
            log.warning("%s: old releases stay in Redis for now, because %s", stream, error)


@contextmanager
def storage_upkeep(ledger: Ledger, streams: Sequence[str], finish: bool = False) -> Iterator[None]:
    """With `finish`, as for `run`, a block that ends well also waits for a last pass."""
    upkeep, stopping = Upkeep(ledger, streams), threading.Event()

    def work() -> None:
        while not stopping.wait(_RUN_PAUSE_SECONDS if finish else _PAUSE_SECONDS):
            upkeep.tend(stopping)

    thread = threading.Thread(target=work, name="upkeep", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        thread.join(_STOP_SECONDS)
    if finish:
        upkeep.tend()
