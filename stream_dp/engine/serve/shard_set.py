"""The shards of one term. One that is lost is replaced, and the new one recovers from checkpoint and log."""

from __future__ import annotations

import logging
from typing import Any

from stream_dp.engine.cluster.actors import Actor, Cluster, ShardLostError, result
from stream_dp.engine.serve.partition import Assignment
from stream_dp.errors import UnavailableError

log = logging.getLogger(__name__)


class ShardSet:
    def __init__(self, cluster: Cluster, assignment: Assignment) -> None:
        self._cluster = cluster
        self._assignment = assignment
        self._count = min(cluster.size, assignment.registration.partitions)
        self._actors = [self._start(index) for index in range(self._count)]

    def _start(self, index: int) -> Actor:
        partitions = list(range(index, self._assignment.registration.partitions, self._count))
        return self._cluster.start("stream_dp.engine.serve.log_shard.LogShard", self._assignment, partitions)

    def ask(self, method: str, *args: Any) -> list[Any]:
        """Every shard's answer. If one is lost, it is replaced and the caller must ask again."""
        answers = []
        for index, call in enumerate([actor.call(method, *args) for actor in self._actors]):
            try:
                answers.append(result(self._actors[index], call))
            except ShardLostError as error:
                log.warning("%s: %s; starting another", self._assignment.registration.name, error)
                self._actors[index].stop()
                self._actors[index] = self._start(index)
        if len(answers) < self._count:
            raise ShardsRecoveringError("a shard is recovering")
        return answers

    def stop(self) -> None:
        for actor in self._actors:
            actor.stop()


class ShardsRecoveringError(UnavailableError):
    """Unlike Redis being away, this does not stop senders."""
