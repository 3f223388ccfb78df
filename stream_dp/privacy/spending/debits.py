"""What each user has used up in a period, as rows of (user, slot, amount)."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from stream_dp.privacy.bounding.cell_table import CellTable, Integers
from stream_dp.privacy.bounding.kernels.cells import MEASURES, SLOT, USER
from stream_dp.privacy.bounding.window_state import Tally
from stream_dp.privacy.noise.noisy import Record


class Debits(ABC):
    def __init__(self) -> None:
        self._table, self._recent = CellTable(1), CellTable(1)

    @property
    def snapshot_bytes(self) -> int:
        return 3 * 8 * self._table.size

    @property
    def held_bytes(self) -> int:
        return self._table.held_bytes + self._recent.held_bytes

    @abstractmethod
    def bound(self, tallies: Sequence[Tally]) -> None:
        """Add each user to every level's sums as far as they still fit, and debit them for it."""

    def apply(self, record: Record) -> None:
        """No (user, slot) is in a record twice."""
        rows = record["rows"]
        self._table.add(rows[:, 0], rows[:, 1], rows[:, 2:])

    def _debit(self, users: Integers, slots: Integers, amounts: Integers) -> None:
        rows = np.column_stack([users, slots, amounts])[amounts > 0]
        self._recent.add(rows[:, 0], rows[:, 1], rows[:, 2:])
        self.apply({"rows": rows})

    def take_records(self, snapshot: bool) -> list[Record]:
        recent, self._recent = self._recent, CellTable(1)
        return [{"rows": (self._table if snapshot else recent).rows[:, [USER, SLOT, MEASURES]]}]
