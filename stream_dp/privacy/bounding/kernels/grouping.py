"""Brings together the rows that share a label or a user."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_dp.compiled import frozen, inline, plain_kernel, prefetch

Starts = NDArray[np.int64]
Labels = NDArray[np.uint32]

_AHEAD = 16


def group(labels: NDArray[np.integer[Any]], count: int, *columns: NDArray[Any]) -> tuple[list[NDArray[Any]], Starts]:
    """The columns sorted by label, stably: the rows labelled g come from starts[g] up to starts[g + 1]."""
    places, starts = np.empty(len(labels), np.uint32), np.zeros(count + 2, np.int64)
    _counting_sort(frozen(labels.astype(np.uint32, copy=False)), places, starts)
    moved = [np.empty(column.shape, column.dtype) for column in columns]
    for column, into in zip(columns, moved, strict=True):
        if column.size == len(labels):
            # Scattering reads each cache line once. Gathering would read it once for each label in it.
            bits = f"u{column.itemsize}"
            _scatter(places, frozen(column).reshape(-1).view(bits), into.reshape(-1).view(bits))
        elif column.size:
            bits = "u8" if column.itemsize == 8 else "u1"
            _scatter_rows(places, frozen(column).view(bits), into.view(bits))
    return moved, starts[:-1]


def remainders(hashes: NDArray[np.uint64], divisor: int) -> Labels:
    """Dividing is slow, and a power of two needs none."""
    if divisor.bit_count() == 1:
        return hashes.astype(np.uint32) & np.uint32(divisor - 1)
    return (hashes % np.uint64(divisor)).astype(np.uint32)


@dataclass(frozen=True, repr=False)
class Owners:
    """Row i belongs to users[numbers[i]]. Users are numbered in the order in which they first come."""

    users: NDArray[np.int64]
    numbers: Labels

    @classmethod
    def of(cls, rows: NDArray[np.int64]) -> Owners:
        """A row's user is in column 0."""
        users, numbers = np.empty(len(rows), np.int64), np.empty(len(rows), np.uint32)
        bits = (2 * len(rows) + 1).bit_length()
        count = _number_users(frozen(rows), np.zeros(1 << bits, np.uint32), np.uint64(64 - bits), users, numbers)
        return cls(users[:count], frozen(numbers))

    @cached_property
    def grouped(self) -> tuple[NDArray[np.int64], Starts]:
        """(order, starts): user u has the rows order[starts[u]:starts[u + 1]]."""
        [order], starts = group(self.numbers, len(self.users), np.arange(len(self.numbers)))
        return order, starts


@plain_kernel
def _counting_sort(labels: Any, places: Any, starts: Any) -> None:
    for row in range(len(labels)):
        starts[np.uint64(labels[row] + 2)] += 1
    for i in range(2, len(starts)):
        starts[i] += starts[i - 1]
    for row in range(len(labels)):
        at = np.uint64(labels[row] + 1)
        places[row] = starts[at]
        starts[at] += 1


@plain_kernel
def _scatter(places: Any, column: Any, into: Any) -> None:
    for row in range(len(places)):
        prefetch(into, np.int64(places[row]) + _AHEAD)
        into[places[row]] = column[row]


@plain_kernel
def _scatter_rows(places: Any, rows: Any, into: Any) -> None:
    for row in range(len(places)):
        for j in range(rows.shape[1]):
            into[places[row], j] = rows[row, j]


@inline
def _home(user: Any, shift: Any) -> Any:
    """A user is a keyed hash already, whose low bits may all be those of one partition."""
    return (np.uint64(user) * np.uint64(0x9E3779B97F4A7C15)) >> shift


@plain_kernel
def _number_users(rows: Any, table: Any, shift: Any, users: Any, numbers: Any) -> int:
    """`table` is open-addressed, and holds one more than each user's number. Returns how many users there are."""
    mask, count = np.uint64(len(table) - 1), 0
    for row in range(len(rows)):
        prefetch(rows, row + 6 * _AHEAD)
        if row + 2 * _AHEAD < len(rows):
            prefetch(table, np.int64(_home(rows[np.uint64(row + 2 * _AHEAD), 0], shift)))
            prefetch(users, np.int64(table[_home(rows[np.uint64(row + _AHEAD), 0], shift)]) - 1)
        user = rows[row, 0]
        at = _home(user, shift)
        while table[at] and users[np.uint64(table[at] - 1)] != user:
            at = (at + np.uint64(1)) & mask
        if not table[at]:
            users[count] = user
            count += 1
            table[at] = count
        numbers[row] = table[at] - 1
    return count
