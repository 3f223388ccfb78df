"""Redis's clock, watched for jumps. A clock that leaps ahead would spend the budget on empty windows."""

from __future__ import annotations

import time
from collections.abc import Callable

from stream_dp.spec.times import SECOND

MAX_JUMP = 120 * SECOND
STEADY_CLOCK: int = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


def steady() -> int:
    """Nanoseconds that nobody can set, and that go on while the machine sleeps."""
    return time.clock_gettime_ns(STEADY_CLOCK)


class Clock:
    def __init__(
        self, read: Callable[[], int], elapsed: Callable[[], int] = steady, max_jump: float = MAX_JUMP
    ) -> None:
        self._max_jump = max_jump
        self._read = read
        self._elapsed = elapsed
        self._offset = read() - elapsed()
        self.jump = 0

    def estimate(self) -> int:
        """The time, from this machine's clock and the last call of `now`. A slow reply from Redis does not skew it."""
        return self._elapsed() + self._offset

    def now(self) -> int | None:
        """None for as long as the clock is far from where it should be. Slow drift is followed."""
        before = self._elapsed()
        now = self._read()
        after = self._elapsed()
        # The reading was taken somewhere between the two, even if this process was paused meanwhile.
        self.jump = max(now - after - self._offset, 0) + min(now - before - self._offset, 0)
        if abs(self.jump) > self._max_jump:
            return None
        self._offset += self.jump
        return now
