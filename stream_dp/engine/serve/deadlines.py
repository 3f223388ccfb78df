"""Decides whether an event is in time, by the clock alone.

A window's deadline is its end plus `grace`. A request is judged by one reading of the clock, taken when it has
arrived. So no other user's data can move a deadline, however long that data takes to read or to release.

A restart, a takeover or an outage extends the deadlines of all unsealed windows to `grace` from the moment that it is
over. Senders need longer to deliver what they held through a long outage, and get a quarter of its length, up to an
hour. The extension is recorded in the logs, so that every process applies the same one.
"""

from __future__ import annotations

import threading
from collections.abc import Sequence

from stream_dp.engine.serve.clock import MAX_JUMP, Clock
from stream_dp.engine.serve.heartbeat import Heartbeat
from stream_dp.privacy.schedule import Schedule
from stream_dp.spec.model import Spec
from stream_dp.spec.times import SECOND
from stream_dp.store.log.log import Log, LogState

_LONGEST_CATCH_UP = 3600 * SECOND


class Deadlines:
    def __init__(self, spec: Spec, logs: Sequence[Log], clock: Clock, heartbeat: Heartbeat) -> None:
        self._stream = spec.stream.name
        self._schedules = {name: Schedule.of(spec, name) for name in spec.metrics}
        self._grace = spec.stream.grace.typical
        self._logs = logs
        self.clock = clock
        self._heartbeat = heartbeat
        self._is_asked_to_extend = False
        self._extended_for = heartbeat.outages_seen(self._stream)
        self._in_progress: list[int] = []
        self._lock = threading.Lock()

    @property
    def extension_due(self) -> bool:
        """Whether this process may be back from an outage, and has yet to record the extension."""
        return self._heartbeat.was_frozen or self._is_owed()

    def _is_owed(self) -> bool:
        return self._is_asked_to_extend or self._heartbeat.outages_seen(self._stream) != self._extended_for

    def ask_to_extend(self) -> None:
        self._is_asked_to_extend = True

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

    def extend_if_due(self, now: int) -> None:
        """Call this after reading `now` and before sealing by it, so that no freeze before that reading is missed."""
        if self._heartbeat.is_behind:
            self._heartbeat.beat()
        if not self._is_owed():
            return
        seen, outages = self._heartbeat.outages_seen(self._stream), self._heartbeat.outages
        caught_up = [
            end + min((end - start) // 4, _LONGEST_CATCH_UP)
            for start, end in outages.between(self._stream, now - _LONGEST_CATCH_UP, now + MAX_JUMP)
        ]
        for log in self._logs:
            log.extend(max([now + self._grace, *caught_up]), list(self._schedules))
        self._is_asked_to_extend, self._extended_for = False, seen
