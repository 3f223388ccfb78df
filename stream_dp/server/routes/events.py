"""Senders."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import msgspec
from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from starlette.types import Receive

from stream_dp.engine.serve.service import ServedStream
from stream_dp.ingest.columns import Columns, Fields
from stream_dp.ingest.small import Rows, body_rows, may_merge
from stream_dp.ingest.sources.inputs import body_pieces
from stream_dp.server import faults
from stream_dp.server.admission import Headers, header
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

    def read(body: bytes, fields: Fields) -> Iterator[Columns]:
        for piece in body_pieces(body, kind, encoding, fields, limit=limit):
            yield piece.read()

    def cut(body: bytes, fields: Fields) -> Rows | None:
        return body_rows(body, kind, encoding, fields, limit)

    reply = await context.admission.admit(stream, headers, receive, read, cut if may_merge(kind) else None)
    return Response(msgspec.json.encode(reply), media_type="application/json")


def refusal(error: Exception, _: Headers) -> Response:
    return faults.refusal(error)


def routes(context: Context) -> APIRouter:
    router = context.router("ingest")

    @router.post(PATH, openapi_extra=_DESCRIPTION, response_class=JSONResponse)
    async def send_events(stream: str, request: Request) -> Response:
        """Store a batch of events. Replies with how many were accepted, late, skipped and rejected."""
        return await take(context, context.stream(stream), dict(request.scope["headers"]), request.receive)

    both = APIRouter()
    both.include_router(router)
    both.include_router(otlp.routes(context))
    return both
