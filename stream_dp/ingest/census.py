"""How many users an input has in a range of time, and how many of them have rows that cannot be read."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from stream_dp.ingest import arrays
from stream_dp.ingest.columns import Columns
from stream_dp.ingest.keys import Coded
from stream_dp.ingest.timing import Admission

Hashes = NDArray[np.uint64]

_KEPT = 2**16


class Distinct:
    """Counts distinct hashes by keeping the smallest. It is exact up to 65,535, and within about 1% beyond."""

    def __init__(self) -> None:
        self.smallest: Hashes = np.empty(0, np.uint64)

    def add(self, hashes: Hashes) -> None:
        if len(self.smallest) == _KEPT:
            hashes = hashes[hashes < self.smallest[-1]]
        if len(hashes):
            both = np.sort(np.concatenate([self.smallest, hashes]))
            self.smallest = both[np.concatenate([[True], both[1:] != both[:-1]])][:_KEPT]

    @property
    def count(self) -> int:
        if len(self.smallest) < _KEPT:
            return len(self.smallest)
        return (_KEPT - 1) * 2**64 // int(self.smallest[-1])


class Census:
    """A row whose user cannot be read counts as one more user. A row whose time cannot be read counts as in range."""

    def __init__(self) -> None:
        self.everyone, self._unreadable, self._nameless = Distinct(), Distinct(), 0

    @property
    def users(self) -> int:
        return self.everyone.count + self._nameless

    @property
    def users_with_unreadable_rows(self) -> int:
        return self._unreadable.count + self._nameless

    def add_rejected(self, columns: Columns, secret: bytes, admission: Admission) -> None:
        self._nameless += columns.rejected
        if columns.rejected_rows is None:
            return
        user, time = columns.rejected_rows
        in_range = np.ones(len(user), np.bool_)
        if time is not None:
            instants = arrays.to_numpy(time, np.int64)
            in_range = ~arrays.valid(time) | ((instants >= admission.start) & (instants < admission.end))
        coded, is_named = Coded.of(secret, user), arrays.valid(user)
        hashes = coded.by_row(coded.texts.hashes)[in_range & is_named]
        self._nameless -= int(np.count_nonzero(is_named | ~in_range))
        self._unreadable.add(hashes)
        self.everyone.add(hashes)

    def add(self, other: Census) -> None:
        self.everyone.add(other.everyone.smallest)
        self._unreadable.add(other._unreadable.smallest)
        self._nameless += other._nameless
