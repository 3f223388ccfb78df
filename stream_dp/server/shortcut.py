"""Takes senders past FastAPI, whose routing and dependencies cost ten times the rest of a small request.

It calls the same functions as the routes do. A request that `Access.may_send` does not pass outright goes the long
way, which words the refusal.
"""

from __future__ import annotations

from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from stream_dp.errors import StreamDPError
from stream_dp.server import faults
from stream_dp.server.context import Context
from stream_dp.server.routes import events, otlp


class SendersShortcut:
    """With `pages` it stands behind `CrossOriginSending`, and so may take requests from web pages too."""

    def __init__(self, app: ASGIApp, context: Context, pages: bool = False) -> None:
        self._app = app
        self._pages = pages
        self._context = context
        self._routes = {
            route.PATH.format(stream=name): (name, stream, route.take, route.refusal)
            for name, stream in context.service.streams.items()
            for route in (events, otlp)
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        route = self._routes.get(scope["path"]) if scope.get("method") == "POST" else None
        if route is None or scope["query_string"] or not self._context.access.may_send(scope, route[0], self._pages):
            await self._app(scope, receive, send)
            return
        _, stream, take, refusal = route
        headers = dict(scope["headers"])
        try:
            response = await take(self._context, stream, headers, receive)
        except (StreamDPError, HTTPException) as error:
            response = refusal(error, headers)
            stream.refusals.note(response.status_code, faults.describe(error)[1])
        except Exception as error:
            response = faults.unforeseen(error)
            stream.refusals.note(response.status_code, "the service failed on the request; see its log")
        await response(scope, receive, send)
