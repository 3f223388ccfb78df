"""Rows to send in one request."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from stream_dp.ingest.arrays import Integers
from stream_dp.ingest.fields.tally import Rejections
from stream_dp.ingest.pieces import Piece
from stream_dp.ingest.raw_rows import RawRows
from stream_dp.ingest.wanted import Wanted

BODY_BYTES = 4_000_000
# About what a cell costs beside its text and its field's name.
_CELL_BYTES = 10
# Rows of one batch whose offsets agree in so many bits are from one message.
_OFFSET_BITS = 32


@dataclass(frozen=True)
class Batch:
    """The rows at some `places` among those that `find_cells` gives, and the `broken` rows that go with them.

    It holds the input and not a body, so that it can be sent again if the stream begins to read other fields.
    `size` is how many bytes of the source it stands for. The lines of a batch from Kafka are offsets.
    """

    source: str
    size: int
    find_cells: Callable[[Wanted], RawRows]
    places: Integers
    broken: Rejections
    from_kafka: bool = False

    def rows(self, wanted: Wanted) -> RawRows:
        return replace(self.find_cells(wanted).take(self.places), broken=self.broken).completed(wanted)

    def halves(self, wanted: Wanted, depth: int) -> dict[int, Batch]:
        """By side, 0 or 1. `depth` is how many cuts have led to this batch."""
        sides = np.arange(len(self.places)) >= len(self.places) // 2
        if self.from_kafka and depth < _OFFSET_BITS:
            # A message falls on the same side for whoever sends it again, even if compaction has removed others.
            sides = self.find_cells(wanted).lines[self.places] >> depth & 1 == 1
        return {
            side: replace(self, places=self.places[sides == side], broken=Rejections() if number else self.broken)
            for number, side in enumerate(np.unique(sides).astype(int).tolist())
        }


def batches_of(pieces: Iterable[Piece], wanted: Callable[[], Wanted], limit: int = BODY_BYTES) -> Iterator[Batch]:
    """Of about `limit` bytes each. `wanted` gives what the stream reads by now."""
    for piece in pieces:
        find_cells = lru_cache(maxsize=1)(piece.rows)
        rows = find_cells(wanted())
        runs = rows.runs(limit, sum(len(name) + _CELL_BYTES for name in wanted().fields))
        for number, run in enumerate(runs):
            broken = Rejections() if number else rows.left_out(runs)
            if len(run) or broken.count:
                yield Batch(piece.source, 0 if number else piece.size, find_cells, run, broken)
