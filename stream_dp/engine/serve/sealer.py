"""Seals windows on time, in a thread that no release can hold up. Every `serve` process runs one for each stream.

It sleeps until a seal is due or the `watch` wakes it, and records an extension after an outage. In the process that
holds the lease it also writes the seals. A seal decides nothing: it marks the place in the log after which no
event of its window can follow, and comes a margin after the deadline so that requests that were in time get there.
"""

from __future__ import annotations

import threading
from collections.abc import Sequence

from stream_dp.engine.serve.clock import Clock
from stream_dp.engine.serve.deadlines import Deadlines
from stream_dp.errors import BacklogError, LeaseError, UnavailableError
from stream_dp.privacy.schedule import Schedule
from stream_dp.spec.model import Spec
from stream_dp.spec.times import SECOND
from stream_dp.store.log.envelope import Seal
from stream_dp.store.log.log import Log
from stream_dp.store.redis.connection import Server

SEAL_MARGIN = SECOND // 2
TICK = 0.25
_SHORT_TICK = 0.05
# Whatever sleeps until it is woken still looks for itself this often.
IDLE_SECONDS = 10.0


class ClockJumpError(UnavailableError):
    """Redis's clock is far from where it should be."""


class Sealer:
    """`news` is set when there is a new seal, or a fault begins or ends."""

    def __init__(self, spec: Spec, server: Server, logs: Sequence[Log], deadlines: Deadlines, margin: int) -> None:
        self._schedules = {name: Schedule.of(spec, name) for name in spec.metrics}
        self._delay = spec.stream.grace.typical + margin
        self._margin = margin
        self._logs = logs
        self._deadlines = deadlines
        self._clock = Clock(server.now)
        self._epoch: int | None = None
        self._sealed: dict[str, int] = {}
        self._fault: UnavailableError | LeaseError | None = None
        self._stepping = threading.Lock()
        self.news, self._wake, self._stopping = threading.Event(), threading.Event(), threading.Event()

    def stop(self) -> None:
        self._stopping.set()
        self.wake()

    def wake(self) -> None:
        self._wake.set()

    def note_outage(self) -> None:
        """Someone else found Redis away. It may be back before this thread looks."""
        self._deadlines.ask_to_extend()
        self.wake()

    def run(self) -> None:
        """Returns when stopped. Raises only what no retry can mend."""
        while True:
            self._wake.clear()
            if self._stopping.is_set():
                return
            self._wake.wait(self._step())

    def lead(self, epoch: int | None) -> None:
        """Start a term of the lease, which extends the deadlines. None ends the term."""
        with self._stepping:
            self._epoch, self._sealed = epoch, {}
            if epoch is not None:
                self._deadlines.ask_to_extend()
        if epoch is not None:
            self._step()
            self.wake()

    def is_sealed(self, metric: str, window: int) -> bool:
        """Whether this term has sealed the window in every log. Raises whatever keeps it from sealing."""
        if (fault := self._fault) is not None:
            raise fault.with_traceback(None)
        return window < self._sealed.get(metric, 0)

    def _step(self) -> float:
        """Returns the seconds until the next."""
        with self._stepping:
            pause, before = TICK, type(self._fault)
            try:
                pause, self._fault = self._look_and_seal(), None
            except (BacklogError, ClockJumpError, LeaseError) as error:
                self._fault = error
            except UnavailableError as error:
                self._fault = error
                self._deadlines.ask_to_extend()
            if type(self._fault) is not before:
                self.news.set()
            return pause

    def _look_and_seal(self) -> float:
        now = self._clock.now()
        if now is None:
            # Like an outage, a jump makes nothing late until it is over.
            self._deadlines.ask_to_extend()
        self._deadlines.clock.now()
        for log in self._logs:
            log.check_current()
        if now is None:
            raise ClockJumpError(
                f"Redis's clock jumped by {self._clock.jump // SECOND:,} s; no window closes until it is put back, "
                "or every process is restarted to accept the new time"
            )
        self._deadlines.extend_if_due(now)
        if self._epoch is None:
            return IDLE_SECONDS
        longest = IDLE_SECONDS
        passed = now - self._margin
        settled = self._deadlines.settled(passed)
        due, ready = self._deadlines.first_open(passed), self._deadlines.first_open(settled)
        for metric, schedule in self._schedules.items():
            if ready[metric] < due[metric]:
                # The seal waits for a request in progress. That must not decide what an extension reopens.
                for log in self._logs:
                    log.mark_passed(self._epoch, metric, due[metric], passed)
            seal = Seal(metric, min(ready[metric], schedule.stop))
            if seal.first_open > self._sealed.get(metric, 0):
                if not all(log.seal(self._epoch, seal, settled) for log in self._logs):
                    # The deadlines are extended, so try again until that is over.
                    longest = TICK
                    continue
                self._sealed[metric] = seal.first_open
                self.news.set()
        if ready != due:
            return _SHORT_TICK
        following = min(schedule.end(due[metric]) for metric, schedule in self._schedules.items())
        return min((following + self._delay - now) / SECOND, longest)
