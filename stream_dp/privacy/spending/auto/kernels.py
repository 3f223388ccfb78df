"""The compiled loops of automatic bounds. Cell i belongs to the user numbered owners[i]."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from stream_dp.compiled import inline, plain_kernel, prefetch
from stream_dp.privacy.bounding.kernels.cells import EVENTS, MEASURES, SLOT, home_and_tag, likely_row
from stream_dp.privacy.bounding.kernels.halves import joined_halves
from stream_dp.privacy.bounding.parts import STEP, TOTAL_LIMIT

_GRAIN = 2.0**30
_AHEAD, _STREAM_AHEAD = 16, 64
# What a cell adds to a part: its events, its sum or its sum of squares about a centre, 1, or its vector.
COUNT, SUM, SQUARES, ONE, VECTOR = range(5)


class Centre(NamedTuple):
    """In the unit of the cells' sums."""

    shift: float
    squared: float


class Formula(NamedTuple):
    """Which `kind` of value a cell adds. It goes to the columns from `column` on, or to that of the cell's bucket."""

    kind: int
    column: int
    buckets: int
    centre: Centre


@inline
def _value(cells: Any, row: int, kind: int, centre: Centre) -> Any:
    """Of any kind but `VECTOR`."""
    if kind == ONE:
        return 1.0
    events = np.float64(cells[row, EVENTS])
    if kind == COUNT:
        return events
    total = joined_halves(cells, row, MEASURES)
    if kind == SUM:
        return total - centre.shift * events
    return joined_halves(cells, row, MEASURES + 2) - 2 * centre.shift * total + centre.squared * events


@inline
def _entry(cells: Any, row: int, column: int, divisor: float) -> Any:
    return cells[row, column] / STEP / divisor


@inline
def _grains(value: float, largest: float) -> int:
    """A square, rounded up to an integer. These are summed, so that the order of the cells leaves no trace."""
    return math.ceil((value / largest) ** 2 * _GRAIN) if largest > 0 else 0


@inline
def _from_grains(grains: int, largest: float) -> float:
    return grains / _GRAIN * largest**2


@inline
def _user_ahead(owners: Any, row: int) -> Any:
    return np.int64(owners[np.uint64(min(row + _AHEAD, len(owners) - 1))])


@plain_kernel
def count_cells(owners: Any, counts: Any) -> None:
    for row in range(len(owners)):
        counts[owners[row]] += 1


@plain_kernel
def scalar_lengths(cells: Any, owners: Any, centre: Centre, lengths: Any, grains: Any, has_value: Any) -> None:
    """Each user's squared lengths, rounded up: a column for `COUNT`, and perhaps for `SUM` and `SQUARES`.

    Reading the cells takes longer than the arithmetic, so the kinds go together. The outputs start as zeros.
    """
    largest, kinds = lengths, lengths.shape[1]
    for row in range(len(owners)):
        prefetch(cells, row + _STREAM_AHEAD)
        prefetch(largest, _user_ahead(owners, row))
        user = owners[row]
        largest[user, COUNT] = max(largest[user, COUNT], _value(cells, row, COUNT, centre))
        if kinds > SUM:
            largest[user, SUM] = max(largest[user, SUM], abs(_value(cells, row, SUM, centre)))
            has_value[user] |= (cells[row, MEASURES] | cells[row, MEASURES + 1]) != 0
        if kinds > SQUARES:
            largest[user, SQUARES] = max(largest[user, SQUARES], abs(_value(cells, row, SQUARES, centre)))
    for row in range(len(owners)):
        prefetch(cells, row + _STREAM_AHEAD)
        prefetch(largest, _user_ahead(owners, row))
        prefetch(grains, _user_ahead(owners, row))
        user = owners[row]
        grains[user, COUNT] += _grains(_value(cells, row, COUNT, centre), largest[user, COUNT])
        if kinds > SUM:
            grains[user, SUM] += _grains(_value(cells, row, SUM, centre), largest[user, SUM])
        if kinds > SQUARES:
            grains[user, SQUARES] += _grains(_value(cells, row, SQUARES, centre), largest[user, SQUARES])
    for i in range(len(lengths)):
        for kind in range(kinds):
            lengths[i, kind] = _from_grains(grains[i, kind], largest[i, kind])


@plain_kernel
def vector_lengths(cells: Any, owners: Any, divisors: Any, lengths: Any, grains: Any) -> None:
    """The same for each user's vectors, over that user's divisor."""
    largest = lengths
    for row in range(len(owners)):
        user = owners[row]
        for column in range(MEASURES, cells.shape[1]):
            largest[user] = max(largest[user], abs(_entry(cells, row, column, divisors[user])))
    for row in range(len(owners)):
        user = owners[row]
        for column in range(MEASURES, cells.shape[1]):
            grains[user] += _grains(_entry(cells, row, column, divisors[user]), largest[user])
    for i in range(len(lengths)):
        lengths[i] = _from_grains(grains[i], largest[i])


@inline
def _add(sums: Any, key: Any, column: Any, amount: float) -> Any:
    """Returns the square of what was added."""
    steps = np.int64(amount)
    sums[key, column] = max(-TOTAL_LIMIT, min(TOTAL_LIMIT, sums[key, column] + steps))
    return steps * steps


@plain_kernel
def add_scaled(
    cells: Any, owners: Any, formula: Formula, divisors: Any, weights: Any, steps: float, tally: Any, spent: Any
) -> float:
    """Add each value, in `steps` and by its user's weight, cut toward zero. Its square goes to the user's `spent`.

    `tally` is the sums, and the marks of the keys that got anything. Returns the weighted number of events.
    """
    (sums, touched), kept = tally, 0.0
    for row in range(len(owners)):
        prefetch(cells, row + _STREAM_AHEAD)
        user, key, column = owners[row], np.uint64(cells[row, SLOT]), np.uint64(formula.column)
        if formula.buckets > 1:
            key, column = key // np.uint64(formula.buckets), column + key % np.uint64(formula.buckets)
        touched[key], scale = True, weights[user] * steps
        kept += weights[user] * cells[row, EVENTS]
        if formula.kind != VECTOR:
            spent[user] += _add(sums, key, column, scale * _value(cells, row, formula.kind, formula.centre))
            continue
        for j in range(cells.shape[1] - MEASURES):
            spent[user] += _add(sums, key, formula.column + j, scale * _entry(cells, row, MEASURES + j, divisors[user]))
    return kept


@plain_kernel
def note_activity(activity: Any, last_steps: Any, squares: Any, since: int, step: int) -> None:
    """Add a window to each user's activity from the step `since`, unless that window is in it already."""
    for i in range(len(squares)):
        before = activity[i] if last_steps[i] >= since else np.float32(0)
        activity[i] = before + squares[i] * (last_steps[i] < step)


@plain_kernel
def count_powers(squares: Any, bits: Any, lowest: int, histogram: Any) -> None:
    """Count each positive square in bucket ⌈log₂⌉ − `lowest`, or in the nearest bucket that there is.

    `bits` is the same memory as integers.
    """
    for i in range(len(squares)):
        if squares[i] > 0:
            fraction = bits[i] & (2**52 - 1)
            power = (bits[i] >> 52) - 1023 + (fraction != 0)
            # Just above a power of two, the logarithm is rounded down to it.
            if 0 < fraction < 2**12:
                power = math.ceil(math.log2(squares[i]))
            histogram[min(max(power - lowest, 0), len(histogram) - 1)] += 1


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

    `index` is open-addressed, and its entries are like those in `kernels/cells.py`. It and `rows` have room for all.
    """
    mask = np.uint64(len(index) - 1)
    for i in range(len(users)):
        if i + 2 * _AHEAD < len(users):
            prefetch(index, np.int64(home_and_tag(users[i + 2 * _AHEAD], 0, mask)[0]))
            prefetch(rows, likely_row(index, users[i + _AHEAD], 0))
        at, tag = home_and_tag(users[i], 0, mask)
        while index[at] and (index[at] & ~mask != tag or rows[(index[at] & mask) - np.uint64(1), 0] != users[i]):
            at = (at + np.uint64(1)) & mask
        if not index[at]:
            rows[size, 0] = users[i]
            size += 1
            index[at] = tag | np.uint64(size)
        places[i] = np.int64(index[at] & mask) - 1
    return size
