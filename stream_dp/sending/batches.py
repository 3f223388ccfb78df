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
# A row is known by its line, and in these low bits by its place among the rows of that line.
_PLACE_BITS = 24
_NOW_BROKEN = "cannot be read for the fields that the stream has begun to read"


def row_ids(rows: RawRows) -> Integers:
    """Unlike a row's position, its id stays the same when other fields are wanted, and so other lines are broken."""
    return rows.lines << _PLACE_BITS | np.arange(len(rows)) - np.searchsorted(rows.lines, rows.lines)


@dataclass(frozen=True)
class SendBatch:
    """The rows with some `ids` among those that `find_cells` gives, and the `broken` rows that go with them.

    It holds the input and not a body, so that it can be sent again if the stream begins to read other fields.
    `size` is how many bytes of the source it stands for. A batch from Kafka has each line's message in `offsets`.
    """

    source: str
    size: int
    find_cells: Callable[[Wanted], RawRows]
    ids: Integers
    broken: Rejections
    offsets: Integers | None = None

    def rows(self, wanted: Wanted) -> RawRows:
        found, broken = self.find_cells(wanted), Rejections(None, self.broken.count, list(self.broken.errors))
        ids = row_ids(found)
        places = np.flatnonzero(np.isin(ids, self.ids, assume_unique=True))
        for gone in np.setdiff1d(self.ids, ids).tolist() if len(places) < len(self.ids) else ():
            broken.add(gone >> _PLACE_BITS, _NOW_BROKEN)
        rows = replace(found.take(places), broken=broken).completed(wanted)
        if self.offsets is None:
            return rows
        broken.errors = [replace(error, line=int(self.offsets[error.line])) for error in broken.errors]
        return replace(rows, lines=self.offsets[rows.lines])

    def halves(self, depth: int) -> dict[int, SendBatch]:
        """By side, 0 or 1. `depth` is how many cuts have led to this batch."""
        sides = np.arange(len(self.ids)) >= len(self.ids) // 2
        if self.offsets is not None and depth < _OFFSET_BITS:
            # A message falls on the same side for whoever sends it again, even if compaction has removed others.
            sides = self.offsets[self.ids >> _PLACE_BITS] >> depth & 1 == 1
        return {
            side: replace(self, ids=self.ids[sides == side], broken=Rejections() if number else self.broken)
            for number, side in enumerate(np.unique(sides).astype(int).tolist())
        }


def batches_of(pieces: Iterable[Piece], wanted: Callable[[], Wanted], limit: int = BODY_BYTES) -> Iterator[SendBatch]:
    """Of about `limit` bytes each. `wanted` gives what the stream reads by now."""
    for piece in pieces:
        find_cells = lru_cache(maxsize=1)(piece.rows)
        rows = find_cells(wanted())
        ids, runs = row_ids(rows), rows.runs(limit, sum(len(name) + _CELL_BYTES for name in wanted().fields))
        for number, run in enumerate(runs):
            broken = Rejections() if number else rows.left_out(runs)
            if len(run) or broken.count:
                yield SendBatch(piece.source, 0 if number else piece.size, find_cells, ids[run], broken)
