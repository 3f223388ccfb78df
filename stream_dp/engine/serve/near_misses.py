"""Leaves examples of near misses, in values and in the names of fields, where the operator's routes can find them."""

from __future__ import annotations

import contextlib
import logging
import time
from collections.abc import Iterable

from stream_dp.errors import ServiceError
from stream_dp.ingest.report import ABSENT, Report
from stream_dp.store.log.log import Log

log = logging.getLogger(__name__)

_PAUSE_SECONDS = 60
# A field that the first so many rows all lack is probably misspelled.
_ROWS_WITHOUT = 100


class NearMisses:
    def __init__(self, fields: Iterable[str]) -> None:
        self._noted_at: dict[tuple[str, str], float] = {}
        self._never_seen, self._rows = set(fields), 0

    def note(self, report: Report, where: Log) -> None:
        """Each is stored at most once a minute, and logged once. The log quotes no input."""
        for (metric, reason), miss in report.near_misses.items():
            if self._store(where, metric, reason, *miss):
                log.warning(
                    "%s/%s: rows are left out because a value differs from one in its %s only in spelling; "
                    "/v1/pipeline shows an example",
                    *(where.keys.name, metric, "keys" if reason == "key" else f"`{reason}`"),
                )
        self._never_seen = never_seen = self._never_seen - report.found
        before, self._rows = self._rows, self._rows + report.rows.total()
        for field in never_seen:
            if field in report.advice:
                self._store(where, field, ABSENT, report.advice[field], field)
            if before < _ROWS_WITHOUT <= self._rows:
                log.warning("%s: no row so far has the field %r; see /v1/pipeline", where.keys.name, field)

    def _store(self, where: Log, name: str, reason: str, seen: str, listed: str) -> bool:
        """Returns whether this is the first of its kind."""
        last = self._noted_at.get((name, reason))
        if last is None or time.monotonic() - last >= _PAUSE_SECONDS:
            self._noted_at[name, reason] = time.monotonic()
            with contextlib.suppress(ServiceError):
                where.note_near_miss(name, reason, seen, listed)
        return last is None
