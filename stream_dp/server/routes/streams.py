"""Readers who browse: what is served, its latest windows, and all of a metric as a spreadsheet."""

import json
from collections.abc import Iterable
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import JSONResponse, StreamingResponse

from stream_dp.engine.serve.service import ServedStream
from stream_dp.server.context import Context
from stream_dp.server.release_reads import csv_download, recent, windows_between
from stream_dp.server.routes.releases import End, Estimates, Sequence, Start
from stream_dp.spec.pins import Pin, digest
from stream_dp.store.ledger.accounts import with_prefix
from stream_dp.store.ledger.amending import superseded
from stream_dp.store.ledger.ledger import Ledger


def _metric_description(name: str, pin: Pin, stats: Iterable[str]) -> dict[str, Any]:
    """`definition` changes whenever the metric does. A pin has the statistics in alphabetical order."""
    optional = {name: str(pin[name]) for name in ("every", "per_user", "start", "end") if name in pin}
    described = {"name": name, "window": pin["window"], "by": pin["by"], "value": pin.get("value")}
    return described | {"stats": list(stats), "definition": digest(pin)[:8]} | optional


def _description(stream: ServedStream, ledger: Ledger) -> dict[str, Any]:
    spec = stream.registration.spec
    [stored] = ledger.read([stream.registration.keys.stream])
    pins = {name: json.loads(pin) for name, pin in sorted(with_prefix(stored, "metric:").items())}

    def described(name: str, stats: Iterable[str]) -> dict[str, Any]:
        """`earlier` has the metric's earlier revisions, oldest first."""
        earlier = [_metric_description(name, each.pin, each.pin["stats"]) for each in superseded(stored, name)]
        return _metric_description(name, pins[name], stats) | ({"earlier": earlier} if earlier else {})

    return {
        "name": spec.stream.name,
        "budget": spec.budget.name,
        "timezone": spec.stream.timezone,
        "latest": stream.releases.latest(),
        "metrics": [described(name, metric.stats) for name, metric in spec.metrics.items()],
        "removed": [described(name, pin["stats"]) for name, pin in pins.items() if name not in spec.metrics],
    }


def routes(context: Context) -> APIRouter:
    router = context.router("read", prefix="/v1/streams")

    @router.get("")
    def list_streams(request: Request) -> JSONResponse:
        """The streams served here, each with its metrics and the sequence number of its latest release."""
        return JSONResponse(
            [_description(stream, context.service.ledger) for stream in context.streams(request).values()]
        )

    @router.get("/{stream}/recent")
    def recent_releases(
        stream: str,
        metric: str,
        after: Sequence = 0,
        limit: Annotated[int, Query(ge=1, le=1000)] = 120,
        start: Start = None,
        end: End = None,
        estimates: Estimates = False,
    ) -> Response:
        """A metric's latest windows, of all or of a range, oldest first: `limit` of them, or as many as make 8 MiB."""
        context.check_metric(stream, metric)
        source = context.source(stream, estimates)
        windows = None if start is None and end is None else windows_between(source.store, metric, start, end)
        return context.read(partial(recent, source, metric, windows, after, limit), estimates, is_quick=windows is None)

    @router.get("/{stream}/releases.csv", response_class=StreamingResponse)
    def download_releases(
        stream: str, metric: str, start: Start = None, end: End = None, estimates: Estimates = False
    ) -> Response:
        """The releases of a metric, with a row for each key and statistic."""
        context.check_metric(stream, metric)
        served = context.stream(stream)
        [pins] = context.service.ledger.read([served.registration.keys.stream])
        revisions = [json.loads(pins[f"metric:{metric}"]), *(each.pin for each in superseded(pins, metric))]
        fields = list(dict.fromkeys(name for pin in revisions for name in pin["by"]))
        name = f"{stream}-{metric}{'-estimates' if estimates else ''}.csv"
        headers = {"Content-Disposition": f'attachment; filename="{name}"'}
        in_range = estimates or start is not None or end is not None
        windows = windows_between(served.releases, metric, start, end) if in_range else None
        work = partial(csv_download, context.source(stream, estimates), metric, fields, windows)
        return context.reader(estimates).download(work, "text/csv", headers)

    return router
