"""The shards of one term. One that is lost is replaced, and the new one recovers from checkpoint and log."""

from __future__ import annotations

import logging
from concurrent.futures import Future

from stream_dp.engine.cluster.actors import Actor, Cluster, R, ShardLostError
from stream_dp.engine.cluster.shards import Shards, ShardsRecoveringError
from stream_dp.engine.serve.log_shard import LogShard
from stream_dp.engine.serve.partition import Assignment

log = logging.getLogger(__name__)


class LogShards(Shards):
    def __init__(self, cluster: Cluster, assignment: Assignment) -> None:
        self._cluster = cluster
        self._assignment = assignment
        self._count = min(cluster.size, assignment.registration.partitions)
        super().__init__([self._start(index) for index in range(self._count)])

    def _start(self, index: int) -> Actor[LogShard]:
        partitions = list(range(index, self._assignment.registration.partitions, self._count))
        return self._cluster.start(LogShard, self._assignment, partitions)

    def _answer(self, index: int, call: Future[R]) -> R:
        try:
            return super()._answer(index, call)
        except ShardLostError as error:
            log.warning("%s: %s; starting another", self._assignment.registration.name, error)
            self.actors[index].stop()
            self.actors[index] = self._start(index)
            raise ShardsRecoveringError("a shard is recovering") from None

    def stop(self) -> None:
        for actor in self.actors:
            actor.stop()
