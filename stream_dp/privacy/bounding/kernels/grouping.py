"""Brings together the rows that share a label or a user."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_dp.compiled import frozen, kernel, mix, prefetch

Starts = NDArray[np.int64]


def group(labels: NDArray[np.int64], count: int, *columns: NDArray[Any]) -> tuple[list[NDArray[Any]], Starts]:
    """The columns sorted by label, stably: the rows labelled g come from starts[g] up to starts[g + 1]."""
    places, starts = np.empty(len(labels), np.int64), np.zeros(count + 2, np.int64)
    _counting_sort(frozen(labels), places, starts)
    moved = [np.empty(column.shape, column.dtype) for column in columns]
    for column, into in zip(columns, moved, strict=True):
        if column.size == len(labels):
            # Scattering reads each cache line once. Gathering would read it once for each label in it.
            bits = f"u{column.itemsize}"
            _scatter(frozen(places), frozen(column).reshape(-1).view(bits), into.reshape(-1).view(bits))
        elif column.size:
            into[places] = column
    return moved, starts[:-1]


def group_users(cells: NDArray[np.int64]) -> tuple[NDArray[np.int64], Starts]:
    """(order, starts): the cells of user u, who is in column 0, are order[starts[u]:starts[u + 1]]."""
    labels = np.empty(len(cells), np.int64)
    table = np.zeros(1 << (2 * len(cells)).bit_length(), np.uint32)
    [order], starts = group(labels, _label_users(frozen(cells), table, labels), np.arange(len(cells)))
    return order, starts


@kernel
def _counting_sort(labels: Any, places: Any, starts: Any) -> None:
    for label in labels:
        starts[label + 2] += 1
    for i in range(2, len(starts)):
        starts[i] += starts[i - 1]
    for row in range(len(labels)):
        at = labels[row] + 1
        places[row] = starts[at]
        starts[at] += 1


@kernel
def _scatter(places: Any, column: Any, into: Any) -> None:
    for row in range(len(places)):
        into[np.uint64(places[row])] = column[row]


@kernel
def _label_users(cells: Any, table: Any, labels: Any) -> int:
    """`table` is open-addressed, and holds one more than each user's label."""
    mask = np.uint64(len(table) - 1)
    users = np.empty(len(cells), np.int64)
    count = 0
    for row in range(len(cells)):
        if row + 16 < len(cells):
            prefetch(table, np.int64(mix(np.uint64(cells[row + 16, 0])) & mask))
        user = cells[row, 0]
        at = mix(np.uint64(user)) & mask
        while table[at] and users[table[at] - 1] != user:
            at = (at + np.uint64(1)) & mask
        if not table[at]:
            users[count] = user
            count += 1
            table[at] = count
        labels[row] = table[at] - 1
    return count
