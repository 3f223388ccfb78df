"""How much room is left in each Redis and on each disk that a service writes to, and what to say when there is none."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from stream_dp.errors import BacklogError, UnavailableError
from stream_dp.filesystem import is_s3
from stream_dp.store.disk import disk_use
from stream_dp.store.keys import STORAGE_FAULT
from stream_dp.store.ledger.ledger import Ledger
from stream_dp.store.redis.connection import Server
from stream_dp.store.storage.files import DISK_IS_FULL

log = logging.getLogger(__name__)

MEMORY, DISK = "memory", "disk"
# Redis refuses a request that would take it past its limit, so it is full a little before it gets there.
_FULL = {MEMORY: 0.98, DISK: 1.0}
_NEARLY_FULL = {MEMORY: 0.7, DISK: 0.8}
# A warning is given again only after the use has fallen by this much.
_MARGIN = 0.05
_ADVICE = {
    MEMORY: "give it more memory, or move old releases out with --storage",
    DISK: "make room there",
}
# For senders and health checks, who are told no names or figures.
_SHORTAGES = {MEMORY: "the service's Redis is full", DISK: "the service's disk is full"}


@dataclass(frozen=True)
class Space:
    """The memory of the Redis at `place`, or the disk of that folder.

    A Redis's `limit` is its `maxmemory`, or else its machine's memory, if it says.
    """

    kind: str
    place: str
    used: int
    limit: int | None

    @property
    def fraction(self) -> float:
        return 0 if self.limit is None else self.used / max(self.limit, 1)

    @property
    def is_full(self) -> bool:
        return self.fraction >= _FULL[self.kind]

    def __str__(self) -> str:
        return f"Redis at {self.place}" if self.kind == MEMORY else f"the disk of {self.place}"


@dataclass(frozen=True)
class CapacityReading:
    """`storage_fault` is why a write to storage failed in the last seconds, in any process."""

    spaces: Sequence[Space] = ()
    storage_fault: str | None = None

    @property
    def full(self) -> str | None:
        """The kind of space that has run out, if any."""
        if self.storage_fault and self.storage_fault.endswith(DISK_IS_FULL):
            return DISK
        return min((space.kind for space in self.spaces if space.is_full), default=None)

    @property
    def shortage(self) -> str | None:
        return _SHORTAGES[self.full] if self.full else None


class Capacity:
    def __init__(self, ledger: Ledger, log_servers: Sequence[Server] = ()) -> None:
        self._ledger = ledger
        self._servers = {server.address: server for server in (*log_servers, ledger.server)}.values()
        self._latest = CapacityReading()
        self._warnings: dict[str, int] = {}

    def read(self) -> CapacityReading:
        storage = self._ledger.storage()
        folders = [
            self._ledger.server.folder,
            Path(storage.location) if storage and not is_s3(storage.location) else None,
        ]
        spaces = [space for server in self._servers if (space := _memory_of(server))]
        spaces += [Space(DISK, str(folder), *use) for folder in folders if folder and (use := disk_use(folder))]
        with self._ledger.server.commands() as client:
            fault = client.get(STORAGE_FAULT)
        self._latest = reading = CapacityReading(spaces, fault.decode() if fault else None)
        return reading

    def watch(self) -> None:
        """Read, and log what has got worse. Call it about once a second, from one thread."""
        reading = self.read()
        for space in reading.spaces:
            was, nearly = self._warnings.get(str(space), 0), _NEARLY_FULL[space.kind]
            level = 2 if space.is_full else int(space.fraction >= nearly)
            if level > was:
                state = "is full, so senders are refused" if space.is_full else f"is {space.fraction:.0%} full"
                log.warning("%s %s; %s", space, state, _ADVICE[space.kind])
            if level > was or space.fraction < (_FULL[space.kind] if was == 2 else nearly) - _MARGIN:
                self._warnings[str(space)] = level
        if reading.storage_fault and not self._warnings.get(STORAGE_FAULT):
            log.warning("%s", reading.storage_fault)
        self._warnings[STORAGE_FAULT] = bool(reading.storage_fault)

    @contextlib.contextmanager
    def appending(self) -> Iterator[None]:
        """Around a write to the log. A full Redis refuses it by itself, but one whose disk fills up would stop."""
        reading = self._latest
        if reading.full == DISK:
            raise BacklogError(f"{reading.shortage}; it takes more once the operator has made room", 5)
        try:
            yield
        except BacklogError as error:
            if not reading.storage_fault:
                raise
            cause = "the service cannot write to its storage, which the operator must mend"
            raise BacklogError(f"{cause}, and so {error}", error.retry_after) from None


def _memory_of(server: Server) -> Space | None:
    with contextlib.suppress(UnavailableError):
        if info := server.info("memory"):
            used = info.get("used_memory", 0) - info.get("mem_not_counted_for_evict", 0)
            return Space(MEMORY, server.address, used, info.get("maxmemory") or info.get("total_system_memory") or None)
    return None
