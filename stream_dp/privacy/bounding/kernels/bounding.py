"""Bounds each user and adds them to the totals. The sensitivities in `parts.py` are true because of this.

A user's contribution is a function of that user's cells alone. With c the user's events for each key and
w = min(1, R/‖c‖), every part that is a sum over events adds at most w·c·STEP to a key, so its length is at
most R·STEP. A histogram spreads w·c·STEP over buckets, which is no longer. Floats are used only for w, which
is shrunk by far more than their rounding error, and products are cut toward zero.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from stream_dp.compiled import inline, kernel, mix, prefetch
from stream_dp.privacy.bounding.kernels.cells import EVENTS, MEASURES, SLOT, USER
from stream_dp.privacy.bounding.parts import STEP, TOTAL_LIMIT

_SHRINK = 1 - 2.0**-40
# A sum of n floats is off by at most n·2⁻⁵³ of itself, and no user's vectors have 2³² entries.
_SHRINK_LONG = 1 - 2.0**-20
# A user whose counts are longer than this is dropped, so that squares and float products stay exact.
LONGEST = 2**31 - 1


class Bounds(NamedTuple):
    """A metric as the kernel sees it. A part is its first column in the totals, or -1.

    `limit` is R, squared in L2.
    """

    l2: bool
    max_keys: int
    limit: int
    cap: int
    buckets: int
    measures: int
    counts: int
    users: int
    sums: int
    vector: int
    histogram: int


@inline
def _add(totals: Any, key: Any, column: Any, amount: Any) -> None:
    totals[key, column] = max(-TOTAL_LIMIT, min(TOTAL_LIMIT, totals[key, column] + np.int64(amount)))


@inline
def _weight(size: Any, limit: Any, l2: bool) -> float:
    """min(1, limit/size), for squared lengths in L2 and plain ones in L1."""
    if size <= limit:
        return 1.0
    return float((math.sqrt(limit / size) if l2 else limit / size) * _SHRINK)


@kernel
def _sort_by(rows: Any, ranks: Any) -> None:
    """Heapsort of both arrays by `ranks`: in place, and n·log n for any user."""
    start, end = len(rows) // 2, len(rows)
    while end > 1:
        if start > 0:
            start -= 1
        else:
            end -= 1
            rows[0], rows[end] = rows[end], rows[0]
            ranks[0], ranks[end] = ranks[end], ranks[0]
        parent = start
        while 2 * parent + 1 < end:
            child = 2 * parent + 1
            if child + 1 < end and ranks[child + 1] > ranks[child]:
                child += 1
            if ranks[parent] >= ranks[child]:
                break
            rows[parent], rows[child] = rows[child], rows[parent]
            ranks[parent], ranks[child] = ranks[child], ranks[parent]
            parent = child


@kernel
def _arrange(cells: Any, rows: Any, key_hashes: Any, bounds: Bounds) -> int:
    """Put one user's cells in an order that does not depend on arrival, with each key's cells together.

    Returns how many of them count: with discovery, those of the `cap` keys of lowest keyed rank.
    """
    ranks = np.empty(len(rows), np.uint64)
    for i in range(len(rows)):
        slot = cells[rows[i], SLOT]
        if bounds.cap:
            ranks[i] = mix(np.uint64(cells[rows[i], USER]) ^ mix(key_hashes[slot // bounds.buckets]))
        else:
            ranks[i] = slot
    _sort_by(rows, ranks)
    if not bounds.cap:
        return len(rows)
    kept, keys, previous = 0, 0, -1
    while kept < len(rows):
        key = cells[rows[kept], SLOT] // bounds.buckets
        keys += key != previous
        if keys > bounds.cap:
            break
        ranks[kept], previous = key, key
        kept += 1
    if bounds.buckets > 1:
        # Two keys of equal rank could have their buckets interleaved.
        _sort_by(rows[:kept], ranks[:kept])
    return kept


@kernel
def mark_past_cap(cells: Any, order: Any, starts: Any, key_hashes: Any, bounds: Bounds, kept: Any) -> None:
    for user in range(len(starts) - 1):
        rows = order[starts[user] : starts[user + 1]]
        if len(rows) > bounds.cap:
            for row in rows[_arrange(cells, rows, key_hashes, bounds) :]:
                kept[row] = False


@kernel
def _vector_size(cells: Any, rows: Any, bounds: Bounds) -> float:
    """The length of one user's vectors, all keys together, in units of STEP; squared in L2."""
    size = 0.0
    for row in rows:
        for i in range(bounds.measures):
            entry = cells[row, MEASURES + i] / STEP
            size += entry * entry if bounds.l2 else abs(entry)
    return size


@kernel
def _add_vectors(cells: Any, rows: Any, bounds: Bounds, scale: float, totals: Any) -> None:
    size = _vector_size(cells, rows, bounds)
    # Up to 1, `size` is a sum of multiples of 2⁻⁴⁰ and so exact.
    weight = scale * _weight(size, 1.0, bounds.l2) * (_SHRINK_LONG if size > 1 else 1.0)
    for row in rows:
        for i in range(bounds.measures):
            _add(totals, cells[row, SLOT], bounds.vector + i, weight * cells[row, MEASURES + i])


@inline
def _ends_key(cells: Any, order: Any, i: int, stop: int, buckets: int) -> bool:
    """Whether cell order[i] is the last of its key."""
    return bool(
        buckets == 1 or i + 1 == stop or cells[order[i + 1], SLOT] // buckets != cells[order[i], SLOT] // buckets
    )


@inline
def _weigh(cells: Any, order: Any, first: int, stop: int, key_hashes: Any, bounds: Bounds) -> Any:
    """For the user of order[first:stop]: (where the cells that count stop, ‖c‖ squared in L2, keys)."""
    if stop - first > 1 and (bounds.buckets > 1 or bounds.vector >= 0 or 0 < bounds.cap < stop - first):
        stop = first + _arrange(cells, order[first:stop], key_hashes, bounds)
    size, keys, events = 0, 0, 0
    for i in range(first, stop):
        prefetch(cells, order[min(i + 24, len(order) - 1)])
        events = min(events + cells[order[i], EVENTS], LONGEST)
        if _ends_key(cells, order, i, stop, bounds.buckets):
            size = min(size + (events * events if bounds.l2 else events), LONGEST * LONGEST)
            keys += 1
            events = 0
    return (stop if size < (LONGEST * LONGEST if bounds.l2 else LONGEST) else first), size, keys


@kernel
def add_users(
    cells: Any, order: Any, starts: Any, key_hashes: Any, bounds: Bounds, scales: Any, totals: Any, touched: Any
) -> float:
    """Add every user to `totals`, and mark in `touched` the keys that survive some user's cap.

    `scales` is empty, or has a further factor of at most 1 for each user. Returns the weighted number of events.
    """
    kept = 0.0
    for user in range(len(starts) - 1):
        scale, first = scales[user] if len(scales) else 1.0, starts[user]
        if scale == 0:
            continue
        stop, size, keys = _weigh(cells, order, first, starts[user + 1], key_hashes, bounds)
        weight = scale * _weight(size, bounds.limit, bounds.l2)
        presence = scale * _weight(keys, bounds.max_keys, bounds.l2) * STEP

        previous = -1
        for i in range(first, stop):
            row = order[i]
            key = cells[row, SLOT] if bounds.buckets == 1 else cells[row, SLOT] // bounds.buckets
            touched[key] = True
            weighted = weight * (cells[row, EVENTS] * STEP)
            kept += weighted / STEP
            if bounds.counts >= 0:
                _add(totals, key, bounds.counts, weighted)
            if bounds.histogram >= 0:
                _add(totals, key, bounds.histogram + cells[row, SLOT] - key * bounds.buckets, weighted)
            if bounds.users >= 0 and key != previous:
                _add(totals, key, bounds.users, presence)
            for j in range(bounds.measures if bounds.sums >= 0 else 0):
                _add(totals, key, bounds.sums + j, weight * cells[row, MEASURES + j])
            previous = key
        if bounds.vector >= 0:
            _add_vectors(cells, order[first:stop], bounds, scale, totals)
    return kept


@kernel
def measure_users(cells: Any, order: Any, starts: Any, key_hashes: Any, bounds: Bounds, usage: Any) -> None:
    """For each user, an upper bound on Σ over parts of (length of what `add_users` adds / sensitivity)².

    A key's sum adds up its buckets, each cut toward zero on its own, so their absolute values are taken.
    """
    sums = np.zeros(2)
    for user in range(len(starts) - 1):
        first = starts[user]
        stop, size, keys = _weigh(cells, order, first, starts[user + 1], key_hashes, bounds)
        if stop - first > 1 and bounds.buckets == 1 and bounds.vector < 0:
            # Floats are summed below, so their order must not depend on arrival.
            _arrange(cells, order[first:stop], key_hashes, bounds)
        squares = float(size) if bounds.counts >= 0 else 0.0
        for i in range(first, stop):
            if bounds.histogram >= 0:
                squares += float(cells[order[i], EVENTS]) ** 2
            for j in range(bounds.measures if bounds.sums >= 0 else 0):
                sums[j] += abs(cells[order[i], MEASURES + j]) / STEP
            if _ends_key(cells, order, i, stop, bounds.buckets):
                squares += sums[0] ** 2 + sums[1] ** 2
                sums[0] = sums[1] = 0.0
        usage[user] = squares / max(size, bounds.limit) if stop > first else 0.0
        if bounds.users >= 0:
            usage[user] += min(keys / bounds.max_keys, 1.0)
        if bounds.vector >= 0:
            usage[user] += min(_vector_size(cells, order[first:stop], bounds), 1.0)
