"""The memory that one shard may fill with data. In `serve`, the shards of all streams in an actor share one room."""

from __future__ import annotations

import threading
import weakref
from dataclasses import dataclass

from stream_dp.engine.memory.spill_file import SpillFile


@dataclass(eq=False)
class Claim:
    """Its holder keeps `size` up to date. It counts for as long as it is held."""

    size: int = 0


class Pool:
    def __init__(self, size: int) -> None:
        self.size = size
        self._claims: weakref.WeakSet[Claim] = weakref.WeakSet()
        self._lock = threading.Lock()

    def claim(self) -> Claim:
        with self._lock:
            self._claims.add(claim := Claim())
        return claim

    @property
    def free(self) -> int:
        with self._lock:
            return self.size - sum(claim.size for claim in self._claims)


class Room:
    """Half is for open `windows`, a quarter for `carried` state, and a quarter for the work of a release.

    A release works on one group of users' state, and one slice of their cells, at a time.
    """

    def __init__(self, size: int = 2**62, served_streams: int = 0) -> None:
        self.windows, self.carried = Pool(size // 2), Pool(size // 4)
        self.group_bytes, self.slice_bytes = size // 12, size // 6
        self._streams = served_streams

    def new_file(self) -> SpillFile:
        """A service must go on releasing when the disk is full, since only that frees memory."""
        return SpillFile(keep_if_full=self._streams > 0)

    def free_for(self, windows: Claim) -> int:
        """How much a served stream may add to its open windows.

        The last quarter is kept for those under an even share, so that one heavy stream does not shut out the others.
        """
        free = self.windows.free + min(self.carried.free, 0)
        return min(free, max(free - self.windows.size // 4, self.windows.size // self._streams - windows.size))
