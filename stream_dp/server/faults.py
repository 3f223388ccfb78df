"""Errors as HTTP replies: a status, and `{"error": message}`."""

from __future__ import annotations

import logging
import math
import traceback
from collections.abc import Callable

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stream_dp import errors

log = logging.getLogger(__name__)

# The first class that matches decides.
_STATUSES: tuple[tuple[type[Exception], int], ...] = (
    (errors.InputTooLargeError, 413),
    (errors.UnsupportedFormatError, 415),
    (errors.KeyReusedError, 422),
    (errors.FieldsChangedError, 412),
    (errors.InputError, 400),
    (errors.RollupError, 409),
    (errors.ComparisonError, 409),
    (errors.UsageError, 422),
    (errors.BacklogError, 429),
    (errors.StreamDPError, 503),
)


def describe(error: Exception) -> tuple[int, str, dict[str, str]]:
    """Status, message and headers."""
    if isinstance(error, HTTPException):
        return error.status_code, error.detail, dict(error.headers or {})
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        return 422, f"{first['loc'][-1]}: {first['msg']}", {}
    status = next(status for kind, status in _STATUSES if isinstance(error, kind))
    if status < 429:
        return status, str(error), {}
    delay = error.retry_after if isinstance(error, errors.UnavailableError) else 5
    return status, str(error), {"Retry-After": str(max(math.ceil(delay), 1))}


def refusal(error: Exception) -> JSONResponse:
    status, message, headers = describe(error)
    return JSONResponse({"error": message.encode(errors="replace").decode()}, status, headers)


def unforeseen(error: Exception) -> JSONResponse:
    """Logs where the error arose, but not its text, which could quote an event."""
    place = traceback.extract_tb(error.__traceback__)[-1]
    log.error("a request failed on %s at %s:%s", type(error).__name__, place.filename, place.lineno)
    return JSONResponse({"error": "the service failed on this request"}, 500)


def noted(request: Request, error: Exception, response: Response) -> Response:
    """The response, once the operator's count of refusals has been told of it."""
    request.app.state.note_refusal(request.scope, response.status_code, describe(error)[1])
    return response


async def _reply(request: Request, error: Exception) -> Response:
    return noted(request, error, refusal(error))


class _Unforeseen:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = False

        async def note_start(message: Message) -> None:
            nonlocal started
            started = True
            await send(message)

        try:
            await self._app(scope, receive, note_start)
        except Exception as error:
            response = unforeseen(error)
            if not started:
                await response(scope, receive, send)


def install(app: FastAPI, note_refusal: Callable[[Scope, int, str], None]) -> None:
    app.state.note_refusal = note_refusal
    for kind in (errors.StreamDPError, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, _reply)
    app.add_middleware(_Unforeseen)
