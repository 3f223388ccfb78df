"""Adds events to cells. A cell is one row of integers: user, slot, events, then its summed measures.

`table` is open-addressed, at most half full, and holds one more than each cell's row.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from stream_dp.compiled import inline, kernel, mix, plain_kernel, prefetch

USER, SLOT, EVENTS, MEASURES = range(4)
_AHEAD = 16


@inline
def _home(user: Any, slot: Any, mask: Any) -> Any:
    return mix(np.uint64(user) + np.uint64(slot) * np.uint64(0x9E3779B97F4A7C15)) & mask


@inline
def _seek(table: Any, cells: Any, users: Any, slots: Any, event: int) -> Any:
    """(row, place in the table) of an event's cell. The row is -1 if there is none yet."""
    mask = np.uint64(len(table) - 1)
    if event + 2 * _AHEAD < len(users):
        far, near = event + 2 * _AHEAD, event + _AHEAD
        prefetch(table, np.int64(_home(users[far], slots[far], mask)))
        prefetch(cells, np.int64(table[_home(users[near], slots[near], mask)]) - 1)
    user, slot = users[event], slots[event]
    at = _home(user, slot, mask)
    row = np.int64(table[at]) - 1
    while row >= 0 and (cells[row, USER] != user or cells[row, SLOT] != slot):
        at = (at + np.uint64(1)) & mask
        row = np.int64(table[at]) - 1
    return row, at


@plain_kernel
def find_cells(table: Any, cells: Any, users: Any, slots: Any, found: Any) -> None:
    for event in range(len(users)):
        row, _ = _seek(table, cells, users, slots, event)
        for i in range(found.shape[1] if row >= 0 else 0):
            found[event, i] = cells[row, EVENTS + i]


@plain_kernel
def find_rows(table: Any, cells: Any, users: Any, slots: Any, rows: Any) -> None:
    for event in range(len(users)):
        rows[event], _ = _seek(table, cells, users, slots, event)


@plain_kernel
def add_events(table: Any, cells: Any, size: int, users: Any, slots: Any, measures: Any, first: int) -> Any:
    """Add the events from `first` on, until a new cell would not fit. Returns (size, next event)."""
    room = min(len(cells), len(table) // 2)
    for event in range(first, len(users)):
        row, at = _seek(table, cells, users, slots, event)
        if row < 0:
            if size == room:
                return size, event
            row = np.int64(size)
            size += 1
            table[at] = size
            cells[row, USER], cells[row, SLOT], cells[row, EVENTS] = users[event], slots[event], 1
            for i in range(measures.shape[1]):
                cells[row, MEASURES + i] = measures[event, i]
        else:
            cells[row, EVENTS] += 1
            for i in range(measures.shape[1]):
                cells[row, MEASURES + i] += measures[event, i]
    return size, len(users)


@plain_kernel
def merge_cells(table: Any, cells: Any, size: int, users: Any, slots: Any, amounts: Any, largest: bool) -> int:
    """Add whole cells, for which there is room. `amounts` has their events and measures. Returns the size."""
    for other in range(len(users)):
        row, at = _seek(table, cells, users, slots, other)
        if row < 0:
            size += 1
            table[at] = size
            cells[size - 1, USER], cells[size - 1, SLOT] = users[other], slots[other]
            for i in range(amounts.shape[1]):
                cells[size - 1, EVENTS + i] = amounts[other, i]
        else:
            for i in range(amounts.shape[1]):
                held, amount = cells[row, EVENTS + i], amounts[other, i]
                cells[row, EVENTS + i] = max(held, amount) if largest and i > 0 else held + amount
    return size


@kernel
def index_cells(table: Any, cells: Any, size: int) -> None:
    """Fill an empty table with the first `size` cells."""
    mask = np.uint64(len(table) - 1)
    for row in range(size):
        if row + _AHEAD < size:
            prefetch(table, np.int64(_home(cells[row + _AHEAD, USER], cells[row + _AHEAD, SLOT], mask)))
        at = _home(cells[row, USER], cells[row, SLOT], mask)
        while table[at]:
            at = (at + np.uint64(1)) & mask
        table[at] = row + 1
