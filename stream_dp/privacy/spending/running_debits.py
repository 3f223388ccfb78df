"""`cumulative`: over the period, the events admitted for each of a user's keys have L2 length at most R.

A window's events are admitted as far as they fit, and none is ever taken back. The bound is on counts even
where only a sum is published: values of opposite sign cancel in a total, but not in Cx.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from stream_dp.privacy.bounding.cell_table import CellTable, Integers
from stream_dp.privacy.bounding.kernels.bounding import LONGEST
from stream_dp.privacy.bounding.kernels.cells import EVENTS, MEASURES, SLOT
from stream_dp.privacy.bounding.parts import STEP
from stream_dp.privacy.bounding.window_state import Tally
from stream_dp.privacy.noise.noisy import Record
from stream_dp.privacy.spending.debits import Debits

_SHRINK = 1 - 2.0**-30


class RunningDebits(Debits):
    """A slot is a listed key's position, or a discovered key's hash. An amount is admitted events, in steps.

    Each level is bounded on its own. Where there are several, a slot's lowest bits name its level.
    """

    def __init__(self, levels: int = 1) -> None:
        super().__init__()
        self._level_bits = (levels - 1).bit_length()
        # For each user and level: how many keys they have, and their squared length in steps, rounded up.
        self._users = CellTable(2)

    @property
    def held_bytes(self) -> int:
        return super().held_bytes + self._users.held_bytes

    def apply(self, record: Record) -> None:
        rows = record["rows"]
        before = self._table.find(rows[:, 0], rows[:, 1])[:, 1]
        growth = _squared(before + rows[:, 2]) - _squared(before)
        self._users.add(rows[:, 0], rows[:, 1] & (2**self._level_bits - 1), np.column_stack([before == 0, growth]))
        super().apply(record)

    def bound(self, tallies: Sequence[Tally]) -> None:
        for level, tally in enumerate(tallies):
            self._bound_level(level, tally)

    def _bound_level(self, level: int, tally: Tally) -> None:
        window, sums, touched = tally.window, tally.sums, tally.touched
        bounds, users, kept = window.layout.bounds, window.users, window.within_cap()
        order, starts = window.owners.grouped
        owner = np.repeat(np.arange(len(users)), np.diff(starts))[kept[order]]
        cells = window.cells[order[kept[order]]]
        keys = cells[:, SLOT]
        slots = (window.key_hashes[keys].view(np.int64) if bounds.cap else keys) << self._level_bits | level
        _, held, length = self._users.find(users, np.full(len(users), level)).T
        before = self._table.find(users[owner], slots)[:, 1]

        counted = cells[:, EVENTS] < LONGEST
        if bounds.cap:
            counted &= _first_come(owner, slots, before == 0, bounds.cap - held)
        events = np.where(counted, cells[:, EVENTS], 0).astype(np.float64)

        # With a what was admitted and c what is new, the weight is the largest w ≤ 1 with ‖a + w·c‖ ≤ R.
        new = np.bincount(owner, events**2, len(users))
        overlap = np.bincount(owner, events * before, len(users)) / STEP
        room = np.maximum(bounds.limit * STEP - length, 0) / STEP
        below = overlap + np.sqrt(overlap**2 + new * room)
        root = np.divide(room, below, out=np.zeros(len(users)), where=below > 0)
        weight = np.where(2 * overlap + new <= room, 1.0, _SHRINK * np.minimum(root, 1))[owner] * counted

        # A sum is at most its count in steps, and cutting both toward zero keeps it so.
        amounts = (weight * (events * STEP)).astype(np.int64)
        if bounds.counts >= 0:
            np.add.at(sums[:, bounds.counts], keys, amounts)
        if bounds.sums >= 0:
            np.add.at(sums[:, bounds.sums], keys, (weight * cells[:, MEASURES]).astype(np.int64))
        touched[keys[amounts > 0]] = True
        tally.kept = float(amounts.sum(dtype=np.float64)) / STEP
        self._debit(users[owner], slots, amounts)


def _squared(amounts: Integers) -> Integers:
    """In steps, rounded up. It is taken of a key's whole amount, so a user's length is the same however their
    debits were grouped: when the journal is compacted depends on other users.
    """
    return np.ceil(amounts / STEP * amounts).astype(np.int64)


def _first_come(owner: Integers, slots: Integers, new: NDArray[np.bool_], free: Integers) -> NDArray[np.bool_]:
    """Which cells stay within their user's cap. Keys that come in one window are taken in the order of a hash."""
    crowded = np.flatnonzero(new & (np.bincount(owner, new, len(free)) > free)[owner])
    crowded = crowded[np.lexsort((slots[crowded], owner[crowded]))]
    place = np.arange(len(crowded)) - np.searchsorted(owner[crowded], owner[crowded])
    within = np.ones(len(owner), np.bool_)
    within[crowded[place >= free[owner[crowded]]]] = False
    return within
