"""Takes senders past FastAPI, whose routing and dependencies cost ten times the rest of a small request.

It calls the same functions as the routes do. A request that `Access` does not pass outright goes the long way, which
words the refusal.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from functools import partial
from types import ModuleType

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from stream_dp.engine.serve.service import ServedStream
from stream_dp.errors import StreamDPError
from stream_dp.server import faults
from stream_dp.server.access import token_in_url
from stream_dp.server.context import Context
from stream_dp.server.routes import events, otlp, trackers
from stream_dp.server.trackers.tracker import Tracker

# Returns None if the request must go the long way.
_Route = Callable[[ServedStream, Scope, Receive], Awaitable[Response | None]]


class SendersShortcut:
    """With `pages` it stands behind `CrossOriginSending`, and so may take requests from web pages too."""

    def __init__(self, app: ASGIApp, context: Context, pages: bool = False) -> None:
        self._app = app
        self._pages = pages
        self._context = context
        self._routes: dict[str, tuple[ServedStream, _Route]] = {}
        for name, stream in context.service.streams.items():
            for route in (events, otlp):
                self._routes[route.PATH.format(stream=name)] = stream, partial(self._with_token, route)
            for vendor, tracker in trackers.TRACKERS.items():
                for call in tracker.EVENT_CALLS:
                    path = trackers.PATH.format(stream=name, tracker=vendor, call=call)
                    self._routes[path] = self._routes[f"{path}/"] = stream, partial(self._with_key, tracker, call)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        found, response = self._routes.get(scope["path"]) if scope.get("method") == "POST" else None, None
        if found and self._context.access.may_come_from(scope, self._pages):
            stream, route = found
            try:
                response = await route(stream, scope, receive)
            except Exception as error:
                response = faults.unforeseen(error)
                stream.refusals.note(response.status_code, "the service failed on the request; see its log")
        await (response or self._app)(scope, receive, send)

    async def _with_token(
        self, route: ModuleType, stream: ServedStream, scope: Scope, receive: Receive
    ) -> Response | None:
        has_other_query = scope["query_string"] and token_in_url(scope) is None
        if has_other_query or not self._context.access.allows(scope, "ingest", stream.registration.name):
            return None
        headers = dict(scope["headers"])
        try:
            response: Response = await route.take(self._context, stream, headers, receive)
        except (StreamDPError, HTTPException) as error:
            response = route.refusal(error, headers)
            stream.refusals.note(response.status_code, faults.describe(error)[1])
        return response

    async def _with_key(
        self, tracker: Tracker, call: str, stream: ServedStream, scope: Scope, receive: Receive
    ) -> Response:
        return await trackers.take(self._context, stream, tracker, call, Request(scope, receive))
