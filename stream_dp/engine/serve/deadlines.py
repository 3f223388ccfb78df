"""Decides whether an event is in time, by the clock alone.

A window's deadline is its end plus `grace`. A request is judged by one reading of the clock, taken when it has
arrived. So no other user's data can move a deadline, however long that data takes to read or to release.

A restart, a takeover or an unreachable Redis extends the deadlines of all unsealed windows to `grace` from the
moment that it is over. The extension is recorded in the logs, so that every process applies the same one.
"""

from __future__ import annotations

import threading
from collections.abc import Sequence

from stream_dp.engine.serve.clock import Clock
from stream_dp.privacy.schedule import Schedule
from stream_dp.spec.model import Spec
from stream_dp.store.log.log import Log, LogState


class Deadlines:
    """`extension_due` says that this process has seen an outage, and has yet to record its extension."""

    def __init__(self, spec: Spec, logs: Sequence[Log], clock: Clock) -> None:
        self._schedules = {name: Schedule.of(spec, name) for name in spec.metrics}
        self._grace = spec.stream.grace.typical
        self._logs = logs
        self.clock = clock
        self.extension_due = False
        self._in_progress: list[int] = []
        self._lock = threading.Lock()

    def arrive(self) -> int:
        """The time, without waiting for Redis. Call `leave` with it once the request is in the log or refused."""
        with self._lock:
            self._in_progress.append(now := self.clock.estimate())
        return now

    def leave(self, arrived: int) -> None:
        with self._lock:
            self._in_progress.remove(arrived)

    def settled(self, instant: int) -> int:
        """The instant, or the arrival of the oldest request in progress in this process if that is earlier."""
        with self._lock:
            return min([instant, *self._in_progress])

    def first_open(self, instant: int) -> dict[str, int]:
        """Each metric's earliest window whose deadline is after the instant, with no extension."""
        return {name: each.windows.index(instant - self._grace) for name, each in self._schedules.items()}

    def first_in_time(self, arrived: int, state: LogState, extension_due: bool) -> dict[str, int]:
        """Each metric's earliest window for which a request is in time. An extension that is due counts already."""
        extended = state.extended_from if arrived < state.extended_until else {}
        extended = state.extendable_from if extension_due else extended
        return {name: min(window, extended.get(name, window)) for name, window in self.first_open(arrived).items()}

    def extend(self, now: int) -> None:
        for log in self._logs:
            log.extend(now + self._grace, list(self._schedules))
        self.extension_due = False
