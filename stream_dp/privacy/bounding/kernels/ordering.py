"""Puts one user's timed rows in an order that does not depend on arrival.

A row is four integers: user, key, time and marks. A key is a position in `texts`, which is (offsets, data).
"""

from __future__ import annotations

from typing import Any

from stream_dp.compiled import inline, plain_kernel, prefetch

USER, KEY, TIME, MARKS = range(4)
# The marks of a sighting: the row matches `entry.where`, and it passes the metric's `where`.
CAN_ENTER, IS_READ = 1, 2
# The columns of `pick_sightings`.
FIRST, LAST, ENTRY, READ = range(4)
AHEAD = 24


@inline
def _text_precedes(texts: Any, one: int, other: int) -> bool:
    """Of two different texts, byte by byte. An empty text is a missing value, and comes last."""
    offsets, data = texts
    length, other_length = offsets[one + 1] - offsets[one], offsets[other + 1] - offsets[other]
    i = 0
    while i < min(length, other_length) and data[offsets[one] + i] == data[offsets[other] + i]:
        i += 1
    if i < min(length, other_length):
        return bool(data[offsets[one] + i] < data[offsets[other] + i])
    return bool(other_length == 0 or 0 < length < other_length)


@inline
def _precedes(rows: Any, texts: Any, one: int, other: int) -> bool:
    """By time, then by the key's text, then by marks. Rows that are equal in these are equal in all."""
    if rows[one, TIME] != rows[other, TIME]:
        return bool(rows[one, TIME] < rows[other, TIME])
    if rows[one, KEY] != rows[other, KEY]:
        return _text_precedes(texts, rows[one, KEY], rows[other, KEY])
    return bool(rows[one, MARKS] < rows[other, MARKS])


@plain_kernel
def sort_each_user(rows: Any, texts: Any, order: Any, starts: Any) -> None:
    """Sort every order[starts[u]:starts[u + 1]]. Shellsort is in place, and quick for rows that are nearly in order."""
    for user in range(len(starts) - 1):
        first, stop, gap = starts[user], starts[user + 1], 1
        for i in range(first, stop):
            prefetch(rows, order[min(i + AHEAD, len(order) - 1)])
        while 9 * gap < stop - first:
            gap = 3 * gap + 1
        while gap:
            for i in range(first + gap, stop):
                row, place = order[i], i
                while place - gap >= first and _precedes(rows, texts, row, order[place - gap]):
                    order[place] = order[place - gap]
                    place -= gap
                order[place] = row
            gap //= 3


@plain_kernel
def pick_sightings(rows: Any, texts: Any, order: Any, starts: Any, picked: Any) -> None:
    """For each user: their first and last row, the earliest that can enter, and one that is read. -1 is none."""
    for user in range(len(starts) - 1):
        first = last = order[starts[user]]
        entry = read = -1
        for i in range(starts[user], starts[user + 1]):
            prefetch(rows, order[min(i + AHEAD, len(order) - 1)])
            row = order[i]
            first = row if rows[row, TIME] < rows[first, TIME] else first
            last = row if rows[row, TIME] > rows[last, TIME] else last
            if rows[row, MARKS] & CAN_ENTER and (entry < 0 or _precedes(rows, texts, row, entry)):
                entry = row
            if rows[row, MARKS] & IS_READ and (read < 0 or rows[row, TIME] < rows[read, TIME]):
                read = row
        picked[user, FIRST], picked[user, LAST], picked[user, ENTRY], picked[user, READ] = first, last, entry, read
