"""The shards of one term. One that is lost is replaced, and the new one recovers from checkpoint and log."""

from __future__ import annotations

import logging
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Concatenate

from stream_dp.engine.cluster.actors import ShardLostError
from stream_dp.engine.cluster.shards import P, R, S, Shards
from stream_dp.engine.serve.log_shard import LogShard
from stream_dp.engine.serve.partition import Assignment
from stream_dp.engine.serve.shard_pool import PooledShard, ShardFailedError, ShardPool
from stream_dp.errors import ShardsRecoveringError

log = logging.getLogger(__name__)


class LogShards(Shards):
    def __init__(self, pool: ShardPool, assignment: Assignment) -> None:
        self._pool = pool
        self._assignment = assignment
        self._count = min(pool.size, assignment.registration.partitions)
        self._shards = [self._start(index) for index in range(self._count)]
        super().__init__(self._shards)

    def _start(self, index: int) -> PooledShard:
        partitions = list(range(index, self._assignment.registration.partitions, self._count))
        return self._pool.start(index, partial(LogShard, self._assignment, partitions))

    def ask(self, method: Callable[Concatenate[S, P], R], *args: P.args, **kwargs: P.kwargs) -> list[R]:
        for index, shard in enumerate(self._shards):
            self._answer(index, shard.added)
        return super().ask(method, *args, **kwargs)

    def _answer(self, index: int, call: Future[R]) -> R:
        try:
            return super()._answer(index, call)
        except ShardLostError as error:
            log.warning("%s: %s; starting another", self._assignment.registration.name, error)
            if not isinstance(error, ShardFailedError):
                self._pool.give_up(self._shards[index].host)
            self._shards[index].stop()
            self.actors[index] = self._shards[index] = self._start(index)
            raise ShardsRecoveringError("a shard is recovering") from None

    def stop(self) -> None:
        for actor in self.actors:
            actor.stop()
