"""The loops of `step_cells`. A column of integers is cut into eight planes of bytes, lowest first.

The sign moves to the lowest bit, so that small numbers of either sign have high bytes of zero. Packed bytes start with
a flag for each plane of each column, and go on with the flagged planes: those that are not all zeros.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from stream_dp.compiled import inline, plain_kernel


@inline
def _folded(number: Any) -> Any:
    return (number << 1) ^ (number >> 63)


@plain_kernel
def to_planes(columns: Any, data: Any) -> int:
    """`data` has room for every plane. Returns how much of it is used."""
    at = 8 * len(columns)
    for number in range(len(columns)):
        column, bits = columns[number], 0
        for i in range(len(column)):
            bits |= _folded(column[i])
        for plane in range(8):
            data[8 * number + plane] = bits >> 8 * plane & 255 != 0
            if data[8 * number + plane]:
                into = data[at : at + len(column)]
                for i in range(len(column)):
                    into[i] = _folded(column[i]) >> 8 * plane & 255
                at += len(column)
    return at


@plain_kernel
def from_planes(data: Any, columns: Any) -> None:
    """`columns` starts as zeros. The first is given as differences, which are summed up."""
    at = 8 * len(columns)
    for number in range(len(columns)):
        column = columns[number]
        for plane in range(8):
            if data[8 * number + plane]:
                own = data[at : at + len(column)]
                for i in range(len(column)):
                    column[i] |= np.int64(own[i]) << 8 * plane
                at += len(column)
        for i in range(len(column)):
            column[i] = np.int64(np.uint64(column[i]) >> np.uint64(1)) ^ -(column[i] & 1)
    total = 0
    for i in range(columns.shape[1]):
        total += columns[0, i]
        columns[0, i] = total


@plain_kernel
def merge_into(pairs: Any, amounts: Any, largest: bool, totals: Any) -> None:
    """Merge amounts[:, i] into totals[:, pairs[i]]. The first row counts events, and so always adds up."""
    for row in range(len(totals)):
        for i in range(len(pairs)):
            held, amount = totals[row, np.uint64(pairs[i])], amounts[row, i]
            totals[row, np.uint64(pairs[i])] = max(held, amount) if largest and row > 0 else held + amount


@plain_kernel
def present_cells(pairs: Any, totals: Any, cells: Any) -> None:
    """A cell for each pair that has events: the pair's user and slot, then its totals."""
    pair = 0
    for row in range(len(cells)):
        while not totals[0, pair]:
            pair += 1
        cells[row, 0], cells[row, 1] = pairs[pair, 0], pairs[pair, 1]
        for i in range(len(totals)):
            cells[row, 2 + i] = totals[i, pair]
        pair += 1
