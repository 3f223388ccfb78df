"""Readers of releases."""

from collections.abc import AsyncIterator
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Header, Query, Request, Response
from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from stream_dp.analysis.rollup import RollupChoice
from stream_dp.errors import BacklogError, UsageError
from stream_dp.reports.experiments import stored_comparison
from stream_dp.reports.rollups import stored_rollup
from stream_dp.server import release_reads
from stream_dp.server.context import Context
from stream_dp.server.release_reads import as_json

Sequence = Annotated[int, Query(ge=0, lt=2**53, description="Only releases with a higher sequence number.")]
Names = Annotated[list[str] | None, Query()]
Start = Annotated[str | None, Query(alias="from", description="Only windows that start at or after this time.")]
End = Annotated[str | None, Query(alias="to", description="Only windows that end at or before this time.")]
Estimates = Annotated[bool, Query(description="Estimates of the true values, in place of the noisy releases.")]


class _Subscription(StreamingResponse):
    """Counts as a subscriber for exactly as long as it is being sent. It ends if its token is withdrawn."""

    def __init__(
        self, context: Context, request: Request, stream: str, after: int, metric: str | None, estimates: bool
    ) -> None:
        async def estimated(documents: list[bytes]) -> list[bytes]:
            work = partial(release_reads.converted, context.source(stream, estimates), documents)
            return await context.reader(estimates).in_turn(work)

        async def events() -> AsyncIterator[bytes | memoryview]:
            async for chunk in context.feeds[stream].events(after, metric, estimated if estimates else None):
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

    @router.get("/releases")
    def list_releases(
        stream: str,
        metric: str | None = None,
        after: Sequence = 0,
        limit: Annotated[int, Query(ge=1)] = 100,
        start: Start = None,
        end: End = None,
        estimates: Estimates = False,
    ) -> Response:
        """A page of releases, oldest first. `next` is the `after` of the next page, or null at the end."""
        context.check_metric(stream, metric)
        source, ranges = context.source(stream, estimates), None
        if start is not None or end is not None:
            metrics = source.store.metrics() if metric is None else [metric]
            ranges = {name: release_reads.windows_between(source.store, name, start, end) for name in metrics}
        work = partial(release_reads.listing, source, metric, ranges, after, min(limit, 1000))
        return context.read(work, estimates, is_quick=ranges is None)

    @router.get("/subscribe")
    def subscribe(
        request: Request,
        stream: str,
        metric: str | None = None,
        after: Sequence = 0,
        last_event_id: Annotated[int | None, Header(ge=0, lt=2**53)] = None,
        estimates: Estimates = False,
    ) -> Response:
        """Server-sent events: every release so far, then each new one. An event's id is its sequence number."""
        context.check_metric(stream, metric)
        return _Subscription(
            context, request, stream, after if last_event_id is None else last_event_id, metric, estimates
        )

    @router.get("/rollup")
    def roll_up(
        stream: str,
        metric: str,
        start: Start = None,
        end: End = None,
        by: Names = None,
        stats: Names = None,
        where: Names = None,
        trim: Annotated[bool, Query(description="Narrow the range to the releases that lie wholly in it.")] = False,
        estimates: Annotated[bool, Query(include_in_schema=False)] = False,
    ) -> Response:
        """Add up a metric's releases over windows, and over the key fields that `by` leaves out. It is free."""
        context.check_metric(stream, metric)
        if estimates:
            raise UsageError("a roll-up adds the releases themselves, in which noise averages out; drop `estimates`")
        selection = RollupChoice.parse(by, stats, where)
        store = context.stream(stream).releases
        return context.heavy.response(partial(as_json, stored_rollup, store, metric, start, end, selection, trim))

    @router.get("/compare")
    def compare(
        stream: str,
        metric: str,
        control: Annotated[str, Query(description="The key that the others are compared with.")],
        field: Annotated[str | None, Query(description="The key field, if several have the control.")] = None,
        step: Annotated[int | None, Query(description="The step of a funnel. Default: the last.")] = None,
        end: Annotated[str | None, Query(alias="to", description="The window's end. Default: the latest.")] = None,
    ) -> Response:
        """Each key's difference from a control, with intervals that cover sampling and noise. It is free."""
        context.check_metric(stream, metric)
        store = context.stream(stream).releases
        return context.heavy.response(partial(as_json, stored_comparison, store, metric, end, control, field, step))

    return router
