"""The dashboard's files. They hold no data, so they need no token: the page asks for one."""

from importlib.resources import files
from pathlib import PurePath

from fastapi import APIRouter, HTTPException, Response
from fastapi.responses import HTMLResponse

from stream_dp.server.context import Context

_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
# Only our own files load, and with no trusted types the browser refuses to turn any string into markup.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


def routes(context: Context) -> APIRouter:
    router = APIRouter(tags=["dashboard"])
    folder = files("stream_dp.server") / "dashboard"
    contents = {file.name: file.read_bytes() for file in folder.iterdir() if PurePath(file.name).suffix in _TYPES}

    @router.get("/dashboard/{name}", include_in_schema=False)
    async def file(name: str) -> Response:
        if name not in contents:
            raise HTTPException(404, "the dashboard has no such file")
        return Response(contents[name], headers=_HEADERS, media_type=_TYPES[PurePath(name).suffix])

    @router.get("/", response_class=HTMLResponse)
    async def dashboard() -> Response:
        """Budgets, releases and the pipeline, for a browser."""
        return await file("index.html")

    return router
