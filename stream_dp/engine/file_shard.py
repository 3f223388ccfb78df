"""A shard of `run`. It reads pieces of the input, keeps its own users and hands on the others."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from stream_dp.aggregate.batch import Batch
from stream_dp.aggregate.totals import Totals
from stream_dp.engine.actors import Parcel
from stream_dp.engine.tally import Tally, layouts_of
from stream_dp.errors import InputTooLargeError
from stream_dp.ingest.columns import Piece
from stream_dp.ingest.events import Admission, EventReader
from stream_dp.spec.model import Spec


class FileShard:
    def __init__(self, spec: Spec, secret: bytes, admission: Admission, place: tuple[int, int], cells: int) -> None:
        """`place` is (this shard, how many there are)."""
        self._reader = EventReader(spec, secret)
        self._admission = admission
        self._index, self._shards = place
        self._max_cells = cells
        self._tally = Tally(layouts_of(spec))

    def read(self, piece: Piece) -> tuple[Any, ...]:
        """The piece's report, then for each shard a parcel of its events or None."""
        batches, report = self._reader.read(piece.read(), self._admission)
        split: list[dict[str, Batch]] = [{} for _ in range(self._shards)]
        for metric, batch in batches.items():
            for shard, part in batch.by_partition(self._shards):
                split[shard][metric] = part
        self.add(split[self._index])
        return report, *(Parcel(part) if part and i != self._index else None for i, part in enumerate(split))

    def add(self, batches: Mapping[str, Batch]) -> None:
        self._tally.add(batches)
        self._check_size()

    def finish(self) -> None:
        self._tally.settle()
        self._check_size()

    def _check_size(self) -> None:
        if self._tally.cells > self._max_cells:
            self._tally.shed()
        if self._tally.cells > self._max_cells:
            raise InputTooLargeError(
                f"a shard would hold more than {self._max_cells:,} cells. Run a shorter range, add --shards, "
                "or raise --max-cells. Nothing was spent"
            )

    def close(self, windows: Sequence[tuple[str, int]]) -> list[Totals]:
        totals = []
        for metric, window in windows:
            totals.append(self._tally.totals(metric, window))
            self._tally.forget(metric, window)
        return totals

    def stop(self) -> None:
        self._tally = Tally({})
