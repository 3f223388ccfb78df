"""Admission control: takes a request's body, notes when it arrived, and hands it to a thread for the intake.

Small requests queue by stream and log. Whenever the thread of a queue is free it takes all that are waiting, so a
lone request waits for nothing, and the more come at once, the more share one reading and one write to disk.
"""

from __future__ import annotations

import asyncio
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

from starlette.types import Receive

from stream_dp.engine.serve.intake import Intake, Outcome, Reply, Request
from stream_dp.engine.serve.service import ServedStream, Service
from stream_dp.errors import BacklogError, UnavailableError, UsageError
from stream_dp.ingest import small
from stream_dp.ingest.pieces import Piece
from stream_dp.ingest.wanted import Wanted
from stream_dp.server.uploads import SMALL_BYTES, Uploads
from stream_dp.store.log.log import Log

_THREADS = 8
_BUSY_RATE = 10
_GATHER_SECONDS = 0.02
_MAX_MERGED = 1024
_MAX_KEY_LENGTH = 256


class Arrival(NamedTuple):
    """A request's whole body, and the time by which its events are judged."""

    body: bytes
    time: int


Headers = Mapping[bytes, bytes]
Reader = Callable[[Arrival, Wanted], Iterable[Piece]]
Cutter = Callable[[Arrival, Wanted], small.SmallRows | None]


def header(headers: Headers, name: bytes) -> str | None:
    return None if (value := headers.get(name)) is None else value.decode("latin-1")


class _Outage:
    """Requests that queued behind one that waited out a stalled Redis do not each wait again."""

    def __init__(self) -> None:
        self._until, self._message = 0.0, ""

    def check(self) -> float:
        """Returns the time, for `note`."""
        if (now := time.monotonic()) < self._until:
            raise UnavailableError(self._message)
        return now

    def note(self, outcome: Outcome, began: float) -> None:
        is_away = isinstance(outcome, UnavailableError) and not isinstance(outcome, BacklogError)
        if is_away and time.monotonic() - began > 1:
            self._until, self._message = time.monotonic() + 0.5, str(outcome)


class _Queue:
    """The requests for one stream and log. Only the event loop's thread touches it."""

    def __init__(self, intake: Intake, log: Log, outage: _Outage, threads: ThreadPoolExecutor) -> None:
        self._intake, self._log, self._outage, self._threads = intake, log, outage, threads
        self._waiting: list[tuple[Request, asyncio.Future[Outcome]]] = []
        self._worker: asyncio.Task[None] | None = None

    def alone(self, request: Request) -> Reply:
        began = self._outage.check()
        try:
            return self._intake.accept(request, self._log)
        except UnavailableError as error:
            self._outage.note(error, began)
            raise

    def join(self, request: Request) -> asyncio.Future[Outcome]:
        loop = asyncio.get_running_loop()
        self._waiting.append((request, answer := loop.create_future()))
        if self._worker is None:
            self._worker = loop.create_task(self._work())
        return answer

    async def _work(self) -> None:
        while self._waiting:
            await self._gather()
            taken, self._waiting = self._waiting[:_MAX_MERGED], self._waiting[_MAX_MERGED:]
            requests = [request for request, _ in taken]
            outcomes = await asyncio.get_running_loop().run_in_executor(self._threads, self._accept, requests)
            for (_, answer), outcome in zip(taken, outcomes, strict=True):
                if not answer.done():
                    answer.set_result(outcome)
        self._worker = None

    async def _gather(self) -> None:
        """Let the event loop take the requests that have come already. It waits for none that has not."""
        until, seen = time.monotonic() + _GATHER_SECONDS, 0
        while seen < len(self._waiting) < _MAX_MERGED and time.monotonic() < until:
            seen = len(self._waiting)
            # One round of the loop to parse them, and one to start their tasks.
            await asyncio.sleep(0)
            await asyncio.sleep(0)

    def _accept(self, requests: list[Request]) -> list[Outcome]:
        try:
            began = self._outage.check()
            outcomes = self._intake.accept_together(requests, self._log)
        except Exception as error:
            return [error] * len(requests)
        self._outage.note(outcomes[-1], began)
        return outcomes


class AdmissionControl:
    def __init__(self, service: Service) -> None:
        self._uploads = Uploads(service.limits.body_bytes)
        self._latest: deque[float] = deque(maxlen=_BUSY_RATE)
        logs = [(stream, log) for stream in service.streams.values() for log in stream.logs]
        # Threads start as they are needed. Small requests never wait for one behind large ones.
        self._merging = ThreadPoolExecutor(len(logs), "merging")
        self._small, self._large = (ThreadPoolExecutor(_THREADS, "intake") for _ in range(2))
        outages = {log.server: _Outage() for _, log in logs}
        self._queues = {log.id: _Queue(stream.intake, log, outages[log.server], self._merging) for stream, log in logs}

    def has_senders(self) -> bool:
        """Whether so many requests came in the last second that reads could slow them."""
        return len(self._latest) == _BUSY_RATE and time.monotonic() - self._latest[0] < 1

    def close(self) -> None:
        for threads in (self._merging, self._small, self._large):
            threads.shutdown(wait=False, cancel_futures=True)

    async def admit(
        self, into: ServedStream, headers: Headers, receive: Receive, read: Reader, cut: Cutter | None
    ) -> Reply:
        key = header(headers, b"idempotency-key")
        if key is not None and not 1 <= len(key) <= _MAX_KEY_LENGTH:
            raise UsageError(f"an Idempotency-Key has 1 to {_MAX_KEY_LENGTH} characters")
        declared = headers.get(b"content-length", b"")
        body = await self._uploads.read(receive, int(declared) if declared.isdigit() else 0)
        arrived = into.deadlines.arrive()
        self._latest.append(time.monotonic())
        try:
            arrival = Arrival(body, arrived)
            request = Request(body, partial(read, arrival), arrived, key)
            queue = self._queues[into.intake.choose_log(key).id]
            outcome = None
            if cut and len(body) <= small.MAX_BYTES:
                request.cut = partial(cut, arrival)
                outcome = await queue.join(request)
            if isinstance(outcome, Exception):
                raise outcome.with_traceback(None)
            if outcome is None:
                threads = self._small if len(body) <= SMALL_BYTES else self._large
                return await asyncio.get_running_loop().run_in_executor(threads, queue.alone, request)
            return outcome
        finally:
            into.deadlines.leave(arrived)
            self._uploads.release(body)
