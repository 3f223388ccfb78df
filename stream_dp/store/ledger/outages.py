"""The times at which no `serve` of a stream could take events, and the windows that they interrupted."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from stream_dp.spec.times import SECOND
from stream_dp.store.keys import StreamKeys
from stream_dp.store.ledger.ledger import Ledger

# Lua's numbers cannot hold nanoseconds.
_MILLISECOND = 10**6
# Senders' own retries bridge this much.
_BRIDGED = 300 * SECOND


class Absence(NamedTuple):
    """How long ago a process left and came back. It is an outage where it lasts over `shortest` with no other there."""

    left_ago: int = 0
    back_ago: int = 0
    shortest: int = 0


class Outages:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def beat(self, streams: Sequence[str], now: int, absence: Absence, looked_at: int) -> tuple[int, list[int]]:
        """Say that this process was there at `looked_at`. Returns the time, and each stream's number of outages."""
        keys = [key for name in streams for key in (StreamKeys(name).stream, StreamKeys(name).outages)]
        times = [each // _MILLISECOND for each in (now, *absence, looked_at)]
        clock, *outages = self._ledger.script("beat", keys, times)[1]
        return clock * _MILLISECOND, outages

    def between(self, stream: str, start: int, end: int) -> list[tuple[int, int]]:
        """The start and end of each outage that reaches into this span."""
        return [span for span in self._ending_after(stream, start) if span[0] < end]

    def _ending_after(self, stream: str, start: int) -> list[tuple[int, int]]:
        with self._ledger.server.commands() as client:
            found = client.zrangebyscore(StreamKeys(stream).outages, f"({start // _MILLISECOND}", "+inf")
        return [(int(first) * _MILLISECOND, int(last) * _MILLISECOND) for first, last in map(bytes.split, found)]

    def _served_from(self, stream: str, metric: str) -> int:
        with self._ledger.server.commands() as client:
            return int(client.hget(StreamKeys(stream).stream, f"served_from:{metric}") or 0)

    def read_once(self) -> Outages:
        """For windows that are all sealed by now, so that their outages are recorded."""
        return _RememberedOutages(self._ledger)

    def interrupt(self, stream: str, metric: str, start: int, end: int) -> bool:
        """Whether outages cover over a tenth of a window, and last over five minutes.

        They count at their whole length, or no outage could interrupt a window of five minutes or less. The part of
        a window before its metric was first served counts as an outage too.
        """
        outages, served_from = self.between(stream, start, end), self._served_from(stream, metric)
        if start < served_from:
            outages = [(start, served_from), *(each for each in outages if each[1] > served_from)]
        covered = sum(min(last, end) - max(first, start) for first, last in outages)
        return 10 * covered > end - start and sum(last - first for first, last in outages) > _BRIDGED


class _RememberedOutages(Outages):
    """Asks Redis again only for an earlier start, or another metric."""

    def __init__(self, ledger: Ledger) -> None:
        super().__init__(ledger)
        self._spans: dict[str, tuple[int, list[tuple[int, int]]]] = {}
        self._first_served: dict[tuple[str, str], int] = {}

    def _ending_after(self, stream: str, start: int) -> list[tuple[int, int]]:
        if stream not in self._spans or start < self._spans[stream][0]:
            self._spans[stream] = start, super()._ending_after(stream, start)
        return [span for span in self._spans[stream][1] if span[1] > start]

    def _served_from(self, stream: str, metric: str) -> int:
        if (stream, metric) not in self._first_served:
            self._first_served[stream, metric] = super()._served_from(stream, metric)
        return self._first_served[stream, metric]
