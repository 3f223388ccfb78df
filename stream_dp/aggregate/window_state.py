"""What is kept about users while a window is open: one cell for each (user, key, bucket) that has events."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stream_dp.aggregate import lattice
from stream_dp.aggregate.batch import Batch
from stream_dp.aggregate.kernels import bounding, cells
from stream_dp.aggregate.kernels.grouping import group_users
from stream_dp.aggregate.parts import Gate, Part, parts_of, total_width
from stream_dp.aggregate.texts import TextIndex, Texts
from stream_dp.aggregate.totals import Totals
from stream_dp.compiled import frozen
from stream_dp.spec.metric import Metric


@dataclass(frozen=True)
class Layout:
    """What follows from a metric's definition, worked out once for all its windows."""

    metric: Metric
    keys: int
    parts: dict[str, Part]
    edges: NDArray[np.float64]
    bounds: bounding.Bounds

    @classmethod
    def of(cls, metric: Metric, keys: int) -> Layout:
        parts = parts_of(metric)
        offsets = {name: part.offset for name, part in parts.items()}
        bounds = bounding.Bounds(
            l2=metric.noise == "gaussian",
            max_keys=metric.max_keys,
            max_events=metric.max_events,
            cap=Gate.of(metric, parts).cap if metric.discover else 0,
            buckets=parts["histogram"].width if "histogram" in parts else 1,
            measures=lattice.measure_count(parts),
            counts=offsets.get("count", -1),
            users=offsets.get("users", -1),
            sums=offsets.get("sum", offsets.get("centred_sum", -1)),
            vector=offsets.get("vector", -1),
            histogram=offsets.get("histogram", -1),
        )
        return cls(metric, keys, parts, np.array(metric.edges, np.float64), bounds)


@dataclass(frozen=True, repr=False)
class Snapshot:
    """A window's state, to be stored and restored."""

    cells: NDArray[np.int64]
    texts: Texts | None


class WindowState:
    """One metric's cells in one window, for any set of users. Order and batching leave no trace in totals."""

    def __init__(self, layout: Layout, snapshot: Snapshot | None = None) -> None:
        self._layout = layout
        self._keys = TextIndex() if layout.metric.discover else None
        self._cells: NDArray[np.int64] = np.empty((0, cells.MEASURES + layout.bounds.measures), np.int64)
        self._table = np.zeros(2, np.uint32)
        self.size = self._shed_at = 0
        if snapshot is not None:
            if self._keys is not None and snapshot.texts is not None:
                self._keys.add(snapshot.texts)
            self._cells, self.size = snapshot.cells.copy(), len(snapshot.cells)
            self._make_room(0)

    @property
    def weight(self) -> int:
        """Cells, where a vector's counts once more for every four dimensions, and a key for every 32 bytes."""
        texts = self._keys.bytes // 32 if self._keys else 0
        return self.size * (1 + self._layout.bounds.measures // 4) + texts

    def snapshot(self) -> Snapshot:
        """A view that is valid until the next `add`."""
        return Snapshot(self._cells[: self.size], self._keys.texts if self._keys else None)

    def add(self, batch: Batch) -> None:
        layout = self._layout
        keys = batch.key if self._keys is None or batch.texts is None else self._keys.add(batch.texts)[batch.key]
        slots = keys.astype(np.int64)
        if layout.bounds.buckets > 1:
            slots = slots * layout.bounds.buckets + lattice.buckets(layout.edges, batch.value)
        measures = lattice.measures(layout.metric, layout.parts, batch.value)
        # The kernels do not check their indices, and a stray one would reach another user's cell.
        assert measures.shape == (len(batch), layout.bounds.measures)
        assert len(batch) == 0 or self._keys is not None or 0 <= keys.min() <= keys.max() < layout.keys
        columns = frozen(batch.user.view(np.int64)), frozen(slots), frozen(measures)
        done = 0
        while True:
            self.size, done = cells.add_events(self._table, self._cells, self.size, *columns, done)
            if done == len(batch):
                return
            self._make_room(min(len(batch) - done, max(4096 // self._cells.shape[1], 1)))

    def _make_room(self, more: int) -> None:
        needed = self.size + more
        if needed > len(self._cells):
            shape = max(needed, self.size + self.size // 4), self._cells.shape[1]
            try:
                # The system moves the pages of a large array, without copying them.
                self._cells.resize(shape)
            except ValueError:
                # Something still holds a view of it.
                self._cells = np.concatenate([self._cells, np.zeros((shape[0] - len(self._cells), shape[1]), np.int64)])
        if 2 * needed > len(self._table):
            self._table = np.zeros(1 << (2 * needed - 1).bit_length(), np.uint32)
            cells.index_cells(self._table, self._cells, self.size)

    def shed(self) -> None:
        """Drop the cells that are past their user's cap. More events could only push them further out."""
        if self._keys is None or self.size == self._shed_at:
            return
        used, texts, buckets = frozen(self._cells[: self.size]), self._keys.texts, self._layout.bounds.buckets
        kept = np.ones(self.size, np.bool_)
        bounding.mark_past_cap(used, *group_users(used), frozen(texts.hashes), self._layout.bounds, kept)
        if not kept.all():
            self._cells = used[kept]
            slots = self._cells[:, cells.SLOT]
            keys, renumbered = np.unique(slots // buckets, return_inverse=True)
            slots[:] = renumbered * buckets + slots % buckets
            self._keys, self._table, self.size = TextIndex(), np.zeros(2, np.uint32), len(self._cells)
            self._keys.add(texts.take(keys))
            self._make_room(0)
        self._shed_at = self.size

    def totals(self) -> Totals:
        texts = self._keys.texts if self._keys else None
        keys = self._layout.keys if texts is None else len(texts)
        sums = np.zeros((keys, total_width(self._layout.parts)), np.int64)
        touched = np.zeros(keys, np.bool_)
        if self.size:
            used = frozen(self._cells[: self.size])
            hashes = frozen(np.empty(0, np.uint64) if texts is None else texts.hashes)
            bounding.add_users(used, *group_users(used), hashes, self._layout.bounds, sums, touched)
        if texts is None:
            return Totals(sums)
        # A key that every user's cap cut away must not get a draw at the threshold.
        candidates = np.flatnonzero(touched)
        return Totals(sums[candidates], texts.take(candidates))
