"""A growing table of cells, found by (user, slot)."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from stream_dp.compiled import frozen
from stream_dp.privacy.bounding.growing import Growing
from stream_dp.privacy.bounding.kernels import cells

Integers = NDArray[np.int64]

_MERGED_AT_ONCE = 2**14
# The ways of merging two measures that the kernel has.
_KEEPS_LARGEST: dict[np.ufunc, bool] = {np.add: False, np.maximum: True}


class CellTable:
    def __init__(self, measures: int, rows: Integers | None = None) -> None:
        """`rows` are cells to start with. The table takes them over."""
        self._memory = Growing(np.empty((0, cells.MEASURES + measures), np.int64) if rows is None else rows)
        self._index = np.zeros(2, np.uint32)
        self.size = len(self._cells)
        self.make_room(0)

    @property
    def _cells(self) -> Integers:
        return self._memory.array

    @property
    def held_bytes(self) -> int:
        return self._memory.held_bytes(self.size) + self._index.nbytes

    @property
    def rows(self) -> Integers:
        """A read-only view, which is out of date after the next `add`."""
        return frozen(self._cells[: self.size])

    def add(self, users: Integers, slots: Integers, measures: Integers, merging: np.ufunc = np.add) -> None:
        """Count one event for each (user, slot), and merge its measures into the cell's."""
        if merging is not np.add:
            self.merge(users, slots, np.column_stack([np.ones(len(users), np.int64), measures]), merging)
            return
        # The kernel does not check its indices, and a stray one would reach another user's cell.
        assert measures.shape == (len(users), self._cells.shape[1] - cells.MEASURES)
        columns, done = (frozen(users), frozen(slots), frozen(measures)), 0
        while True:
            self.size, done = cells.add_events(self._index, self._cells, self.size, *columns, done)
            if done == len(users):
                return
            # A small table doubles, so that one batch does not make it grow many times.
            step = max(4096 // self._cells.shape[1], 0 if self._memory.is_mapped else self.size, 1)
            self.make_room(min(len(users) - done, step))

    def merge(self, users: Integers, slots: Integers, amounts: Integers, merging: np.ufunc = np.add) -> None:
        """Merge whole cells, given from their column of events on."""
        largest = _KEEPS_LARGEST[merging]
        assert amounts.shape == (len(users), self._cells.shape[1] - cells.EVENTS)
        for first in range(0, len(users), _MERGED_AT_ONCE):
            some = [frozen(column[first : first + _MERGED_AT_ONCE]) for column in (users, slots, amounts)]
            self.make_room(len(some[0]))
            self.size = cells.merge_cells(self._index, self._cells, self.size, some[0], some[1], some[2], largest)

    def numbers(self, users: Integers, slots: Integers) -> Integers:
        """The row of each (user, slot), which is added if it is new. For a table without measures."""
        self.add(users, slots, np.empty((len(users), 0), np.int64))
        rows = np.empty(len(users), np.int64)
        cells.find_rows(self._index, self._cells, frozen(users), frozen(slots), rows)
        return rows

    def find(self, users: Integers, slots: Integers) -> Integers:
        """A copy of each cell from its column of events on, or zeros where there is none."""
        found = np.zeros((len(users), self._cells.shape[1] - cells.EVENTS), np.int64)
        cells.find_cells(self._index, self._cells, frozen(users), frozen(slots), found)
        return found

    def make_room(self, more: int) -> None:
        needed = self.size + more
        self._memory.make_room(self.size, needed)
        if 2 * needed > len(self._index):
            # Pages from `np.zeros` would each fault twice: when they are first read, and when they are written.
            self._index = np.full(1 << (2 * needed - 1).bit_length(), 0, np.uint32)
            cells.index_cells(self._index, self._cells, self.size)
