"""Admission control: reads request bodies within bounded memory, notes when each arrived, and hands it on."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable

import anyio
import anyio.to_thread
from fastapi import HTTPException, Request
from starlette.requests import ClientDisconnect

from stream_dp.engine.limits import Limits
from stream_dp.engine.serve import intake
from stream_dp.engine.serve.service import ServedStream
from stream_dp.errors import BacklogError, InputTooLargeError, UnavailableError, UsageError
from stream_dp.ingest.columns import Columns, Fields

_THREADS = 8
# All bodies in memory together may be this many times the largest one.
_BODIES_IN_MEMORY = 4
_SILENT_SECONDS = 30
_MAX_KEY_LENGTH = 256

Reader = Callable[[bytes, Fields], Iterable[Columns]]


class AdmissionControl:
    def __init__(self, limits: Limits) -> None:
        self._limit = limits.body_bytes
        self._held = 0
        self._threads = anyio.CapacityLimiter(_THREADS)
        self._outage: tuple[float, str] = (0.0, "")

    async def admit(self, request: Request, into: ServedStream, read: Reader) -> intake.Reply:
        key = request.headers.get("idempotency-key")
        if key is not None and not 1 <= len(key) <= _MAX_KEY_LENGTH:
            raise UsageError(f"an Idempotency-Key has 1 to {_MAX_KEY_LENGTH} characters")
        declared = request.headers.get("content-length", "")
        self._check_size(int(declared) if declared.isdecimal() else 0)
        chunks: list[bytes] = []
        size = 0
        try:
            with anyio.fail_after(_SILENT_SECONDS) as patience:
                async for chunk in request.stream():
                    patience.deadline = anyio.current_time() + _SILENT_SECONDS
                    size += len(chunk)
                    self._held += len(chunk)
                    self._check_size(size)
                    chunks.append(chunk)
            with into.deadlines.arrival() as arrived:
                body = b"".join(chunks)
                chunks.clear()
                work = intake.Request(body, lambda fields: read(body, fields), arrived, key)
                return await anyio.to_thread.run_sync(self._accept, into.intake, work, limiter=self._threads)
        except (TimeoutError, ClientDisconnect):
            raise HTTPException(408, "the body did not arrive in full; nothing of it was taken") from None
        finally:
            self._held -= size

    def _check_size(self, size: int) -> None:
        if size > self._limit:
            raise InputTooLargeError(f"the body is larger than the limit of {self._limit:,} bytes; send it in parts")
        if self._held > _BODIES_IN_MEMORY * self._limit:
            raise BacklogError("too many large requests are in progress; try again shortly")

    def _accept(self, into: intake.Intake, work: intake.Request) -> intake.Reply:
        """Requests that queued behind one that waited out a stalled Redis do not each wait again."""
        until, message = self._outage
        if time.monotonic() < until:
            raise UnavailableError(message)
        began = time.monotonic()
        try:
            return into.accept(work)
        except UnavailableError as error:
            if not isinstance(error, BacklogError) and time.monotonic() - began > 1:
                self._outage = time.monotonic() + 0.5, str(error)
            raise
