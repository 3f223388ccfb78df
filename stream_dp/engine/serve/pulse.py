"""Notices when this process was frozen: stopped, paused with its container, or asleep with its machine.

A Python thread cannot tell that from being kept waiting for the interpreter's lock, which a large request can hold. So
the pulse is a compiled loop that never takes that lock, and no work on data can delay it.
"""

from __future__ import annotations

import threading
from typing import Self

import numpy as np
from numpy.typing import NDArray

from stream_dp.compiled import clock_gettime, kernel, usleep
from stream_dp.engine.serve.clock import STEADY_CLOCK, steady
from stream_dp.spec.times import SECOND

LONGEST_GAP = 10 * SECOND
_PAUSE_MICROSECONDS = 100_000
# Places in the array that the loop shares. The last two have the latest gap.
_IS_OVER, _LATEST, _GAP_START, _GAP_END = range(4)


@kernel
def _tick(shared: NDArray[np.int64], clock: int, longest_gap: int, reading: NDArray[np.int64]) -> None:
    while not shared[_IS_OVER]:
        clock_gettime(clock, reading.ctypes.data)
        now = reading[0] * SECOND + reading[1]
        if now - shared[_LATEST] > longest_gap:
            shared[_GAP_START], shared[_GAP_END] = shared[_LATEST], now
            # The gap is in place for readers well before the tick that would hide it.
            usleep(_PAUSE_MICROSECONDS)
        shared[_LATEST] = now
        usleep(_PAUSE_MICROSECONDS)


class Pulse:
    def __init__(self, longest_gap: int = LONGEST_GAP) -> None:
        self._longest_gap = longest_gap
        self._shared = np.zeros(4, np.int64)

    def __enter__(self) -> Self:
        arguments = STEADY_CLOCK, self._longest_gap, np.zeros(2, np.int64)
        # Compiles the loop, which ends at once.
        _tick(np.ones(4, np.int64), *arguments)
        self._shared[_LATEST] = steady()
        threading.Thread(target=_tick, args=[self._shared, *arguments], name="pulse", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._shared[_IS_OVER] = 1

    def latest_freeze(self) -> tuple[int, int]:
        """Its start and end by the steady clock, or zeros. The caller may have woken before the loop did."""
        now = steady()
        _, latest, start, end = self._shared.tolist()
        return (latest, now) if now - latest > self._longest_gap else (start, end)
