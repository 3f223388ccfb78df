"""Rows of integers, found by the user in their first column. It is packed tightly, as it holds everyone ever seen."""

from __future__ import annotations

from typing import Any

import numpy as np

from stream_dp.compiled import frozen, inline, mix, plain_kernel, prefetch
from stream_dp.privacy.bounding.cell_table import Integers

ABSENT = -1
# The index is between these fractions full, and so takes at most 6.4 bytes a user. The rows grow by this fraction.
_EMPTIEST, _FULLEST, _GROWTH = 0.625, 0.8, 1 / 32
_AHEAD = 16


class EntryTable:
    def __init__(self, width: int) -> None:
        self._rows, self.size = np.zeros((0, width), np.int64), 0
        self._index = np.zeros(1, np.uint32)

    @property
    def held_bytes(self) -> int:
        return self._rows.nbytes + self._index.nbytes

    def find(self, users: Integers) -> Integers:
        """Each user's place, or `ABSENT`."""
        places = np.empty(len(users), np.int64)
        _find(self._index, self._rows, frozen(users), places)
        return places

    def read(self, places: Integers) -> Integers:
        """A copy. The row of an absent user is all zeros."""
        rows = np.zeros((len(places), self._rows.shape[1]), np.int64)
        _read(self._rows, frozen(places), rows)
        return rows

    def write(self, places: Integers, rows: Integers) -> Integers:
        """Absent users, of whom none may come twice, are added. Returns every row's place."""
        is_new, before = places == ABSENT, self.size
        self.size += int(np.count_nonzero(is_new))
        if self.size > len(self._rows):
            self._resize(self.size + int(self.size * _GROWTH))
        places = np.where(is_new, before + np.cumsum(is_new) - 1, places)
        self._rows[places] = rows
        if self.size >= _FULLEST * len(self._index):
            self._index_anew()
        else:
            _insert(self._index, self._rows, before, self.size)
        return places

    def overwrite(self, first: int, rows: Integers) -> None:
        """For closing gaps in place. Nobody can be found until `cut_to` is called."""
        self._rows[first : first + len(rows)] = rows

    def cut_to(self, size: int) -> None:
        self.size = size
        self._resize(size)
        self._index_anew()

    def _resize(self, rows: int) -> None:
        """No view of the rows is ever handed out, so they can be reallocated, which copies no large table."""
        self._rows = np.require(self._rows, requirements=["OWNDATA"])
        self._rows.resize((rows, self._rows.shape[1]), refcheck=False)

    def _index_anew(self) -> None:
        self._index = np.zeros(int(self.size / _EMPTIEST) + 1, np.uint32)
        _insert(self._index, self._rows, 0, self.size)


@inline
def _home(user: Any, index: Any) -> Any:
    return np.int64((mix(np.uint64(user)) >> np.uint64(32)) * np.uint64(len(index)) >> np.uint64(32))


@plain_kernel
def _find(index: Any, rows: Any, users: Any, places: Any) -> None:
    """`index` is open-addressed, never full, and holds one more than each row's place."""
    for i in range(len(users)):
        if i + 2 * _AHEAD < len(users):
            prefetch(index, _home(users[i + 2 * _AHEAD], index))
            near = _home(users[i + _AHEAD], index)
            for at in range(near, min(near + 3, len(index))):
                prefetch(rows, np.int64(index[at]) - 1)
        at = _home(users[i], index)
        while index[at] and rows[np.int64(index[at]) - 1, 0] != users[i]:
            at = at + 1 if at + 1 < len(index) else 0
        places[i] = np.int64(index[at]) - 1


@plain_kernel
def _insert(index: Any, rows: Any, first: int, stop: int) -> None:
    for place in range(first, stop):
        prefetch(index, _home(rows[min(place + _AHEAD, stop - 1), 0], index))
        at = _home(rows[place, 0], index)
        while index[at]:
            at = at + 1 if at + 1 < len(index) else 0
        index[at] = place + 1


@plain_kernel
def _read(rows: Any, places: Any, into: Any) -> None:
    for i in range(len(places)):
        prefetch(rows, places[min(i + _AHEAD, len(places) - 1)])
        for column in range(rows.shape[1] if places[i] != ABSENT else 0):
            into[i, column] = rows[places[i], column]
