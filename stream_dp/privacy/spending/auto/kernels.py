"""The compiled loops of automatic bounds. Entry i of `values` is a row of numbers that user owners[i] adds."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from stream_dp.compiled import kernel, mix, plain_kernel, prefetch
from stream_dp.privacy.bounding.parts import TOTAL_LIMIT

_GRAIN = 2.0**30
_AHEAD = 16


@kernel
def squared_lengths(owners: Any, values: Any, users: int) -> Any:
    """Each user's, rounded up. Squares are added as integers, so that the order of the entries leaves no trace."""
    largest, grains = np.zeros(users), np.zeros(users, np.int64)
    for i in range(len(owners)):
        for j in range(values.shape[1]):
            largest[owners[i]] = max(largest[owners[i]], abs(values[i, j]))
    for i in range(len(owners)):
        for j in range(values.shape[1] if largest[owners[i]] > 0 else 0):
            grains[owners[i]] += math.ceil((values[i, j] / largest[owners[i]]) ** 2 * _GRAIN)
    return grains / _GRAIN * largest**2


@plain_kernel
def add_scaled(owners: Any, keys: Any, columns: Any, values: Any, scales: Any, sums: Any, spent: Any) -> None:
    """Add each value times its user's scale, cut toward zero, to `sums`, and its square to the user's `spent`."""
    for i in range(len(owners)):
        for j in range(values.shape[1]):
            steps = np.int64(scales[owners[i]] * values[i, j])
            total = sums[keys[i], columns[i] + j] + steps
            sums[keys[i], columns[i] + j] = max(-TOTAL_LIMIT, min(TOTAL_LIMIT, total))
            spent[owners[i]] += steps * steps


@plain_kernel
def copy_rows(source: Any, places: Any, into: Any) -> None:
    """into[i] = source[places[i]], with the rows ahead already on their way from memory."""
    for i in range(len(places)):
        prefetch(source, places[min(i + _AHEAD, len(places) - 1)])
        for j in range(source.shape[1]):
            into[i, j] = source[places[i], j]


@plain_kernel
def write_rows(source: Any, places: Any, into: Any) -> None:
    """into[places[i]] = source[i], likewise."""
    for i in range(len(places)):
        prefetch(into, places[min(i + _AHEAD, len(places) - 1)])
        for j in range(source.shape[1]):
            into[places[i], j] = source[i, j]


@plain_kernel
def place_users(index: Any, rows: Any, size: int, users: Any, places: Any) -> int:
    """Find each user's row, or give them the next free one. Returns how many rows are in use.

    `index` is open-addressed, and holds one more than each row's number. Both it and `rows` have room for all.
    """
    mask = np.uint64(len(index) - 1)
    for i in range(len(users)):
        if i + 2 * _AHEAD < len(users):
            prefetch(index, np.int64(mix(np.uint64(users[i + 2 * _AHEAD])) & mask))
            prefetch(rows, np.int64(index[mix(np.uint64(users[i + _AHEAD])) & mask]) - 1)
        at = mix(np.uint64(users[i])) & mask
        while index[at] and rows[index[at] - 1, 0] != users[i]:
            at = (at + np.uint64(1)) & mask
        if not index[at]:
            rows[size, 0] = users[i]
            size += 1
            index[at] = size
        places[i] = index[at] - 1
    return size
