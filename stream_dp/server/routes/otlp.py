"""OpenTelemetry exporters: OTLP/HTTP logs, with the protocol's own replies."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Iterator
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException
from starlette.types import Receive

from stream_dp.engine.serve import intake
from stream_dp.engine.serve.service import ServedStream
from stream_dp.errors import StreamDPError, UnsupportedFormatError
from stream_dp.ingest.formats.otlp import json, protobuf
from stream_dp.ingest.formats.otlp.export import Export, encoding_for
from stream_dp.ingest.pieces import Piece
from stream_dp.ingest.small import SmallRows, export_rows
from stream_dp.ingest.wanted import Wanted
from stream_dp.server import faults
from stream_dp.server.admission import Arrival, Headers, header
from stream_dp.server.context import Context

PATH = "/v1/streams/{stream}/otlp/v1/logs"

_DESCRIPTION: dict[str, Any] = {
    "requestBody": {"required": True, "content": {protobuf.CONTENT_TYPE: {}, json.CONTENT_TYPE: {}}}
}
# Exporters retry on 429, 502, 503 and 504 only, and the protocol's one status for bad data is 400.
_STATUSES = {408: 503, 422: 400}
# Python's exporter waits as long as it is told, at most five times, and by default within 10 seconds. So it gives up
# after 5 seconds if it is told 1, and after 9 if it is told 3.
_SHORTEST_RETRY_SECONDS = 3
_LOSSES = {
    "rejected": "rejected",
    "late": "late (their window had closed)",
    "skipped": "skipped (no user, no time, or a time outside the budget's period)",
}


def refusal(error: Exception, request_headers: Headers) -> Response:
    status, message, headers = faults.describe(error)
    if "Retry-After" in headers:
        headers["Retry-After"] = str(max(int(headers["Retry-After"]), _SHORTEST_RETRY_SECONDS))
    encoding = encoding_for(header(request_headers, b"content-type")) or protobuf
    content = encoding.status(message.encode(errors="replace").decode())
    return Response(content, _STATUSES.get(status, status), headers, encoding.CONTENT_TYPE)


class _StatusRoute(APIRoute):
    """Errors are `Status` messages in the request's encoding, also those from the check of the token."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_or_explain(request: Request) -> Response:
            try:
                return await handle(request)
            except (StreamDPError, HTTPException) as error:
                return faults.noted(request, error, refusal(error, dict(request.scope["headers"])))

        return handle_or_explain


def _explanation(reply: intake.Reply, export: Export | None) -> str:
    notes = [f"{reply[fate]:,} {words}" for fate, words in _LOSSES.items() if reply[fate]]
    if partly_late := reply.get("partly_late"):
        notes.append(f"{partly_late:,} accepted, but too late for some metrics")
    if export and not any(reply[fate] for fate in ("accepted", *_LOSSES)) and export.is_misspelled():
        notes.append("no record was found: in OTLP's JSON, keys are in lowerCamelCase, such as resourceLogs")
    for error in reply["errors"]:
        field = f"{error['field']}: " if error["field"] else ""
        notes.append(f"record {error['line']}: {field}{error['cause']}")
    return "; ".join(notes)


async def take(context: Context, stream: ServedStream, headers: Headers, receive: Receive) -> Response:
    encoding = encoding_for(header(headers, b"content-type"))
    if encoding is None:
        raise UnsupportedFormatError(f"OTLP has the Content-Type {protobuf.CONTENT_TYPE} or {json.CONTENT_TYPE}")
    compression, limit = header(headers, b"content-encoding"), context.service.limits.body_bytes
    export = None

    def read(arrival: Arrival, wanted: Wanted) -> Iterator[Piece]:
        nonlocal export
        export = Export(arrival.body, encoding, compression, limit)
        return export.pieces(wanted)

    def cut(arrival: Arrival, wanted: Wanted) -> SmallRows | None:
        return export_rows(arrival.body, encoding, compression, wanted, limit)

    # No idempotency key is made from the body: one user's record would then decide how others' count.
    reply = await context.admission.admit(stream, headers, receive, read, cut)
    content = encoding.response(sum(reply[fate] for fate in _LOSSES), _explanation(reply, export))
    return Response(content, media_type=encoding.CONTENT_TYPE)


def routes(context: Context) -> APIRouter:
    router = context.router("ingest", route_class=_StatusRoute)

    @router.post(PATH, openapi_extra=_DESCRIPTION)
    async def export_logs(stream: str, request: Request) -> Response:
        """Store OpenTelemetry log records as events. Those that are not accepted are a partial success."""
        return await take(context, context.stream(stream), dict(request.scope["headers"]), request.receive)

    both = APIRouter()
    both.include_router(router)
    both.include_router(_wrong_addresses())
    return both


def _wrong_addresses() -> APIRouter:
    """Where an exporter posts if its endpoint or its signal is wrong. These need no token, and name no stream."""
    router = APIRouter(route_class=_StatusRoute, include_in_schema=False)

    async def explain(request: Request) -> Response:
        if request.url.path.endswith(("/traces", "/metrics")):
            raise HTTPException(404, "stream-dp takes OpenTelemetry logs and events, not traces or metrics; set "
                                "OTEL_TRACES_EXPORTER=none and OTEL_METRICS_EXPORTER=none")  # fmt: skip
        raise HTTPException(404, "logs go to /v1/streams/STREAM/otlp/v1/logs; end OTEL_EXPORTER_OTLP_ENDPOINT with "
                            "/v1/streams/STREAM/otlp, or OTEL_EXPORTER_OTLP_LOGS_ENDPOINT with that path")  # fmt: skip

    paths = ["/v1/logs", "/v1/streams/{stream}/v1/logs", "/v1/streams/{stream}/otlp"]
    paths += [f"{base}/v1/{signal}" for base in ("", "/v1/streams/{stream}/otlp") for signal in ("traces", "metrics")]
    for path in paths:
        router.add_api_route(path, explain, methods=["POST"])
    return router
