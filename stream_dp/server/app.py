"""The routes, put together."""

from __future__ import annotations

from importlib.metadata import version

from fastapi import Depends, FastAPI
from fastapi.responses import JSONResponse

from stream_dp.server import faults
from stream_dp.server.context import Context
from stream_dp.server.origins import CrossOriginSending
from stream_dp.server.routes import (
    accounting,
    budgets,
    dashboard,
    events,
    health,
    losses,
    monitoring,
    releases,
    streams,
    trackers,
)
from stream_dp.server.shortcut import SendersShortcut

_ROUTES = (events, trackers, streams, releases, budgets, accounting, losses, monitoring, health, dashboard)


def build_app(context: Context) -> FastAPI:
    # FastAPI's own pages load scripts from elsewhere, and its own description route skips our guard.
    app = FastAPI(
        title="stream-dp",
        version=version("stream-dp"),
        openapi_url=None,
        dependencies=[Depends(context.access.refuse_foreign_pages)],
    )
    faults.install(app, context.note_refusal)
    if context.access.origins:
        # What is added last runs first.
        app.add_middleware(SendersShortcut, context=context, pages=True)
        app.add_middleware(CrossOriginSending, origins=context.access.origins)
    for module in _ROUTES:
        app.include_router(module.routes(context))
    app.add_api_route("/openapi.json", lambda: JSONResponse(app.openapi()), include_in_schema=False)
    return app
