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
        with self._ledger.server.commands() as client:
            found = client.zrangebyscore(StreamKeys(stream).outages, f"({start // _MILLISECOND}", "+inf")
        spans = [(int(first) * _MILLISECOND, int(last) * _MILLISECOND) for first, last in map(bytes.split, found)]
        return [span for span in spans if span[0] < end]

    def interrupt(self, stream: str, metric: str, start: int, end: int) -> bool:
        """Whether outages cover over a tenth of a window, and last over five minutes.

        They count at their whole length, or no outage could interrupt a window of five minutes or less. The part of
        a window before its metric was first served counts as an outage too.
        """
        outages = self.between(stream, start, end)
        with self._ledger.server.commands() as client:
            served_from = int(client.hget(StreamKeys(stream).stream, f"served_from:{metric}") or 0)
        if start < served_from:
            outages = [(start, served_from), *(each for each in outages if each[1] > served_from)]
        covered = sum(min(last, end) - max(first, start) for first, last in outages)
        return 10 * covered > end - start and sum(last - first for first, last in outages) > _BRIDGED
