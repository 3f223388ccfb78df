"""Senders."""

from collections.abc import Iterator
from typing import Any

from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse

from stream_dp.ingest.columns import Columns, Fields
from stream_dp.ingest.sources.inputs import body_pieces
from stream_dp.server.context import Context
from stream_dp.server.routes import otlp

_TYPES = ("application/x-ndjson", "application/json", "text/csv", "application/msgpack")
_DESCRIPTION: dict[str, Any] = {
    "requestBody": {"required": True, "content": {name: {} for name in _TYPES}},
    "parameters": [{"name": "Idempotency-Key", "in": "header", "schema": {"type": "string"}}],
}


def routes(context: Context) -> APIRouter:
    router = context.router("ingest")

    @router.post("/v1/streams/{stream}/events", openapi_extra=_DESCRIPTION)
    async def send_events(stream: str, request: Request) -> JSONResponse:
        """Store a batch of events. Replies with how many were accepted, late, skipped and rejected."""
        kind, encoding = request.headers.get("content-type"), request.headers.get("content-encoding")

        def read(body: bytes, fields: Fields) -> Iterator[Columns]:
            for piece in body_pieces(body, kind, encoding, fields, limit=context.service.limits.body_bytes):
                yield piece.read()

        return JSONResponse(await context.admission.admit(request, context.stream(stream), read))

    both = APIRouter()
    both.include_router(router)
    both.include_router(otlp.routes(context))
    return both
