"""Records outages: times when every `serve` of a stream was stopped, frozen, or unable to reach Redis.

Each process beats once a second, and says when it was last away. Silence alone is no outage, since a busy process
beats late. So idleness, a 429, a slow release or any other load never makes one.
"""

from __future__ import annotations

import threading
from collections.abc import Sequence

from stream_dp.engine.serve.clock import steady
from stream_dp.engine.serve.pulse import LONGEST_GAP, Pulse
from stream_dp.spec.times import SECOND
from stream_dp.store.ledger.ledger import Ledger
from stream_dp.store.ledger.outages import Absence, Outages
from stream_dp.store.log.log import Log
from stream_dp.store.redis.connection import Server

# One process may be cut off while others beat. They are never silent for this long.
_SHORTEST_UNREACHABLE = 5 * SECOND // 2
_FOR_EVER = 2**62


class Heartbeat:
    """Its first beat records the time since the streams were last served."""

    def __init__(self, ledger: Ledger, streams: Sequence[str], pulse: Pulse) -> None:
        self.outages = Outages(ledger)
        self._server, self._streams, self._pulse = ledger.server, streams, pulse
        self._probes: dict[Server, Log] = {}
        self._beating = threading.Lock()
        self._is_cut_off = False
        self._reported_freeze = 0
        # Redis's clock less this machine's, as of the latest beat.
        self._offset = _FOR_EVER
        self._send(self._server.now(), Absence(_FOR_EVER, 0, LONGEST_GAP), 0)
        self._beat_at = self._reached_at = steady()

    def add(self, logs: Sequence[Log]) -> None:
        self._probes = {log.server: log for log in logs} | self._probes

    def outages_seen(self, stream: str | None = None) -> int:
        """How many the stream had had at the latest beat, or all streams together."""
        return self._seen[stream] if stream else sum(self._seen.values())

    @property
    def was_frozen(self) -> bool:
        """Whether this process has been frozen since its latest beat."""
        return self._pulse.latest_freeze()[0] > self._reported_freeze

    @property
    def is_behind(self) -> bool:
        """Whether the next beat may record an outage."""
        return self._is_cut_off or self.was_frozen

    def note_unreachable(self) -> None:
        self._is_cut_off = True

    def tick(self) -> None:
        """Ask every log's server something, and beat if it is time."""
        if self.is_behind or steady() - self._beat_at >= SECOND:
            self.beat()
        else:
            self._probe()
            self._reached_at = steady()

    def beat(self) -> None:
        with self._beating:
            self._probe()
            # A freeze between these readings would put the outage in the wrong place.
            while True:
                (froze, woke), now, here = self._pulse.latest_freeze(), self._server.now(), steady()
                if self._pulse.latest_freeze()[0] == froze:
                    break
            absence, was_cut_off = Absence(), self._is_cut_off
            if froze > self._reported_freeze:
                absence = Absence(here - froze, max(here - woke, 0), LONGEST_GAP)
            if was_cut_off:
                absence = Absence(max(here - self._reached_at, absence.left_ago), 0, _SHORTEST_UNREACHABLE)
            self._send(now, absence, here)
            self._reported_freeze, self._beat_at, self._reached_at = froze, here, here
            if was_cut_off:
                self._is_cut_off = False

    def _probe(self) -> None:
        for log in self._probes.values():
            log.check_current()

    def _send(self, now: int, absence: Absence, looked_at: int) -> None:
        clock, outages = self.outages.beat(self._streams, now, absence, looked_at + self._offset)
        self._seen, self._offset = dict(zip(self._streams, outages, strict=True)), clock - steady()
