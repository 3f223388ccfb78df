"""Segment's tracking API, as its server, browser and HTTP clients speak it."""

from __future__ import annotations

import re
from typing import Any

import msgspec
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from stream_dp.engine.serve.intake import Reply
from stream_dp.server.access import is_loopback
from stream_dp.server.trackers.upload import Upload, as_json, events_in, fields_of, value_of

_EVENTS = ("track", "page", "screen")
_NOT_EVENTS = ("identify", "group", "alias")
# The browser's client shortens each call to its first letter.
_TYPES = {f"v1/{name}": kind for kind in (*_EVENTS, "batch") for name in (kind, kind[0])}
_IGNORED = {"v1/m", *(f"v1/{name}" for kind in _NOT_EVENTS for name in (kind, kind[0]))}
_SETTINGS = re.compile(r"v1/projects/(.+)/settings")

EVENT_CALLS = _TYPES.keys()


def unpack(call: str, content: bytes, request: Request) -> Upload:
    body, is_batch = fields_of(content), _TYPES[call] == "batch"
    calls = events_in(body.get("batch", b"")) if is_batch else iter([{"type": as_json(_TYPES[call])} | body])
    events = (each for each in calls if value_of(each, "type") not in _NOT_EVENTS)
    return Upload(value_of(body, "writeKey"), value_of(body, "sentAt"), events, is_batch)


def retry_key(request: Request) -> None:
    """The clients send none."""


def reply(counts: Reply, events: list[Any]) -> Response:
    return Response(msgspec.json.encode({"success": True, **counts}), media_type="application/json")


def refusal(status: int, message: str, headers: dict[str, str], request: Request) -> Response:
    # The clients give up on a 503 after ten attempts, but wait out a 429 for half an hour or more.
    status = 429 if status == 503 else status
    return JSONResponse({"success": False, "code": str(status), "message": message}, status, headers)


def harmless_answer(call: str, request: Request) -> Response | None:
    if found := _SETTINGS.fullmatch(call):
        return JSONResponse(_settings(found[1], request))
    return JSONResponse({"success": True}) if call in _IGNORED else None


def _settings(key: str, request: Request) -> dict[str, Any]:
    """Without `apiHost` the browser would send its events to Segment, and without `sampleRate` its own statistics."""
    base = request.url.path.partition("/projects/")[0]
    # A proxy that ends TLS asks us in plain HTTP.
    protocol = request.url.scheme if is_loopback(request.url.hostname) else "https"
    destination = {"apiKey": key, "apiHost": request.url.netloc + base, "protocol": protocol}
    return {"integrations": {"Segment.io": destination}, "metrics": {"sampleRate": 0}}
