"""Leaves an example of each metric's near misses where the operator's routes can find it."""

from __future__ import annotations

import contextlib
import logging
import time
from collections.abc import Mapping

from stream_dp.errors import ServiceError
from stream_dp.ingest.report import NearMiss
from stream_dp.store.log.log import Log

log = logging.getLogger(__name__)

_PAUSE_SECONDS = 60


class NearMisses:
    def __init__(self) -> None:
        self._noted_at: dict[tuple[str, str], float] = {}

    def note(self, found: Mapping[tuple[str, str], NearMiss], where: Log) -> None:
        """Each (metric, reason) is stored at most once a minute, and logged once. The log quotes no input."""
        for (metric, reason), miss in found.items():
            last = self._noted_at.get((metric, reason))
            if last is not None and time.monotonic() - last < _PAUSE_SECONDS:
                continue
            self._noted_at[metric, reason] = time.monotonic()
            if last is None:
                log.warning(
                    "%s/%s: rows are left out because a value differs from one in its %s only in spelling; "
                    "/v1/pipeline shows an example",
                    *(where.keys.name, metric, "`where`" if reason == "where" else "keys"),
                )
            with contextlib.suppress(ServiceError):
                where.note_near_miss(metric, reason, miss.seen, miss.listed)
