"""Lets web pages of the origins in `--allow-origin` send events. They get no other route."""

from __future__ import annotations

import re
from collections.abc import Collection

from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from stream_dp.errors import UsageError

ANY_ORIGIN = "*"

_ORIGIN = re.compile(r"[a-z][a-z0-9+.-]*://([a-z0-9_.-]+|\[[0-9a-f:]+\])(:[0-9]{1,5})?")
_SENDING = re.compile(r"/v1/streams/[^/]+/(events|otlp/v1/logs|(segment|posthog)/.*)")
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}


def as_browsers_write(origin: str) -> str:
    text = origin.strip().lower().removesuffix("/")
    if text != ANY_ORIGIN and not _ORIGIN.fullmatch(text):
        raise UsageError(f"--allow-origin {origin!r} is not an origin; write it as https://shop.example, with no path")
    return text.removesuffix(_DEFAULT_PORTS.get(text.partition(":")[0], ""))


def is_sending(scope: Scope) -> bool:
    return scope["type"] == "http" and _SENDING.fullmatch(scope["path"]) is not None


class CrossOriginSending:
    """Answers a browser's preflight request, and lets the page read the reply to its own events."""

    def __init__(self, app: ASGIApp, origins: Collection[str]) -> None:
        self._app = app
        # A beacon always asks to bring the page's cookies. The service reads none.
        self._sending = CORSMiddleware(
            app,
            list(origins),
            allow_methods=["GET", "POST"],
            allow_headers=["*"],
            allow_credentials=True,
            expose_headers=["Retry-After"],
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (self._sending if is_sending(scope) else self._app)(scope, receive, send)
