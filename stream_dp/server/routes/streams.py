"""Readers who browse: what is served, its latest windows, and all of a metric as a spreadsheet."""

import json
from functools import partial
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import JSONResponse, StreamingResponse

from stream_dp.engine.serve.service import ServedStream
from stream_dp.server.context import Context
from stream_dp.server.heavy_work import csv_page
from stream_dp.store.ledger.releases import PAGE_BYTES

_RECENT_WINDOWS = 120


def _description(stream: ServedStream) -> dict[str, Any]:
    spec = stream.registration.spec
    metrics = [
        {"name": name, "window": str(metric.window), "by": metric.by, "value": metric.value, "stats": metric.stats}
        for name, metric in spec.metrics.items()
    ]
    return {
        "name": spec.stream.name,
        "budget": spec.budget.name,
        "latest": stream.releases.latest(),
        "metrics": metrics,
    }


def routes(context: Context) -> APIRouter:
    router = context.router("read", prefix="/v1/streams")

    @router.get("")
    def list_streams(request: Request) -> JSONResponse:
        """The streams served here, each with its metrics and the sequence number of its latest release."""
        return JSONResponse([_description(stream) for stream in context.streams(request).values()])

    @router.get("/{stream}/recent")
    def recent_releases(stream: str, metric: str, after: Annotated[int, Query(ge=0)] = 0) -> Response:
        """The releases of a metric's latest 120 windows, or as many of the latest as make 8 MiB, oldest first."""
        context.check_metric(stream, metric)
        store, documents, size = context.stream(stream).releases, [], 0
        for sequence in reversed(store.last_sequences(metric, _RECENT_WINDOWS)):
            if sequence > after and size < PAGE_BYTES:
                documents.append(msgspec.Raw(store.get(sequence)))
                size += len(documents[-1])
        return Response(msgspec.json.encode({"releases": documents[::-1]}), media_type="application/json")

    @router.get("/{stream}/releases.csv", response_class=StreamingResponse)
    def download_releases(stream: str, metric: str) -> Response:
        """Every release of a metric, with a row for each key and statistic."""
        context.check_metric(stream, metric)
        served = context.stream(stream)
        [pins] = context.service.ledger.read([served.registration.keys.stream])
        fields = json.loads(pins[f"metric:{metric}"])["by"]
        headers = {"Content-Disposition": f'attachment; filename="{stream}-{metric}.csv"'}
        return context.heavy.download(partial(csv_page, served.releases, metric, fields), "text/csv", headers)

    return router
