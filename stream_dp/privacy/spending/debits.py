"""What each user has used up in a period, as rows of (user, slot, amount)."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from stream_dp.privacy.bounding.cell_table import CellTable, Integers
from stream_dp.privacy.bounding.kernels.cells import MEASURES, SLOT, USER
from stream_dp.privacy.bounding.window_state import Bounder, Tally, bound_by_window
from stream_dp.privacy.spending import spending_for
from stream_dp.spec.metric import Metric


class Debits(ABC):
    def __init__(self) -> None:
        self._table = CellTable(1)
        self._recent: list[Integers] = []

    @property
    def size(self) -> int:
        return self._table.size

    @abstractmethod
    def bound(self, tallies: Sequence[Tally]) -> None:
        """Add each user to every level's sums as far as they still fit, and debit them for it."""

    def apply(self, rows: Integers) -> None:
        """No (user, slot) is in `rows` twice."""
        self._table.add(rows[:, 0], rows[:, 1], rows[:, 2:])

    def _debit(self, users: Integers, slots: Integers, amounts: Integers) -> None:
        self._recent.append(np.column_stack([users, slots, amounts])[amounts > 0])
        self.apply(self._recent[-1])

    def take_record(self, snapshot: bool) -> Integers:
        """The debits since this was last called, or all of them."""
        recent, self._recent = self._recent, []
        if snapshot:
            return self._table.rows[:, [USER, SLOT, MEASURES]]
        return np.concatenate([np.empty((0, 3), np.int64), *recent])


def bounder_for(metric: Metric) -> Bounder:
    """Bounds the windows of one period in order, for a caller that needs no record of the debits."""
    debits = spending_for(metric).new_debits()
    return bound_by_window if debits is None else debits.bound
