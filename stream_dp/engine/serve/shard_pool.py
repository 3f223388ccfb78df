"""The actors that all of a process's streams share. Each holds one shard of every stream that the process leads.

On Ray an actor is a process of some 270 MiB, so streams cannot have their own.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any

from stream_dp.engine.cluster.actors import NO_RAY, Actor, Cluster, ShardLostError
from stream_dp.engine.cluster.packing import Packed, pack, unpack, unpacking
from stream_dp.engine.memory.limit import MemoryLimit
from stream_dp.engine.memory.room import Room
from stream_dp.engine.serve.log_shard import LogShard
from stream_dp.errors import StreamDPError

# So many streams' calls run at once in an actor, so that a slow release holds up no other stream's.
_MAX_THREADS = 16


class ShardFailedError(ShardLostError):
    """One stream's shard failed, in an actor that is well."""


class _Guest:
    """A shard that is built by its first call. Its calls run one at a time."""

    def __init__(self, build: Callable[[], LogShard]) -> None:
        self._build: Callable[[], LogShard] | None = build
        self._shard: LogShard | None = None
        self._lock = threading.Lock()

    def call(self, method: str, *args: Any, **kwargs: Any) -> Any:
        with self._lock:
            if self._build is None:
                raise ShardFailedError("a shard was stopped")
            self._shard = self._shard or self._build()
            return getattr(self._shard, method)(*args, **kwargs)

    def stop(self) -> None:
        with self._lock:
            shard, self._build, self._shard = self._shard, None, None
        if shard is not None:
            shard.stop()


class ShardHost:
    """What runs in an actor. A shard is known by a name that no other has had."""

    def __init__(self, memory: MemoryLimit, streams: int) -> None:
        self._room = Room(memory.bytes_a_shard(), streams)
        self._guests: dict[str, _Guest] = {}

    def add(self, name: str, build: Callable[[Room], LogShard]) -> None:
        """It costs nothing until its first call."""
        self._guests[name] = _Guest(partial(build, self._room))

    def forward(self, name: str, *args: Any, **kwargs: Any) -> Any:
        try:
            return self._guests[name].call(*args, **kwargs)
        except StreamDPError:
            raise
        except Exception as error:
            # Only the kind: the text of an unforeseen error could quote an event.
            raise ShardFailedError(f"a shard was lost ({type(error).__name__})") from None

    def forward_packed(self, call: Packed) -> Packed:
        args, kwargs = unpack(call)
        return pack(self.forward(*args, **kwargs))

    def remove(self, name: str) -> None:
        if guest := self._guests.pop(name, None):
            guest.stop()

    def stop(self) -> None:
        for name in list(self._guests):
            self.remove(name)


class PooledShard:
    """One stream's shard, as an `Actor`. Wait for `added` before the first call."""

    def __init__(self, pool: ShardPool, host: Actor[ShardHost], name: str, build: Callable[[Room], LogShard]) -> None:
        self._pool, self.host, self._name = pool, host, name
        self.added = host.call(ShardHost.add, name, build)

    def call(self, method: Callable[..., Any], *args: Any, **kwargs: Any) -> Future[Any]:
        args = self._name, method.__name__, *args
        if self._pool.is_on_ray:
            return unpacking(self.host.call(ShardHost.forward_packed, pack((args, kwargs))))
        return self.host.call(ShardHost.forward, *args, **kwargs)

    def responds(self) -> bool:
        return self.host.responds()

    def stop(self) -> None:
        self._pool.leave(self.host, self._name)


class ShardPool:
    def __init__(self, cluster: Cluster, streams: int, memory: Callable[[], MemoryLimit]) -> None:
        """`memory` is asked for each new actor, since the cluster's machines come and go."""
        self._cluster, self._streams, self._memory = cluster, streams, memory
        self.is_on_ray = cluster.ray != NO_RAY
        self._threads = min(streams, _MAX_THREADS)
        self._hosts: dict[int, Actor[ShardHost]] = {}
        self._guests: dict[str, Actor[ShardHost]] = {}
        self._made = 0
        self._lock = threading.Lock()

    @property
    def size(self) -> int:
        return self._cluster.size

    def start(self, index: int, build: Callable[[Room], LogShard]) -> PooledShard:
        """A shard in the actor of that number, which is started if need be."""
        with self._lock:
            if index not in self._hosts:
                host = partial(ShardHost, self._memory(), self._streams)
                self._hosts[index] = self._cluster.start_shared(host, self._threads)
            self._made += 1
            name = str(self._made)
            self._guests[name] = self._hosts[index]
            return PooledShard(self, self._hosts[index], name, build)

    def leave(self, host: Actor[ShardHost], name: str) -> None:
        """An actor ends with its last shard, so a standby holds none."""
        with self._lock:
            if self._guests.pop(name, None) is None:
                return
            if host in self._guests.values():
                host.call(ShardHost.remove, name)
                return
            self._forget(host)
        host.stop()

    def give_up(self, host: Actor[ShardHost]) -> None:
        """End an actor that is lost. The other streams find that out by their next call."""
        with self._lock:
            self._forget(host)
        host.stop()

    def _forget(self, host: Actor[ShardHost]) -> None:
        self._hosts = {index: each for index, each in self._hosts.items() if each is not host}
        self._guests = {name: each for name, each in self._guests.items() if each is not host}
