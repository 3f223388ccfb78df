"""Counts the senders' requests that were refused whole, so that a stream with a broken sender does not look idle."""

from __future__ import annotations

import threading
from collections import Counter
from contextlib import suppress

from stream_dp.errors import ServiceError
from stream_dp.store.log.log import Log

_LONGEST_CAUSE = 300


class Refusals:
    """Anyone can cause one, with no token. So they are added up here, and written to Redis only by `store`."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._counts: Counter[int] = Counter()
        self._causes: dict[int, str] = {}
        self._lock = threading.Lock()

    def note(self, status: int, cause: str) -> None:
        with self._lock:
            self._counts[status] += 1
            self._causes[status] = cause[:_LONGEST_CAUSE].encode(errors="replace").decode()

    def store(self) -> None:
        """While Redis is away they are kept for the next call."""
        with self._lock:
            counts, causes, self._counts = self._counts, dict(self._causes), Counter()
        with suppress(ServiceError):
            for status in list(counts):
                self._log.note_refused(status, counts[status], causes[status])
                del counts[status]
        with self._lock:
            self._counts += counts
