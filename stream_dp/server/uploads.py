"""Reads request bodies within bounded memory and time, so that no sender can keep the others out."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass

from starlette.exceptions import HTTPException
from starlette.types import Message, Receive

from stream_dp.engine.limits import BODIES_IN_MEMORY
from stream_dp.errors import BacklogError, InputTooLargeError

# A body must keep this pace, and one at which its bytes so far would have come within `BODY_SECONDS`. It may fall
# `LAG_SECONDS` behind, and must end within `BODY_SECONDS`.
BYTES_A_SECOND = 4096
LAG_SECONDS = 30.0
BODY_SECONDS = 600.0
# When room is short, a body may fall only this far behind.
_CROWDED_LAG_SECONDS = 2.0
SMALL_BYTES = 64 * 2**10
_SMALL_ROOM = 64 * 2**20

_BUSY = "too many {} requests are in progress; try again shortly"


@dataclass(eq=False, slots=True)
class _Upload:
    """A large body on its way in. `paid_until` is the time up to which it has kept its pace."""

    timeout: asyncio.Timeout
    paid_until: float
    held: int = 0


class Uploads:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._small = 0
        self._large = 0
        self._arriving: set[_Upload] = set()

    async def read(self, receive: Receive, declared: int) -> bytes:
        """The whole body. Give it back with `release`."""
        self._check_size(declared)
        # The connection times the wait for the first bytes, so a body that comes whole needs no timer.
        message = await receive()
        body: bytes = message.get("body", b"")
        if message["type"] != "http.request" or message.get("more_body") or len(body) > SMALL_BYTES:
            body = await self._read_on(message, receive)
        if len(body) <= SMALL_BYTES:
            self._check_size(len(body))
            if self._small > _SMALL_ROOM:
                raise BacklogError(_BUSY.format("small"))
            self._small += len(body)
        return body

    async def _read_on(self, message: Message, receive: Receive) -> bytes:
        clock, chunks, size = asyncio.get_running_loop().time, [], 0
        began = clock()
        upload = _Upload(asyncio.timeout(None), began)
        try:
            async with upload.timeout:
                while message["type"] == "http.request":
                    chunks.append(chunk := message.get("body", b""))
                    size += len(chunk)
                    self._check_size(size)
                    if size > SMALL_BYTES:
                        self._hold(upload, size, clock())
                    if not message.get("more_body"):
                        return b"".join(chunks)
                    earned = len(chunk) / max(BYTES_A_SECOND, size / BODY_SECONDS)
                    upload.paid_until = min(upload.paid_until + earned, clock())
                    upload.timeout.reschedule(min(upload.paid_until + LAG_SECONDS, began + BODY_SECONDS))
                    message = await receive()
                raise TimeoutError
        except BaseException as error:
            self._large -= upload.held
            if isinstance(error, TimeoutError):
                raise HTTPException(408, "the body came too slowly, or not in full; nothing of it was taken") from None
            raise
        finally:
            self._arriving.discard(upload)

    def release(self, body: bytes) -> None:
        if len(body) <= SMALL_BYTES:
            self._small -= len(body)
        else:
            self._large -= len(body)

    def _check_size(self, size: int) -> None:
        if size > self._limit:
            raise InputTooLargeError(f"the body is larger than the limit of {self._limit:,} bytes; send it in parts")

    def _hold(self, upload: _Upload, size: int, now: float) -> None:
        """Count the upload as `size` bytes. If there is no room, those that have fallen behind give up theirs."""
        self._large += size - upload.held
        upload.held = size
        self._arriving.add(upload)
        room = BODIES_IN_MEMORY * self._limit
        for other in sorted(self._arriving, key=lambda each: each.paid_until) if self._large > room else ():
            if self._large > room and other is not upload and now - other.paid_until > _CROWDED_LAG_SECONDS:
                self._arriving.discard(other)
                self._large, other.held = self._large - other.held, 0
                if not other.timeout.expired():
                    other.timeout.reschedule(now - 1)
        if self._large > room:
            raise BacklogError(_BUSY.format("large"))
