"""Adds events to cells. A cell is one row of integers: user, slot, events, then its summed measures.

`table` is open-addressed and at most half full. An entry's low bits hold one more than a cell's row. The bits that no
row needs hold some of the cell's hash, so a search seldom has to fetch any cell but the one that it wants.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from stream_dp.compiled import inline, mix, plain_kernel, prefetch

USER, SLOT, EVENTS, MEASURES = range(4)
_AHEAD = 16


@inline
def home_and_tag(user: Any, slot: Any, mask: Any) -> Any:
    """Where the search for a cell starts, and the high bits of the cell's entry."""
    hashed = mix(np.uint64(user) + np.uint64(slot) * np.uint64(0x9E3779B97F4A7C15))
    return hashed & mask, (hashed >> np.uint64(32)) & ~mask


@inline
def likely_row(table: Any, user: Any, slot: Any) -> Any:
    """A guess from the first two places of the search, for `prefetch`."""
    mask = np.uint64(len(table) - 1)
    at, tag = home_and_tag(user, slot, mask)
    likely = min(table[at] ^ tag, table[(at + np.uint64(1)) & mask] ^ tag)
    return np.int64(likely) - 1 if likely <= mask else 0


@inline
def _seek(table: Any, cells: Any, users: Any, slots: Any, event: int) -> Any:
    """(row, place in the table, tag) of an event's cell. The row is -1 if there is none yet."""
    mask = np.uint64(len(table) - 1)
    if event + 2 * _AHEAD < len(users):
        far, near = np.uint64(event + 2 * _AHEAD), np.uint64(event + _AHEAD)
        prefetch(table, np.int64(home_and_tag(users[far], slots[far], mask)[0]))
        prefetch(cells, likely_row(table, users[near], slots[near]))
    user, slot = users[event], slots[event]
    at, tag = home_and_tag(user, slot, mask)
    while table[at]:
        row = (table[at] ^ tag) - np.uint64(1)
        if row < mask and cells[row, USER] == user and cells[row, SLOT] == slot:
            return np.int64(row), at, tag
        at = (at + np.uint64(1)) & mask
    return np.int64(-1), at, tag


@plain_kernel
def find_cells(table: Any, cells: Any, users: Any, slots: Any, found: Any) -> None:
    for event in range(len(users)):
        row, _, _ = _seek(table, cells, users, slots, event)
        for i in range(found.shape[1] if row >= 0 else 0):
            found[event, i] = cells[row, EVENTS + i]


@plain_kernel
def find_rows(table: Any, cells: Any, users: Any, slots: Any, rows: Any) -> None:
    for event in range(len(users)):
        rows[event], _, _ = _seek(table, cells, users, slots, event)


@plain_kernel
def add_events(table: Any, cells: Any, size: int, users: Any, slots: Any, measures: Any, first: int) -> Any:
    """Add the events from `first` on, until a new cell would not fit. Returns (size, next event)."""
    room = min(len(cells), len(table) // 2)
    for event in range(first, len(users)):
        row, at, tag = _seek(table, cells, users, slots, event)
        if row < 0:
            if size == room:
                return size, event
            row = np.int64(size)
            size += 1
            table[at] = tag | np.uint64(size)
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
        row, at, tag = _seek(table, cells, users, slots, other)
        if row < 0:
            size += 1
            table[at] = tag | np.uint64(size)
            cells[size - 1, USER], cells[size - 1, SLOT] = users[other], slots[other]
            for i in range(amounts.shape[1]):
                cells[size - 1, EVENTS + i] = amounts[other, i]
        else:
            for i in range(amounts.shape[1]):
                held, amount = cells[row, EVENTS + i], amounts[other, i]
                cells[row, EVENTS + i] = max(held, amount) if largest and i > 0 else held + amount
    return size


@plain_kernel
def index_cells(table: Any, cells: Any, size: int) -> None:
    """Fill an empty table with the first `size` cells."""
    mask = np.uint64(len(table) - 1)
    for row in range(size):
        ahead = min(row + _AHEAD, size - 1)
        prefetch(table, np.int64(home_and_tag(cells[ahead, USER], cells[ahead, SLOT], mask)[0]))
        at, tag = home_and_tag(cells[row, USER], cells[row, SLOT], mask)
        while table[at]:
            at = (at + np.uint64(1)) & mask
        table[at] = tag | np.uint64(row + 1)


@plain_kernel
def coarsen(
    cells: Any, owners: Any, order: Any, slots: Any, largest: bool, latest: Any, merged: Any, merged_owners: Any
) -> int:
    """Move each cell to slots[its slot], and merge a user's cells that meet there. Returns how many are left.

    `order` has each user's cells together. `latest` starts as zeros, and has for each new slot one more than the last
    row of `merged` with that slot. Whether a cell is new cannot be predicted, so no branch depends on that.
    """
    size, first, previous = 0, 0, -1
    for i in range(len(order)):
        prefetch(cells, order[min(i + _AHEAD, len(order) - 1)])
        row = np.uint64(order[i])
        user, slot = owners[row], np.uint64(slots[np.uint64(cells[row, SLOT])])
        first, previous = first + (size - first) * (user != previous), user
        last = latest[slot] - 1
        is_old = last >= first
        into = np.uint64(size + (last - size) * is_old)
        size += 1 - is_old
        latest[slot], merged_owners[into] = into + np.uint64(1), user
        merged[into, USER], merged[into, SLOT] = cells[row, USER], slot
        merged[into, EVENTS] = merged[into, EVENTS] * is_old + cells[row, EVENTS]
        for j in range(MEASURES, cells.shape[1]):
            held, amount = merged[into, j], cells[row, j]
            merged[into, j] = (max(held, amount) if is_old else amount) if largest else held * is_old + amount
    return size
