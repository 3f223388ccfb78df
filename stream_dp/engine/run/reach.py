"""What the shards of a `run` can reach by themselves, so that it need not pass through the coordinator.

Shards on a Ray that the command did not start may be on other machines, so they are asked to try.
"""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import TypeVar

from stream_dp.engine.cluster.actors import NO_RAY, Cluster
from stream_dp.engine.cluster.shards import Shards
from stream_dp.engine.run.file_shard import FileShard
from stream_dp.privacy.spending import spending_for
from stream_dp.privacy.spending.state import Owner
from stream_dp.spec.model import Spec
from stream_dp.store.ledger.ledger import Ledger
from stream_dp.store.ledger.reach import Elsewhere, why_out_of_reach

log = logging.getLogger(__name__)

R = TypeVar("R")


class ProbedShard(FileShard):
    """A shard that can also be asked what its machine reaches."""

    def probe(self, action: Callable[[], R]) -> R:
        return action()


def on_each(shards: Shards) -> Elsewhere:
    def ask(action: Callable[[], R]) -> list[R]:
        probe: Callable[[ProbedShard, Callable[[], R]], R] = ProbedShard.probe
        return shards.ask(probe, action)

    return ask


def shards_reach_ledger(
    shards: Shards, cluster: Cluster, is_local: bool, ledger: Ledger, spec: Spec, epoch: int
) -> bool:
    """`is_local` is the cluster's, from before its session. The caller holds the lease, in `epoch`.

    No event has a say in this. Shards that would store nothing are not handed the ledger.
    """
    if cluster.ray == NO_RAY or is_local:
        return cluster.ray == NO_RAY or not ledger.server.in_memory
    if not _shards_keep_records(spec):
        return False
    reason = why_out_of_reach(ledger, spec.stream.name, epoch, on_each(shards))
    if reason and not ledger.server.in_memory:
        log.info("users' records pass through this process, since the shards cannot store them: %s", reason)
    return reason is None


def _shards_keep_records(spec: Spec) -> bool:
    return any(
        metric.entry or any(carried.owner == Owner.SHARDS for carried in spending_for(metric).carries)
        for metric in spec.metrics.values()
    )
