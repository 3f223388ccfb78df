"""Readers of releases."""

from collections.abc import AsyncIterator
from functools import partial
from typing import Annotated

import msgspec
from fastapi import APIRouter, Header, HTTPException, Query, Request, Response
from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from stream_dp.analysis.rollup import Selection
from stream_dp.errors import BacklogError
from stream_dp.reports.rollups import stored_rollup
from stream_dp.server.context import Context
from stream_dp.server.heavy_work import as_json

Sequence = Annotated[int, Query(ge=0, lt=2**53, description="Only releases with a higher sequence number.")]
Names = Annotated[list[str] | None, Query()]


class _Subscription(StreamingResponse):
    """Counts as a subscriber for exactly as long as it is being sent. It ends if its token is withdrawn."""

    def __init__(self, context: Context, request: Request, stream: str, after: int, metric: str | None) -> None:
        async def events() -> AsyncIterator[bytes | memoryview]:
            async for chunk in context.feeds[stream].events(after, metric):
                if not context.access.allows(request.scope, "read", stream):
                    return
                yield chunk

        headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
        super().__init__(events(), 200, headers, "text/event-stream")
        self._context = context

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        limit = self._context.service.limits.subscribers
        if self._context.subscribers >= limit:
            raise BacklogError(f"this process has its limit of {limit:,} subscribers; try again later", 5)
        self._context.subscribers += 1
        try:
            await super().__call__(scope, receive, send)
        finally:
            self._context.subscribers -= 1


def routes(context: Context) -> APIRouter:
    router = context.router("read", prefix="/v1/streams/{stream}")

    def check_metric(stream: str, metric: str | None) -> None:
        served = context.stream(stream)
        if metric is not None and metric not in served.registration.spec.metrics:
            known = served.releases.metrics()
            if metric not in known:
                raise HTTPException(404, f"{stream} has no metric {metric[:64]!r}, only {', '.join(known)}")

    @router.get("/releases")
    def list_releases(
        stream: str, metric: str | None = None, after: Sequence = 0, limit: Annotated[int, Query(ge=1)] = 100
    ) -> Response:
        """A page of releases, oldest first. `next` is the `after` of the next page, or null at the end."""
        check_metric(stream, metric)
        page = context.stream(stream).releases.page(after, min(limit, 1000), metric)
        body = {
            "releases": [msgspec.Raw(document) for _, document in page.releases],
            "next": page.releases[-1][0] if page.more else None,
        }
        return Response(msgspec.json.encode(body), media_type="application/json")

    @router.get("/subscribe")
    def subscribe(
        request: Request,
        stream: str,
        metric: str | None = None,
        after: Sequence = 0,
        last_event_id: Annotated[int | None, Header(ge=0, lt=2**53)] = None,
    ) -> Response:
        """Server-sent events: every release so far, then each new one. An event's id is its sequence number."""
        check_metric(stream, metric)
        return _Subscription(context, request, stream, after if last_event_id is None else last_event_id, metric)

    @router.get("/rollup")
    def roll_up(
        stream: str,
        metric: str,
        start: Annotated[str | None, Query(alias="from")] = None,
        end: Annotated[str | None, Query(alias="to")] = None,
        by: Names = None,
        stats: Names = None,
        where: Names = None,
    ) -> Response:
        """Add up a metric's releases over windows, and over the key fields that `by` leaves out. It is free."""
        check_metric(stream, metric)
        selection = Selection.parse(by, stats, where)
        store = context.stream(stream).releases
        return context.heavy.response(partial(as_json, stored_rollup, store, metric, start, end, selection))

    return router
