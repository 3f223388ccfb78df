"""Brings together the rows that share a label or a user."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_dp.aggregate.kernels.compiled import frozen, kernel, mix, prefetch

Groups = tuple[NDArray[np.int64], NDArray[np.int64]]


def group(labels: NDArray[np.int64], count: int) -> Groups:
    """(order, starts): the rows labelled g are order[starts[g]:starts[g + 1]], in their first order."""
    order, starts = np.empty(len(labels), np.int64), np.zeros(count + 2, np.int64)
    _counting_sort(frozen(labels), order, starts)
    return order, starts[:-1]


def group_users(cells: NDArray[np.int64]) -> Groups:
    """The same for the user in column 0 of each cell."""
    labels = np.empty(len(cells), np.int64)
    table = np.zeros(1 << (2 * len(cells)).bit_length(), np.uint32)
    return group(labels, _label_users(frozen(cells), table, labels))


@kernel
def _counting_sort(labels: Any, order: Any, starts: Any) -> None:
    for label in labels:
        starts[label + 2] += 1
    for i in range(2, len(starts)):
        starts[i] += starts[i - 1]
    for row in range(len(labels)):
        at = labels[row] + 1
        order[starts[at]] = row
        starts[at] += 1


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
