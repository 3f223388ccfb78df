"""An event's label says in which windows it counts. Usually it is just the number of the step that holds its time.

A rolling window has the number of its last step, so an event counts from its own step's window on. One that came
after that window's deadline counts only from the first window that was still open. Its label has that window in
the low bits, and in the high bits how many windows it missed. So the clock at arrival fixes an event's windows,
however long the event then takes to reach its shard.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from stream_dp.spec.metric.windows import MAX_STEPS

# The other 11 bits of a positive label hold the missed windows, of which there are at most `MAX_STEPS`.
_WINDOW_BITS = 52
_WINDOW_MASK = 2**_WINDOW_BITS - 1


def labelled(steps: NDArray[np.int64], first_open: int | None) -> NDArray[np.int64]:
    """Without `first_open`, no event is overdue."""
    if first_open is None:
        return steps
    missed = np.clip(first_open - steps, 0, MAX_STEPS)
    labels: NDArray[np.int64] = (steps + missed) | (missed << _WINDOW_BITS)
    return labels


def first_windows(labels: NDArray[np.int64]) -> NDArray[np.int64]:
    return labels & np.int64(_WINDOW_MASK)


def windows_of(label: int, steps: int) -> range:
    """For a metric whose windows have so many steps."""
    first, missed = label & _WINDOW_MASK, label >> _WINDOW_BITS
    return range(first, first + steps - missed)
