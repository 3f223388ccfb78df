"""A row for each user of the period: their hash, their spend, the step of their last events, and their activity."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stream_dp.compiled import frozen
from stream_dp.privacy.bounding.cell_table import Integers
from stream_dp.privacy.bounding.growing import Growing
from stream_dp.privacy.spending.auto import kernels

USER, SPENT, _PACKED = range(3)
_PLACED_AT_ONCE = 2**14


@dataclass(frozen=True, repr=False)
class UserRows:
    """Rows of 64-bit words, as the journal stores them. The step, and each block's activity, take half a word."""

    words: Integers

    @property
    def spent(self) -> Integers:
        return self.words[:, SPENT]

    @property
    def last_step(self) -> NDArray[np.int32]:
        return self.words.view(np.int32)[:, 2 * _PACKED]

    def activity(self, block: int) -> NDArray[np.float32]:
        return self.words.view(np.float32)[:, 2 * _PACKED + 1 + block]


class UserTable:
    def __init__(self, blocks: int) -> None:
        self._memory = Growing(np.zeros((0, _PACKED + (blocks + 2) // 2), np.int64))
        self._index = np.zeros(2, np.uint32)
        self.size = 0

    @property
    def _words(self) -> Integers:
        return self._memory.array

    @property
    def rows(self) -> UserRows:
        """A view, which is out of date after the next `places`."""
        return UserRows(self._words[: self.size])

    @property
    def held_bytes(self) -> int:
        return self._memory.held_bytes(self.size) + self._index.nbytes

    def places(self, users: Integers) -> Integers:
        """Where each user's row is. A new user gets one of zeros."""
        places = np.empty(len(users), np.int64)
        for first in range(0, len(users), _PLACED_AT_ONCE):
            some = slice(first, first + _PLACED_AT_ONCE)
            self._make_room(self.size + len(users[some]))
            self.size = kernels.place_users(self._index, self._words, self.size, frozen(users[some]), places[some])
        return places

    def read(self, places: Integers) -> UserRows:
        """A copy."""
        words = np.empty((len(places), self._words.shape[1]), np.int64)
        kernels.copy_rows(self._words, places, words)
        return UserRows(words)

    def write(self, places: Integers, rows: UserRows) -> None:
        """Rows from before an amendment may have other blocks. Their spend holds all the same."""
        kernels.write_rows(frozen(rows.words[:, : self._words.shape[1]]), places, self._words)

    def _make_room(self, needed: int) -> None:
        self._memory.make_room(self.size, needed)
        if 4 * needed > 3 * len(self._index):
            self._index = np.zeros(1 << (4 * needed // 3).bit_length(), np.uint32)
            users = frozen(self._words[: self.size, USER])
            kernels.place_users(self._index, self._words, 0, users, np.empty(self.size, np.int64))
