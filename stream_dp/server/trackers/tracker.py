"""What a vendor's module provides."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, Protocol

from starlette.requests import Request
from starlette.responses import Response

from stream_dp.engine.serve.intake import Reply
from stream_dp.server.trackers.upload import Upload


class Tracker(Protocol):
    """A `call` is the part of a path that follows the host which the client was given, with no slash at its end."""

    @property
    def EVENT_CALLS(self) -> Collection[str]:
        """The calls that carry events."""

    def unpack(self, call: str, content: bytes, request: Request) -> Upload:
        """`content` is the decompressed body. Raises ValueError if it is not in the vendor's form."""

    def retry_key(self, request: Request) -> str | None:
        """An idempotency key, if the client repeats one with each attempt."""

    def reply(self, counts: Reply, events: list[Any]) -> Response:
        """For a request that was taken. `events` are those of its upload, in the order of the lines in `counts`."""

    def refusal(self, status: int, message: str, headers: dict[str, str], request: Request) -> Response:
        """Given what `/events` would have said."""

    def harmless_answer(self, call: str, request: Request) -> Response | None:
        """For a call that carries no events. None if the call is unknown."""
