"""Watches Redis for all of a process's streams, so that each can sleep until it has something to do."""

from __future__ import annotations

import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from stream_dp.engine.serve.clock import Clock
from stream_dp.engine.serve.heartbeat import Heartbeat
from stream_dp.engine.serve.sealer import TICK, Sealer
from stream_dp.errors import UnavailableError
from stream_dp.spec.times import SECOND
from stream_dp.store.log.log import Log
from stream_dp.store.redis.connection import Server

# Once Redis's clock has moved this far against this machine's, every sealer reads it anew.
_DRIFT = SECOND // 200
# Below the timeout on Redis's replies.
_BLOCK_SECONDS = 4


class RedisMonitor:
    """Asks each server something once a tick, whether or not anyone is sending, and however many streams there are."""

    def __init__(self, server: Server, heartbeat: Heartbeat) -> None:
        self._heartbeat = heartbeat
        self._clock = Clock(server.now, max_jump=math.inf)
        self._sealers: list[Sealer] = []
        self._stopping = threading.Event()

    def add(self, sealer: Sealer) -> None:
        self._sealers = [*self._sealers, sealer]

    def stop(self) -> None:
        self._stopping.set()

    def run(self) -> None:
        """Returns when stopped. Raises only what no retry can mend."""
        drift, outages = 0, self._heartbeat.outages_seen()
        while not self._stopping.wait(TICK):
            try:
                self._clock.now()
                drift += self._clock.jump
                self._heartbeat.tick()
            except UnavailableError:
                self._heartbeat.note_unreachable()
                for sealer in self._sealers:
                    sealer.note_outage()
            if abs(drift) > _DRIFT or outages != self._heartbeat.outages_seen():
                drift, outages = 0, self._heartbeat.outages_seen()
                for sealer in self._sealers:
                    sealer.wake()


@contextmanager
def waking_on_events(logs: Sequence[Log], event: threading.Event, spacing: float) -> Iterator[None]:
    """Set the event whenever a log has grown, but at most once in `spacing` seconds for each log."""
    done = threading.Event()

    def listen(log: Log) -> None:
        seen, pause = b"0", 0.0
        while not done.wait(pause):
            try:
                before, seen, pause = seen, log.wait_for_news(seen, _BLOCK_SECONDS), spacing
            except Exception:
                # Whoever is woken asks Redis too, and knows what to do about a fault.
                before, seen, pause = b"", b"0", TICK
            if seen != before:
                event.set()

    for log in logs:
        threading.Thread(target=listen, args=[log], name="news", daemon=True).start()
    try:
        yield
    finally:
        done.set()
