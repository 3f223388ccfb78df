"""Prometheus, and the operator's exact figures."""

from dataclasses import asdict
from functools import partial
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse

from stream_dp.reports.budgets import budget_statuses
from stream_dp.reports.operator_status import OperatorStatus, read_operator_status
from stream_dp.server import release_reads
from stream_dp.server.context import Context
from stream_dp.server.prometheus import exposition, service


def routes(context: Context) -> APIRouter:
    read, admin = context.router("read"), context.router("admin")
    ledger, streams = context.service.ledger, context.service.streams

    def pipelines() -> list[OperatorStatus]:
        context.service.store_refusals()
        return [read_operator_status(ledger, stream.registration, stream.logs) for stream in streams.values()]

    @admin.get("/v1/pipeline")
    def pipeline() -> JSONResponse:
        """Exact figures for each stream: rows by fate and cause, refusals, lag, overdue releases and the lease."""
        return JSONResponse([asdict(each) for each in pipelines()])

    @admin.get("/metrics", response_class=PlainTextResponse)
    def service_metrics() -> Response:
        """Budgets, releases and the pipeline, for Prometheus. Every process of a service gives the same figures."""
        page = exposition.Page()
        for status in budget_statuses(ledger):
            service.add_budget(page, status, *context.burn_down.releases(status["name"]))
        for each in pipelines():
            service.add_pipeline(page, each)
        service.add_capacity(page, context.service.capacity.read())
        return Response(page.encode(), media_type=exposition.CONTENT_TYPE)

    @read.get("/metrics/releases", response_class=PlainTextResponse)
    def latest_values(
        request: Request,
        stream: str | None = None,
        metric: str | None = None,
        limit: Annotated[int, Query(ge=0, le=100_000, description="The most series of noisy values.")] = 3000,
        estimates: Annotated[bool, Query(description="Estimates and changes, in place of noisy values.")] = False,
    ) -> Response:
        """The noisy values of each metric's latest window, for Prometheus."""
        chosen = [
            (context.source(each.registration.name, estimates), name)
            for each in (context.streams(request).values() if stream is None else [context.stream(stream)])
            for name in each.registration.spec.metrics
            if metric in (None, name)
        ]
        if metric is not None and not chosen:
            raise HTTPException(404, f"no metric {metric[:64]!r} is served here; /v1/streams lists those that are")
        work = partial(release_reads.latest_values, chosen, limit, estimates)
        return context.reader(estimates).response(work, exposition.CONTENT_TYPE)

    router = APIRouter()
    router.include_router(read)
    router.include_router(admin)
    return router
