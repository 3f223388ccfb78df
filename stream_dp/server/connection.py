"""uvicorn's HTTP connection, with the limits that it lacks: on the time and size of headers, and of an unread body."""

from __future__ import annotations

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

HEADER_SECONDS = 30.0
_HEADER_BYTES = 64 * 2**10
_TIMED_OUT = b"HTTP/1.1 408 Request Timeout\r\ncontent-length: 0\r\nconnection: close\r\n\r\n"


class BoundedConnection(HttpToolsProtocol):
    """The timer runs until a request's body begins, and over a body that is answered already.

    `uploads` times the rest of a body, and uvicorn the silence between requests.
    """

    _timer: asyncio.TimerHandle | None = None
    _before_body = False
    _header_bytes = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_timer()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._header_bytes += len(data)
        super().data_received(data)
        if self._header_bytes > _HEADER_BYTES:
            self.send_400_response(f"The request's headers are longer than {_HEADER_BYTES:,} bytes.")
        elif self._before_body or self.cycle is None or self.cycle.response_complete:
            self._start_timer()

    def on_message_begin(self) -> None:
        self._before_body = True
        super().on_message_begin()

    def on_body(self, body: bytes) -> None:
        self._note_body()
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._note_body()
        super().on_message_complete()

    def _note_body(self) -> None:
        # Headers can also follow a body that comes in chunks.
        self._header_bytes = 0
        if self._before_body:
            self._before_body = False
            self._stop_timer()

    def _start_timer(self) -> None:
        self._timer = self._timer or self.loop.call_later(HEADER_SECONDS, self._time_out)

    def _stop_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    def _time_out(self) -> None:
        is_replying = self.cycle is not None and self.cycle.response_started and not self.cycle.response_complete
        if self._before_body and not is_replying and not self.transport.is_closing():
            self.transport.write(_TIMED_OUT)
        self.transport.close()
