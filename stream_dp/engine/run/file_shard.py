"""A shard of `run`. It reads pieces of the input, keeps its own users and hands on the others."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from stream_dp.engine.cluster.actors import Parcel
from stream_dp.engine.cluster.shard import DebitingShard
from stream_dp.engine.warm_up import warm_up
from stream_dp.errors import InputTooLargeError
from stream_dp.ingest.columns import Piece
from stream_dp.ingest.events import Admission, EventReader
from stream_dp.privacy.bounding.batch import Batch
from stream_dp.privacy.bounding.open_windows import WAITING_NUMBERS, OpenWindows, layouts_of
from stream_dp.privacy.bounding.parts import total_width
from stream_dp.privacy.bounding.totals import Totals
from stream_dp.privacy.bounding.window_state import Bounder, Layout
from stream_dp.spec.model import Spec

# Partition to metric to events.
Share = dict[int, dict[str, Batch]]


def _partitions_a_shard(layouts: Mapping[str, Layout], length: int, shards: int) -> int:
    """Enough that closing one works within the cache, unless short windows see to that already.

    Each has totals of its own, and its own copy of discovered keys, so large releases get fewer.
    """
    return max(
        1,
        min(
            min(
                64 * layout.metric.window.typical // (length * shards),
                4 if layout.metric.discover else 2**22 // (layout.keys * total_width(layout.parts)),
            )
            for layout in layouts.values()
        ),
    )


class FileShard(DebitingShard):
    def __init__(self, spec: Spec, secret: bytes, admission: Admission, place: tuple[int, int], cells: int) -> None:
        """`place` is (this shard, how many there are)."""
        self._reader = EventReader(spec, secret)
        self._admission = admission
        self._index, self._shards = place
        self._max_cells = cells
        self._layouts = layouts_of(spec)
        each = _partitions_a_shard(self._layouts, admission.end - admission.start, self._shards)
        self._partitions = each * self._shards
        self._tallies = {
            partition: OpenWindows(self._layouts, most_waiting=WAITING_NUMBERS // each)
            for partition in range(self._index, self._partitions, self._shards)
        }
        super().__init__(self._layouts, self._tallies, self._partitions)

    def prepare(self) -> None:
        warm_up(self._layouts)

    def read(self, piece: Piece) -> tuple[Any, ...]:
        """The piece's report, then for each shard a parcel of its events or None."""
        batches, report = self._reader.read(piece.read(), self._admission)
        shares: list[Share] = [defaultdict(dict) for _ in range(self._shards)]
        for metric, batch in batches.items():
            for partition, part in batch.by_partition(self._partitions):
                shares[partition % self._shards][partition][metric] = part
        self.add(shares[self._index])
        return report, *(Parcel(share) if share and i != self._index else None for i, share in enumerate(shares))

    def add(self, share: Share) -> None:
        for partition, batches in share.items():
            self._tallies[partition].add(batches)
        self._check_size()

    def finish(self) -> None:
        for tally in self._tallies.values():
            tally.settle()
        self._check_size()

    @property
    def cells(self) -> int:
        return sum(tally.cells for tally in self._tallies.values())

    def _check_size(self) -> None:
        if self.cells <= self._max_cells:
            return
        for tally in self._tallies.values():
            tally.shed()
        if self.cells > self._max_cells:
            raise InputTooLargeError(
                f"a shard would hold more than {self._max_cells:,} cells. Run a shorter range, add --shards, "
                "or raise --max-cells. Nothing was spent"
            )

    def close(self, windows: Sequence[tuple[str, int]]) -> list[Totals]:
        return [Totals.merge([tally.close(*window) for tally in self._tallies.values()]) for window in windows]

    def _totals(self, metric: str, window: int, bound: Bounder) -> Totals:
        for tally in self._tallies.values():
            tally.forget(metric, window - 1)
        return Totals.merge([tally.totals(metric, window, bound) for tally in self._tallies.values()])

    def stop(self) -> None:
        self._tallies = {}
