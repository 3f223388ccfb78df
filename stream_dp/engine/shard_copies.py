"""The coordinator's hold on some states that the shards have copies of: loading, changing and storing them."""

from __future__ import annotations

import contextlib
import secrets
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from stream_dp.engine.cluster.shard import Shard, Turn
from stream_dp.engine.cluster.shards import Shards
from stream_dp.errors import ShardsRecoveringError
from stream_dp.privacy.noise.noisy import Record
from stream_dp.privacy.spending.state import Carried
from stream_dp.store.ledger.journal import Journal
from stream_dp.store.ledger.journal_records import Partitions, RecordPointer

R = TypeVar("R")


class ShardCopies:
    """The shards keep them under `name`. `label` is the revision that they are worked on for."""

    def __init__(self, shards: Shards, name: str, label: str) -> None:
        self.shards, self.label, self._name = shards, label, name
        # Names the state of the copies. Every change replaces it.
        self._token = ""

    def change(self, method: Callable[..., R], *args: object) -> list[R]:
        was, self._token = self._token, secrets.token_hex(8)
        return self.shards.ask(method, self.label, Turn(self._name, was, self._token), *args)

    def load(self, carried: Carried, journal: Journal) -> None:
        pointers = journal.pointers(carried.name)
        if self.shards.reach_ledger:
            self.change(Shard.load, carried, partial(journal.records.read, pointers))
        else:
            for record in journal.records.read(pointers):
                self.change(Shard.load, carried, partial(_handed_down, record))

    def stage(self, carried: Carried, snapshot: bool, journal: Journal) -> tuple[list[RecordPointer], int]:
        """Also returns what a snapshot would take."""
        if self.shards.reach_ledger:
            answers = self.change(Shard.record, carried, snapshot, journal.records.stage)
            pointers = [pointer for own, _ in answers for pointer in own]
        else:
            answers = self.change(Shard.record, carried, snapshot, _handed_up)
            pointers = [journal.records.stage(*each) for own, _ in answers for each in own]
        return pointers, sum(size for _, size in answers)

    def drop(self) -> None:
        """A shard that was replaced holds nothing, and needs no telling."""
        with contextlib.suppress(ShardsRecoveringError):
            self.shards.ask(Shard.drop, self._name)


def _handed_down(record: Record, users: Partitions) -> list[Record]:
    return [record]


def _handed_up(record: Record, users: Partitions) -> tuple[Record, Partitions]:
    return record, users
