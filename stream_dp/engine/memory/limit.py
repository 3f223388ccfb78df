"""How much memory there is on a machine, and how much of it is left for each shard's data."""

from __future__ import annotations

import logging
import os
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from stream_dp.engine.cluster.actors import NO_RAY, Cluster
from stream_dp.errors import UsageError

log = logging.getLogger(__name__)

MIB = 2**20
# The rest is for Redis, Ray's own processes and the system.
_PART_OF_MACHINE = 0.75
# What is taken before any data is held: by the command, by a shard's own process on Ray, and by a shard's reading.
_COMMAND_BYTES, _ACTOR_BYTES, _READING_BYTES = 320 * MIB, 220 * MIB, 96 * MIB
_LEAST_ROOM = 64 * MIB
# By default there are only so many shards that they themselves take at most this much of the memory.
_PART_FOR_SHARDS = 0.25
# A table numbers its rows in 31 bits, and a shard must spill before the default of `--max-cells` stops it.
_MOST_ROOM = 32 * 2**30


@dataclass(frozen=True)
class MemoryLimit:
    """For a machine with so many `shards`. By default the `size` follows it. The other bytes are not for data."""

    size: int | None
    shards: int
    command_bytes: int
    shard_bytes: int

    @classmethod
    def on(cls, cluster: Cluster, size: int | None, command_bytes: int = 0) -> MemoryLimit:
        """Within the cluster's session. `command_bytes` is what this command takes beyond any other."""
        shards = cluster.shards_a_machine()
        each = _READING_BYTES + (cluster.ray != NO_RAY) * _ACTOR_BYTES
        return cls(size, shards, _COMMAND_BYTES + command_bytes, each)

    @property
    def overhead(self) -> int:
        return self.command_bytes + self.shards * self.shard_bytes

    @property
    def _total(self) -> int:
        return int(_PART_OF_MACHINE * machine_bytes()) if self.size is None else self.size

    @property
    def is_roomy(self) -> bool:
        return self.is_enough and self.shards * self.shard_bytes <= _PART_FOR_SHARDS * self._total

    @property
    def is_enough(self) -> bool:
        return self._total >= self.overhead + self.shards * _LEAST_ROOM

    def bytes_a_shard(self) -> int:
        """Ask on the shard's own machine."""
        return min(max((self._total - self.overhead) // self.shards, _LEAST_ROOM), _MOST_ROOM)

    def check(self) -> None:
        """Only a stated size is refused. Otherwise the shards make do with the least."""
        if self.is_enough:
            return
        least = (self.overhead + self.shards * _LEAST_ROOM) // MIB + 1
        fewer = f" for {self.shards} shards on a machine, or lower --shards" if self.shards > 1 else ""
        fault = f"--memory is {self._total:,} bytes, which is too little; give at least {least}MiB{fewer}"
        if self.size is not None:
            raise UsageError(fault)
        log.warning("on this machine %s. Until then a shard here has %d MiB for its data", fault, _LEAST_ROOM // MIB)


def with_shards_that_fit(cluster: Cluster, size: int | None, command_bytes: int = 0) -> Cluster:
    """Unless their number is stated, a machine with many cores and little memory gets fewer shards."""
    if cluster.shards is not None or not cluster.is_local:
        return cluster
    options = [replace(cluster, shards=count) for count in range(cluster.size, 0, -1)]
    return next((each for each in options if MemoryLimit.on(each, size, command_bytes).is_roomy), options[-1])


def machine_bytes(root: Path = Path("/")) -> int:
    """The machine's memory, or the least limit on this process's control group or one above it."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, own = line.split(":", 2)
            name = {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(controllers)
            for group in (Path(own), *Path(own).parents) if name else ():
                # A group without a limit has the word "max", or no file.
                with suppress(OSError, ValueError):
                    limits.append(int((root / f"sys/fs/cgroup/{controllers}{group}/{name}").read_text()))
    return min(limits)
