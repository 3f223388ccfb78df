"""Vendors' tracking clients. Their write key is an ingest token, and may come in the body, so no router checks it."""

from __future__ import annotations

import base64
from contextlib import suppress

from fastapi import APIRouter, Request, Response
from starlette.exceptions import HTTPException

from stream_dp.engine.serve.service import ServedStream
from stream_dp.errors import InputError, StreamDPError
from stream_dp.ingest import small
from stream_dp.ingest.compression import decompressed
from stream_dp.ingest.formats.json import pieces_of_lines
from stream_dp.ingest.pieces import Piece
from stream_dp.ingest.wanted import Wanted
from stream_dp.server import faults
from stream_dp.server.admission import Arrival, Headers, header
from stream_dp.server.context import Context
from stream_dp.server.trackers import posthog, segment
from stream_dp.server.trackers.device_clock import corrected_events
from stream_dp.server.trackers.tracker import Tracker
from stream_dp.server.trackers.upload import Event, as_line

TRACKERS: dict[str, Tracker] = {"segment": segment, "posthog": posthog}
PATH = "/v1/streams/{stream}/{tracker}/{call}"

# The largest batch that any of the clients makes. A body is decompressed before a key inside it can be checked.
_LARGEST_BODY = 16 * 2**20


def _wrong_key() -> HTTPException:
    """The same for a stream that is not served, so that no key learns of others' streams."""
    return HTTPException(401, "the write key must be an ingest token of the stream in the host, and have no other role")


def _key_in_header(headers: Headers) -> str | None:
    scheme, _, credentials = (header(headers, b"authorization") or "").partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return base64.b64decode(credentials).decode().removesuffix(":")
    return credentials.strip() or None


def _check_key(context: Context, stream: ServedStream, key: object) -> None:
    if not context.access.is_write_key(key if isinstance(key, str) else "", stream.registration.name):
        raise _wrong_key()


async def _take(context: Context, stream: ServedStream, tracker: Tracker, call: str, request: Request) -> Response:
    sent = dict(request.scope["headers"])
    if key := _key_in_header(sent):
        _check_key(context, stream, key)
    compression = header(sent, b"content-encoding")
    limit = min(context.service.limits.body_bytes, _LARGEST_BODY)
    events: list[Event] = []

    def lines(content: bytes, arrived: int) -> list[bytes]:
        given: object = key
        try:
            upload = tracker.unpack(call, content, request)
            _check_key(context, stream, given := key or upload.key)
            events[:] = corrected_events(upload, arrived, stream.registration.spec.stream)
        except ValueError:
            # Without a key, the answer must be the one for a stream that is not served.
            _check_key(context, stream, given)
            raise InputError("the body is not an event or a batch in the form that this route takes") from None
        return list(map(as_line, events))

    def read(arrival: Arrival, _: Wanted) -> list[Piece]:
        # PostHog's browser client does not say that it compresses.
        named = "gzip" if arrival.body.startswith(small.GZIP) else compression
        return pieces_of_lines(lines(decompressed(arrival.body, named, limit), arrival.time), limit)

    def cut(arrival: Arrival, _: Wanted) -> small.SmallRows | None:
        is_gzip = arrival.body.startswith(small.GZIP)
        content = small.gunzipped(arrival.body, limit) if is_gzip else None if compression else arrival.body
        return small.line_rows(lines(content, arrival.time)) if content else None

    headers = {b"content-length": sent.get(b"content-length", b"")}
    if (retry_key := tracker.retry_key(request)) is not None:
        headers[b"idempotency-key"] = retry_key.encode("latin-1")
    return tracker.reply(await context.admission.admit(stream, headers, request.receive, read, cut), events)


def _refusal(tracker: Tracker, error: Exception, request: Request, *streams: ServedStream) -> Response:
    status, message, headers = faults.describe(error)
    response = tracker.refusal(status, message.encode(errors="replace").decode(), headers, request)
    for stream in streams:
        stream.refusals.note(response.status_code, message)
    return response


async def take(context: Context, stream: ServedStream, tracker: Tracker, call: str, request: Request) -> Response:
    """For one of the tracker's `EVENT_CALLS`."""
    try:
        return await _take(context, stream, tracker, call, request)
    except (StreamDPError, HTTPException) as error:
        return _refusal(tracker, error, request, stream)


def routes(context: Context) -> APIRouter:
    router, streams = APIRouter(include_in_schema=False), context.service.streams

    def add_routes(name: str, tracker: Tracker) -> None:
        @router.api_route(PATH.format(stream="{stream}", tracker=name, call="{call:path}"), methods=["GET", "POST"])
        async def answer(stream: str, call: str, request: Request) -> Response:
            if (call := call.rstrip("/")) in tracker.EVENT_CALLS and request.method == "POST":
                if stream not in streams and not context.access.is_open:
                    return _refusal(tracker, _wrong_key(), request)
                return await take(context, context.stream(stream), tracker, call, request)
            if (response := tracker.harmless_answer(call, request)) is None:
                # The path is not quoted, since it may hold a key.
                raise HTTPException(404, f"this is not one of the calls of {name}'s clients that are known here")
            return response

    for name, tracker in TRACKERS.items():
        add_routes(name, tracker)

    @router.post("/v1/batch")
    async def take_by_key(request: Request) -> Response:
        """Segment's Node client drops the path from its host, so the key has to say which stream is meant."""
        key, reached = _key_in_header(dict(request.scope["headers"])), list(streams.values())
        if len(reached) > 1:
            reached = [each for each in reached if context.access.is_write_key(key or "", each.registration.name)]
        if len(reached) == 1:
            return await take(context, reached[0], segment, "v1/batch", request)
        advice = "give Segment's Node client the `path` /v1/streams/STREAM/segment/v1/batch, or one stream's own token"
        return _refusal(segment, HTTPException(400, advice) if reached else _wrong_key(), request, *reached)

    return router
