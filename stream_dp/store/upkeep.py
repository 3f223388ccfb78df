"""Keeps a ledger's storage in order while `run` or `serve` publishes, in a thread that no release waits for."""

from __future__ import annotations

import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from stream_dp.errors import ServiceError, UnavailableError
from stream_dp.store.keys import StreamKeys
from stream_dp.store.ledger.archive import archive_releases
from stream_dp.store.ledger.journal_files import sweep_journal_files
from stream_dp.store.ledger.ledger import Ledger
from stream_dp.store.storage.files import StorageUnavailableError

log = logging.getLogger(__name__)

_PAUSE_SECONDS = 1.0
_STOP_SECONDS = 10


class Upkeep:
    """Archives old releases and deletes the files of dead journals. A fault only puts that off."""

    def __init__(self, ledger: Ledger, streams: Sequence[str]) -> None:
        self._ledger = ledger
        self._streams = streams
        self._tended_at: dict[str, list[bytes | None]] = {}
        self._failing: set[str] = set()

    def tend(self, stopping: threading.Event | None = None) -> None:
        """One pass over the streams that have a new release or a new term."""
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
                sweep_journal_files(self._ledger, storage, stream)
                for _ in archive_releases(self._ledger, storage, stream):
                    if stopping and stopping.is_set():
                        return
            except ServiceError as error:
                self._report(stream, error)
            else:
                self._tended_at[stream] = position
                self._failing.discard(stream)

    def _report(self, stream: str, error: ServiceError) -> None:
        redis_is_away = isinstance(error, UnavailableError) and not isinstance(error, StorageUnavailableError)
        if not redis_is_away and stream not in self._failing:
            self._failing.add(stream)
            log.warning("%s: old releases stay in Redis for now, because %s", stream, error)


@contextmanager
def storage_upkeep(ledger: Ledger, streams: Sequence[str], finish: bool = False) -> Iterator[None]:
    """With `finish`, a block that ends well also waits for a last pass."""
    upkeep, stopping = Upkeep(ledger, streams), threading.Event()

    def work() -> None:
        while not stopping.wait(_PAUSE_SECONDS):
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
