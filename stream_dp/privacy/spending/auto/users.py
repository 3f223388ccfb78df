"""A row for each user of the period: their hash, their spend, the step of their last events, and their activity."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from stream_dp.compiled import frozen
from stream_dp.privacy.bounding.cell_table import Integers
from stream_dp.privacy.spending.auto import kernels

USER, SPENT, _PACKED = range(3)
_PLACED_AT_ONCE = 2**14


class UserTable:
    """A row is 64-bit words, as the journal stores it. The step, and each block's activity, take half a word."""

    def __init__(self, blocks: int) -> None:
        self._blocks = blocks
        self._rows = np.zeros((0, _PACKED + (blocks + 2) // 2), np.int64)
        self._index = np.zeros(2, np.uint32)
        self.size = 0

    @property
    def rows(self) -> Integers:
        """This and the three columns below are views, which are out of date after the next `places`."""
        return self._rows[: self.size]

    @property
    def spent(self) -> Integers:
        return self.rows[:, SPENT]

    @property
    def last_step(self) -> NDArray[np.int32]:
        return self.rows.view(np.int32)[:, 2 * _PACKED]

    @property
    def activity(self) -> NDArray[np.float32]:
        return self.rows.view(np.float32)[:, 2 * _PACKED + 1 :][:, : self._blocks]

    def places(self, users: Integers) -> Integers:
        """Each user's row. A new user gets one of zeros."""
        places = np.empty(len(users), np.int64)
        for first in range(0, len(users), _PLACED_AT_ONCE):
            some = slice(first, first + _PLACED_AT_ONCE)
            self._make_room(self.size + len(users[some]))
            self.size = kernels.place_users(self._index, self._rows, self.size, frozen(users[some]), places[some])
        return places

    def replace(self, rows: Integers) -> None:
        """Rows from before an amendment may have other blocks. Their spend holds all the same."""
        places, width = self.places(rows[:, USER]), min(rows.shape[1], self._rows.shape[1])
        self._rows[places, :width] = rows[:, :width]

    def _make_room(self, needed: int) -> None:
        if needed > len(self._rows):
            grown = np.zeros((max(needed, self.size + self.size // 8), self._rows.shape[1]), np.int64)
            grown[: self.size] = self.rows
            self._rows = grown
        if 4 * needed > 3 * len(self._index):
            self._index = np.zeros(1 << (4 * needed // 3).bit_length(), np.uint32)
            kernels.place_users(self._index, self._rows, 0, frozen(self.rows[:, USER]), np.empty(self.size, np.int64))
