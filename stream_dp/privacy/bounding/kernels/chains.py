"""Finds how far each user got in a funnel. Their rows are sorted, and bit k of a row's marks is step k, from 0.

From a given first row, it is never worse to take as many steps as possible at each later time. Rows of one time have no
order, and a row may fit several steps but takes only one. So at one time steps are matched to rows by augmenting paths.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from stream_dp.compiled import inline, plain_kernel, prefetch
from stream_dp.privacy.bounding.kernels.ordering import AHEAD, MARKS, TIME
from stream_dp.spec.metric.funnel import MAX_ROWS_A_STEP

# The columns of one user's table of rows. Rows of one time lie from `_SAME_FROM` up to `_SAME_UNTIL`, and column
# `_NEXT` + k has the first row from this one on that fits step k.
_ROW, _TIME, _MARKS, _SAME_FROM, _SAME_UNTIL, _NEXT = range(6)
# The columns of the table of steps: the row that a step has, the step that wants that row, and the search's queue.
_TAKES, _WANTED_BY, _QUEUE = range(3)


@inline
def _collect(rows: Any, order: Any, first: int, stop: int, seen: Any, own: Any) -> int:
    """Copy the user's rows that are among the earliest of some step, with those steps' marks. Returns how many."""
    size = 0
    for step in range(len(seen)):
        seen[step] = 0
    for i in range(first, stop):
        prefetch(rows, order[min(i + AHEAD, len(order) - 1)])
        marks = rows[order[i], MARKS]
        for step in range(len(seen) if stop - first > MAX_ROWS_A_STEP else 0):
            seen[step] += marks >> step & 1
            if seen[step] > MAX_ROWS_A_STEP:
                marks &= ~(1 << step)
        if marks:
            own[size, _ROW], own[size, _TIME], own[size, _MARKS] = order[i], rows[order[i], TIME], marks
            size += 1
    return size


@inline
def _link(own: Any, size: int, steps: int) -> None:
    for step in range(steps):
        own[size, _NEXT + step] = size
    for i in range(size - 1, -1, -1):
        is_tied = i + 1 < size and own[i + 1, _TIME] == own[i, _TIME]
        own[i, _SAME_UNTIL] = own[i + 1, _SAME_UNTIL] if is_tied else i + 1
        for step in range(steps):
            own[i, _NEXT + step] = i if own[i, _MARKS] >> step & 1 else own[i + 1, _NEXT + step]
    for i in range(size):
        own[i, _SAME_FROM] = own[i - 1, _SAME_FROM] if i and own[i - 1, _TIME] == own[i, _TIME] else i


@plain_kernel
def _match(own: Any, low: int, high: int, start: int, first_step: int, new_step: int, matching: Any) -> bool:
    """Find `new_step` a row in own[low:high] but `start`. The steps from `first_step` have one, and may swap theirs."""
    matching[0, _QUEUE], queued, visited = new_step, 1, 0
    for turn in range(len(matching)):
        if turn == queued:
            break
        step = matching[turn, _QUEUE]
        row = own[low, _NEXT + step]
        while row < high:
            holder = first_step
            while holder < new_step and matching[holder, _TAKES] != row:
                holder += 1
            if holder == new_step and row != start:
                while step != new_step:
                    matching[step, _TAKES], row = row, matching[step, _TAKES]
                    step = matching[step, _WANTED_BY]
                matching[new_step, _TAKES] = row
                return True
            if holder < new_step and not visited >> holder & 1:
                visited |= 1 << holder
                matching[holder, _WANTED_BY], matching[queued, _QUEUE] = step, holder
                queued += 1
            row = own[row + 1, _NEXT + step]
    return False


@inline
def _reach(own: Any, size: int, start: int, within: int, matching: Any) -> int:
    """How many steps the best chain from this first row has."""
    reached, at = 1, own[start, _SAME_FROM]
    while reached < len(matching):
        row = own[at, _NEXT + reached]
        if row == size or own[row, _TIME] - own[start, _TIME] > within:
            break
        low, at, before = own[row, _SAME_FROM], own[row, _SAME_UNTIL], reached
        if at - low == 1:
            reached += row != start
        else:
            while reached < len(matching) and _match(own, low, at, start, before, reached, matching):
                reached += 1
    return reached


def scratch(steps: int) -> tuple[Any, Any, Any]:
    """Room for one user's table of rows, their count of rows for each step, and the table of steps."""
    own = np.empty((steps * MAX_ROWS_A_STEP + 1, _NEXT + steps), np.int64)
    return own, np.empty(steps, np.int64), np.empty((steps, _QUEUE + 1), np.int64)


@plain_kernel
def follow_chains(rows: Any, order: Any, starts: Any, room: Any, within: int, reached: Any, first_rows: Any) -> None:
    """For each user, the most steps of any chain, and the first row of the earliest such chain."""
    own, seen, matching = room
    steps = len(seen)
    for user in range(len(starts) - 1):
        size = _collect(rows, order, starts[user], starts[user + 1], seen, own)
        _link(own, size, steps)
        best, start = 0, own[0, _NEXT]
        while start < size and best < steps:
            found = _reach(own, size, start, within, matching)
            if found > best:
                best, first_rows[user] = found, own[start, _ROW]
            start = own[start + 1, _NEXT]
        reached[user] = best


@plain_kernel
def mark_earliest(rows: Any, order: Any, starts: Any, room: Any, kept: Any) -> None:
    own, seen, _ = room
    for user in range(len(starts) - 1):
        for i in range(_collect(rows, order, starts[user], starts[user + 1], seen, own)):
            kept[own[i, _ROW]] = True
