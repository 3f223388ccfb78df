"""Keeps a target up to date with a stream's releases."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
from typing import Protocol

from stream_dp.backoff import FIRST_CONTACT_SECONDS, Backoff
from stream_dp.errors import UnavailableError, UsageError
from stream_dp.export.target import Item, Position, Target
from stream_dp.release import Release

_BATCH_RELEASES = 200
_BATCH_KEYS = 20_000
_POLL_SECONDS = 1.0


class Source(Protocol):
    def __call__(self, after: int, estimates: bool) -> Iterator[Release]:
        """The releases that are there now, in order, or their estimates."""


class Exporter:
    """`written` counts the releases that this exporter has delivered, and `through` is the target's last."""

    def __init__(self, source: Source, target: Target, *, estimates: bool = False, retry_for: float = 300) -> None:
        self._source, self._target = source, target
        self._estimates, self._retry_for = estimates, retry_for
        self.written = self.through = 0

    def run(self, *, follow: bool = False) -> None:
        backoff: Backoff | None = None
        patience, in_step = min(self._retry_for, FIRST_CONTACT_SECONDS), False
        while True:
            try:
                if not in_step:
                    self.through, in_step = self._resume(), True
                for batch in _batches(self._items()):
                    self._target.write(batch)
                    self.written, self.through = self.written + len(batch), batch[-1].position.sequence
                    backoff, patience = None, self._retry_for
            except UnavailableError as error:
                # The write may have been stored all the same.
                backoff, in_step = backoff or Backoff(patience), False
                backoff.wait(error)
                continue
            if not follow:
                return
            backoff, patience = None, self._retry_for
            time.sleep(_POLL_SECONDS)

    def _resume(self) -> int:
        """Going on from another ledger's position would silently leave out this one's first releases."""
        position = self._target.position()
        if position is None:
            return 0
        ours = next(self._source(position.sequence - 1, False), None)
        if ours is None or Position.of(ours) != position:
            raise UsageError(
                f"the destination has a release {position.sequence} that is not this ledger's. Export from the ledger "
                f"that it came from, choose another destination, or {self._target.start_over()}"
            )
        return position.sequence

    def _items(self) -> Iterator[Item]:
        stored = self._source(self.through, False)
        if not self._estimates:
            return (Item(Position.of(release), release) for release in stored)
        pairs = zip(stored, self._source(self.through, True), strict=False)
        return (Item(Position.of(release), estimate) for release, estimate in pairs)


def _batches(items: Iterable[Item]) -> Iterator[list[Item]]:
    batch, keys = [], 0
    for item in items:
        batch.append(item)
        keys += sum(len(stat["value"]) for stat in item.release.stats.values())
        if len(batch) == _BATCH_RELEASES or keys >= _BATCH_KEYS:
            yield batch
            batch, keys = [], 0
    if batch:
        yield batch
