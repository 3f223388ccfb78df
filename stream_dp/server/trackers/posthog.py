"""PostHog's capture API: the current form of its server clients, the earlier one, and the browser's."""

from __future__ import annotations

import base64
import re
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import unquote_to_bytes

import msgspec
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from stream_dp.engine.serve.intake import Reply
from stream_dp.server.trackers.device_clock import instant_of, set_time
from stream_dp.server.trackers.upload import Event, Upload, as_event, events_in, fields_of, value_of

EVENT_CALLS = ("i/v1/analytics/events", "i/v1/ai/events", "i/v0/e", "e", "batch", "capture")

_NOT_EVENTS = ("$identify", "$set", "$groupidentify", "$create_alias", "$merge_dangerously", "$snapshot")
_NO_FLAGS = {"flags": {}, "featureFlags": {}, "errorsWhileComputingFlags": False}
_SETTINGS = {"supportedCompression": ["gzip-js"], "hasFeatureFlags": False, "autocapture_opt_out": False}
_ANSWERS: dict[str, dict[str, Any]] = {
    "flags|decide": _NO_FLAGS | _SETTINGS,
    "flags/definitions|api/feature_flag/local_evaluation": {"flags": [], "group_type_mapping": {}, "cohorts": {}},
    "array/[^/]+/config": _SETTINGS,
    "api/.+|s|i/v1/(logs|metrics|traces)": {},
}
# The server clients try four times, and wait as long as they are told, up to 30 seconds.
_WAITS = {"1": 3, "2": 15}
_LONGEST_WAIT = 30
# Browsers send a bare array, which must be cut before its key is known.
_LARGEST_ARRAY = 2**20


def unpack(call: str, content: bytes, request: Request) -> Upload:
    content = _as_json(content.strip())
    calls: Iterable[Event]
    if is_array := content.startswith(b"["):
        if len(content) > _LARGEST_ARRAY:
            raise ValueError(len(content))
        calls = list(events_in(content))
        body = calls[0] if calls else {}
    else:
        body = fields_of(content)
        calls = events_in(body["batch"]) if "batch" in body else [body]
    key = value_of(body, "api_key") or value_of(body, "token") or value_of(_properties(body), "token")
    # The body's `created_at` is not renewed for a retry, so it says nothing of the clock.
    sent_at = request.headers.get("posthog-request-timestamp") or value_of(body, "sent_at")
    sent_at = sent_at or request.query_params.get("sent_at") or request.query_params.get("_")
    is_batch = is_array or (isinstance(body, dict) and "batch" in body)
    return Upload(key, sent_at, _events(calls, instant_of(sent_at)), is_batch)


def _as_json(content: bytes) -> bytes:
    """A browser's beacon is in base64, and may be the one field of a form."""
    if content.startswith(b"data="):
        content = unquote_to_bytes(content.removeprefix(b"data="))
    return content if content.startswith((b"{", b"[")) else base64.b64decode(content, validate=True)


def _properties(event: Event) -> Event:
    return as_event(event.get("properties", b"")) if isinstance(event, dict) else b""


def _events(calls: Iterable[Event], sent: int | None) -> Iterator[Event]:
    """The browser's client has the user among the properties, and may give a time as milliseconds before `sent`."""
    for event in calls:
        if value_of(event, "event") in _NOT_EVENTS:
            continue
        if isinstance(event, dict) and "distinct_id" not in event:
            properties = _properties(event)
            if isinstance(properties, dict) and "distinct_id" in properties:
                event["distinct_id"] = properties["distinct_id"]
        offset = value_of(event, "offset")
        if isinstance(offset, int) and sent is not None and value_of(event, "timestamp") is None:
            set_time(event, sent - offset * 10**6)
        yield event


def retry_key(request: Request) -> str | None:
    return request.headers.get("posthog-request-id")


def reply(counts: Reply, events: list[Any]) -> Response:
    """The counts name only the first rejected events. Where others were lost, each of the rest gets a warning."""
    causes = {error["line"]: f"{error['field'] or 'event'}: {error['cause']}" for error in counts["errors"]}
    lost = {fate: counts[fate] for fate in ("late", "skipped", "rejected") if counts[fate]}
    rest = {"result": "ok"}
    if sum(lost.values()) > len(causes):
        details = ", ".join(f"{count} {fate}" for fate, count in lost.items())
        rest = {"result": "warning" if counts["accepted"] else "drop", "details": f"of this batch, {details}"}
    results = {
        uuid: {"result": "drop", "details": causes[line]} if line in causes else rest
        for line, event in enumerate(events, 1)
        if isinstance(uuid := value_of(event, "uuid"), str) and uuid.isascii()
    }
    return Response(msgspec.json.encode({"status": "Ok", "results": results, **counts}), media_type="application/json")


def refusal(status: int, message: str, headers: dict[str, str], request: Request) -> Response:
    # The browser's client retries no status below 500.
    if status in (408, 429, 503):
        wait = _WAITS.get(request.headers.get("posthog-attempt", "1"), _LONGEST_WAIT)
        status, headers = 503, headers | {"Retry-After": str(wait)}
    return JSONResponse({"error": message, "detail": message}, status, headers)


def harmless_answer(call: str, request: Request) -> Response | None:
    if re.fullmatch(r"array/[^/]+/config\.js", call):
        # Finding no settings in the script, the client asks for them as JSON.
        return Response(media_type="text/javascript")
    return next((JSONResponse(answer) for calls, answer in _ANSWERS.items() if re.fullmatch(calls, call)), None)
