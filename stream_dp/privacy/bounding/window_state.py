"""What is kept about users while a window is open: one cell for each (user, key, bucket) that has events."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_dp.compiled import frozen
from stream_dp.privacy.bounding import lattice
from stream_dp.privacy.bounding.batch import Batch
from stream_dp.privacy.bounding.cell_table import CellTable
from stream_dp.privacy.bounding.kernels import bounding, cells
from stream_dp.privacy.bounding.kernels.grouping import group_users
from stream_dp.privacy.bounding.parts import Gate, Part, parts_of, total_width
from stream_dp.privacy.bounding.texts import TextIndex, Texts
from stream_dp.privacy.bounding.totals import Totals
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


@dataclass(frozen=True, repr=False)
class UserCells:
    """A closing window: user u has the cells order[starts[u]:starts[u + 1]]. A hash stands for each key."""

    layout: Layout
    cells: NDArray[np.int64]
    order: NDArray[np.int64]
    starts: NDArray[np.int64]
    key_hashes: NDArray[np.uint64]

    @property
    def for_kernel(self) -> tuple[Any, Any, Any, Any, bounding.Bounds]:
        return self.cells, self.order, self.starts, self.key_hashes, self.layout.bounds

    @property
    def users(self) -> NDArray[np.int64]:
        users: NDArray[np.int64] = self.cells[self.order[self.starts[:-1]], cells.USER]
        return users

    def within_cap(self) -> NDArray[np.bool_]:
        kept = np.ones(len(self.cells), np.bool_)
        if self.layout.bounds.cap:
            bounding.mark_past_cap(*self.for_kernel, kept)
        return kept


# Bounds each user, adds them to the sums, and marks the keys that got anything.
Bounder = Callable[[UserCells, NDArray[np.int64], NDArray[np.bool_]], None]


def bound_by_window(window: UserCells, sums: NDArray[np.int64], touched: NDArray[np.bool_]) -> None:
    bounding.add_users(*window.for_kernel, np.empty(0), sums, touched)


class WindowState:
    """One metric's cells in one window, for any set of users. Order and batching leave no trace in totals."""

    def __init__(self, layout: Layout, snapshot: Snapshot | None = None) -> None:
        self._layout = layout
        self._keys = TextIndex() if layout.metric.discover else None
        self._table = CellTable(layout.bounds.measures, snapshot.cells.copy() if snapshot else None)
        self._shed_at = 0
        if self._keys is not None and snapshot is not None and snapshot.texts is not None:
            self._keys.add(snapshot.texts)

    @property
    def size(self) -> int:
        return self._table.size

    @property
    def weight(self) -> int:
        """Cells, where a vector's counts once more for every four dimensions, and a key for every 32 bytes."""
        texts = self._keys.bytes // 32 if self._keys else 0
        return self.size * (1 + self._layout.bounds.measures // 4) + texts

    def snapshot(self) -> Snapshot:
        """A view that is valid until the next `add`."""
        return Snapshot(self._table.rows, self._keys.texts if self._keys else None)

    def add(self, batch: Batch) -> None:
        layout = self._layout
        if self._keys is not None and batch.texts is not None:
            slots = self._keys.add(batch.texts)[batch.key].astype(np.int64)
        else:
            slots = batch.key.astype(np.int64)
            assert len(batch) == 0 or 0 <= slots.min() <= slots.max() < layout.keys
        if layout.bounds.buckets > 1:
            slots = slots * layout.bounds.buckets + lattice.buckets(layout.edges, batch.value)
        self._table.add(batch.user.view(np.int64), slots, lattice.measures(layout.metric, layout.parts, batch.value))

    def _by_user(self) -> UserCells:
        rows, hashes = self._table.rows, self._keys.texts.hashes if self._keys else np.empty(0, np.uint64)
        return UserCells(self._layout, rows, *group_users(rows), frozen(hashes))

    def shed(self) -> None:
        """Drop the cells that are past their user's cap. More events could only push them further out."""
        if self._keys is None or self.size == self._shed_at:
            return
        kept, buckets = self._by_user().within_cap(), self._layout.bounds.buckets
        if not kept.all():
            rows, texts = self._table.rows[kept], self._keys.texts
            keys, renumbered = np.unique(rows[:, cells.SLOT] // buckets, return_inverse=True)
            rows[:, cells.SLOT] = renumbered * buckets + rows[:, cells.SLOT] % buckets
            self._keys, self._table = TextIndex(), CellTable(self._layout.bounds.measures, rows)
            self._keys.add(texts.take(keys))
        self._shed_at = self.size

    def totals(self, bound: Bounder = bound_by_window) -> Totals:
        texts = self._keys.texts if self._keys else None
        keys = self._layout.keys if texts is None else len(texts)
        sums = np.zeros((keys, total_width(self._layout.parts)), np.int64)
        touched = np.zeros(keys, np.bool_)
        if self.size:
            bound(self._by_user(), sums, touched)
        if texts is None:
            return Totals(sums)
        # A key that every user's cap cut away must not get a draw at the threshold.
        candidates = np.flatnonzero(touched)
        return Totals(sums[candidates], texts.take(candidates))
