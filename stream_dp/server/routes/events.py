"""Senders."""

from __future__ import annotations

from typing import Any

import msgspec
from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from starlette.types import Receive

from stream_dp.engine.serve.service import ServedStream
from stream_dp.ingest.pieces import Piece
from stream_dp.ingest.small import SmallRows, body_rows, may_merge
from stream_dp.ingest.sources.inputs import body_pieces
from stream_dp.ingest.wanted import Wanted
from stream_dp.server import faults
from stream_dp.server.admission import Arrival, Headers, header
from stream_dp.server.context import Context
from stream_dp.server.routes import otlp

PATH = "/v1/streams/{stream}/events"

_TYPES = ("application/x-ndjson", "application/json", "text/csv", "application/msgpack")
_DESCRIPTION: dict[str, Any] = {
    "requestBody": {"required": True, "content": {name: {} for name in _TYPES}},
    "parameters": [{"name": "Idempotency-Key", "in": "header", "schema": {"type": "string"}}],
}


async def take(context: Context, stream: ServedStream, headers: Headers, receive: Receive) -> Response:
    kind, encoding = header(headers, b"content-type"), header(headers, b"content-encoding")
    limit = context.service.limits.body_bytes

    def read(arrival: Arrival, wanted: Wanted) -> list[Piece]:
        return body_pieces(arrival.body, kind, encoding, wanted, limit=limit)

    def cut(arrival: Arrival, wanted: Wanted) -> SmallRows | None:
        return body_rows(arrival.body, kind, encoding, wanted, limit)

    is_mergeable = may_merge(kind, stream.intake.wanted)
    reply = await context.admission.admit(stream, headers, receive, read, cut if is_mergeable else None)
    return Response(msgspec.json.encode(reply), media_type="application/json")


def refusal(error: Exception, _: Headers) -> Response:
    return faults.refusal(error)


def routes(context: Context) -> APIRouter:
    router = context.router("ingest")

    @router.post(PATH, openapi_extra=_DESCRIPTION, response_class=JSONResponse)
    async def send_events(stream: str, request: Request) -> Response:
        """Store a batch of events. Replies with how many were accepted, late, skipped and rejected."""
        return await take(context, context.stream(stream), dict(request.scope["headers"]), request.receive)

    @router.get("/v1/streams/{stream}/input")
    async def describe_input(stream: str) -> dict[str, Any]:
        """The fields that the stream reads, and the settings by which its input is cut into rows."""
        wanted = context.stream(stream).intake.wanted
        return {name: getattr(wanted, name) for name in ("fields", "user", "lists", "encoding", "quoting", "records")}

    both = APIRouter()
    both.include_router(router)
    both.include_router(otlp.routes(context))
    return both
