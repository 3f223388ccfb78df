"""The socket, and the web server that runs on it in a thread of its own."""

from __future__ import annotations

import socket
import ssl
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

import uvicorn

from stream_dp.engine.serve.service import Service
from stream_dp.errors import ServiceError, UsageError
from stream_dp.server.access import Access, is_loopback
from stream_dp.server.app import build_app
from stream_dp.server.connection import BoundedConnection
from stream_dp.server.context import Context
from stream_dp.server.shortcut import SendersShortcut

_DRAIN_SECONDS = 10


class Listener:
    """Binds when it is made, so that a wrong address is found before anything is registered."""

    def __init__(self, access: Access, host: str, port: int, cert: Path | None = None, key: Path | None = None) -> None:
        if access.is_open and not is_loopback(host):
            raise UsageError(
                f"without tokens, anyone who reached {host} could send events and read releases. Listen on "
                "127.0.0.1, or set STREAM_DP_INGEST_TOKENS, STREAM_DP_READ_TOKENS and STREAM_DP_ADMIN_TOKENS"
            )
        if key and not cert:
            raise UsageError("--tls-key needs --tls-cert beside it")
        if cert:
            try:
                ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(cert, key, lambda: "")
            except OSError as error:
                raise UsageError(f"--tls-cert and --tls-key are not a usable pair: {error.strerror}") from None
        self._access, self._cert, self._key = access, cert, key
        # asyncio turns off Nagle's algorithm only on sockets that name their protocol.
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._socket = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            self._socket.bind((host, port))
        except OSError as error:
            self._socket.close()
            raise ServiceError(f"cannot listen on {host}:{port}: {error.strerror}; choose another --port") from None
        name = f"[{host}]" if ":" in host else host
        self.url = f"{'https' if cert else 'http'}://{name}:{self._socket.getsockname()[1]}"

    @property
    def dashboard_url(self) -> str:
        """With the admin token, if the service made its own. A browser sends no part after the # to anyone."""
        token = self._access.admin_token
        return f"{self.url}/#token={quote(token, safe='')}" if token else f"{self.url}/"

    @contextmanager
    def serve(self, service: Service) -> Iterator[None]:
        """On leaving, requests in progress are finished and subscriptions are ended."""
        context = Context(service, self._access)
        config = uvicorn.Config(
            SendersShortcut(build_app(context), context),
            http=BoundedConnection,
            loop="uvloop",
            ws="none",
            log_config=None,
            log_level="error",
            access_log=False,
            server_header=False,
            lifespan="off",
            timeout_keep_alive=75,
            timeout_graceful_shutdown=_DRAIN_SECONDS,
            ssl_certfile=self._cert,
            ssl_keyfile=self._key,
        )
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=[[self._socket]], name="http", daemon=True)
        thread.start()
        try:
            while not server.started:
                if not thread.is_alive():
                    raise ServiceError(f"cannot listen on {self.url}; choose another --port")
                time.sleep(0.01)
            yield
        finally:
            context.drain()
            server.should_exit = True
            thread.join(_DRAIN_SECONDS + 5)
            context.heavy.close()
            context.admission.close()
            self._socket.close()
