"""Who may do what: bearer tokens for three roles, or with none set, only programs on this machine.

A proxy on this machine looks like one of its programs, so the admin role always needs a token.
"""

from __future__ import annotations

import ipaddress
import logging
import os
import re
import secrets
from collections.abc import Mapping, Sequence
from functools import lru_cache
from urllib.parse import unquote, urlsplit

from fastapi import HTTPException, Request
from starlette.types import Scope

from stream_dp.errors import UsageError
from stream_dp.server.origins import ANY_ORIGIN, as_browsers_write, is_sending
from stream_dp.server.tokens import Grants, Reach, Role, Tokens, TokenSource, service_sources, stream_sources
from stream_dp.spec.model import Spec

log = logging.getLogger(__name__)

_WITHOUT_TOKEN: Grants = {"ingest": Reach(), "read": Reach()}
_PROXY_HEADERS = frozenset({b"forwarded", b"via", b"x-forwarded-for", b"x-forwarded-host", b"x-forwarded-proto",
                            b"x-real-ip"})  # fmt: skip
_SET_TOKENS = "set STREAM_DP_INGEST_TOKENS, STREAM_DP_READ_TOKENS and STREAM_DP_ADMIN_TOKENS"
_EVENTS = re.compile(r"/v1/streams/[^/]+/events")
_TOKEN_IN_URL = re.compile(rb"token=([^&]*)")

Headers = Mapping[bytes, bytes]


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


@lru_cache(maxsize=16)
def _names_loopback(host_header: bytes) -> bool:
    try:
        return is_loopback(urlsplit(f"//{host_header.decode('latin-1')}").hostname)
    except ValueError:
        return False


def token_in_url(scope: Scope) -> str | None:
    """A page's beacon can have no header, so the route for events also takes `?token=`."""
    found = _TOKEN_IN_URL.fullmatch(scope["query_string"])
    return unquote(found[1]) if found and _EVENTS.fullmatch(scope["path"]) else None


class Access:
    """Whether the service is open is settled at the start: a token file that is emptied later does not open it.

    An open service has an `admin_token` of its own making.
    """

    def __init__(self, sources: Sequence[TokenSource] = (), origins: Sequence[str] = ()) -> None:
        self.is_open = not sources
        self.origins = frozenset(map(as_browsers_write, origins))
        if self.is_open and ANY_ORIGIN in self.origins:
            raise UsageError(f"--allow-origin '*' would let any web page send events; name origins, or {_SET_TOKENS}")
        self._tokens = Tokens(sources)
        self._warned_of_proxy = False
        self.admin_token: str | None = None
        if self.is_open:
            self.use_admin_token(secrets.token_hex(32))

    def use_admin_token(self, token: str) -> None:
        assert self.is_open
        self.admin_token, self._tokens = token, Tokens([TokenSource.of(token, "admin")])

    @classmethod
    def from_environment(
        cls, environment: Mapping[str, str] = os.environ, specs: Sequence[Spec] = (), origins: Sequence[str] = ()
    ) -> Access:
        """With the tokens that the specs' `[access]` tables name."""
        return cls([*service_sources(environment), *(each for spec in specs for each in stream_sources(spec))], origins)

    def warnings(self, streams: Sequence[str]) -> list[str]:
        """What the operator should know at the start."""
        if self.is_open:
            return [f"no tokens are set, so whoever reaches this port, also through a proxy, can send events and "
                    f"read releases. Before you put a proxy in front, {_SET_TOKENS}"]  # fmt: skip
        return [
            f"no token reaches {name}; give its spec an [access] table, or {_SET_TOKENS}"
            for name in streams
            if not any(name in source.reach for source in self._tokens.sources)
        ]

    def reach(self, scope: Scope, role: Role) -> Reach:
        """The streams for which the request's token has the role. Without the role, the request is refused."""
        grants = self._grants(scope, dict(scope["headers"]))
        if not grants and token_in_url(scope) is not None:
            raise HTTPException(401, "a token in a URL must be an ingest token, and have no other role")
        if not grants:
            message = "this needs a valid token, as `Authorization: Bearer TOKEN` or in STREAM_DP_TOKEN"
            raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})
        if role not in grants and self.is_open:
            raise HTTPException(403, "this needs the admin token, which `serve` printed when it started")
        if role not in grants:
            raise HTTPException(403, f"this needs a token of the {role} role")
        return grants[role]

    def allows(self, scope: Scope, role: Role, stream: str) -> bool:
        return stream in self._grants(scope, dict(scope["headers"])).get(role, ())

    def is_write_key(self, token: str, stream: str) -> bool:
        """Whether a tracking client may send to the stream with this token."""
        return stream in self._public_grants(token).get("ingest", ())

    def may_come_from(self, scope: Scope, pages: bool) -> bool:
        """Every check of a sender but that of its token. If it is false, the full route must answer.

        `pages` says that the caller's replies get the headers that a web page needs.
        """
        headers = dict(scope["headers"])
        return (pages or b"origin" not in headers) and (not self.is_open or self._is_local(scope, headers))

    async def refuse_foreign_pages(self, request: Request) -> None:
        """Without tokens, any web page in the operator's browser could otherwise reach the service."""
        if self.is_open and not self._is_local(request.scope, dict(request.scope["headers"])):
            raise HTTPException(403, "without tokens the service answers only to a loopback Host and its own Origin")

    def _public_grants(self, token: str) -> Grants:
        """For a token that strangers may see. One that could do more than send does nothing."""
        grants = self._tokens.grants(token) or ({"ingest": Reach()} if self.is_open else {})
        return grants if grants.keys() == {"ingest"} else {}

    def _grants(self, scope: Scope, headers: Headers) -> Grants:
        if (public := token_in_url(scope)) is not None:
            return self._public_grants(public)
        scheme, _, token = headers.get(b"authorization", b"").decode("latin-1").partition(" ")
        grants = self._tokens.grants(token.strip()) if scheme.lower() == "bearer" else {}
        return grants or (_WITHOUT_TOKEN if self.is_open else {})

    def _is_local(self, scope: Scope, headers: Headers) -> bool:
        # A plain nginx `proxy_pass` adds no header, but speaks HTTP/1.0, which hardly any client does.
        if not self._warned_of_proxy and (scope["http_version"] == "1.0" or not _PROXY_HEADERS.isdisjoint(headers)):
            self._warned_of_proxy = True
            log.warning("a request seems to have come through a proxy, and no tokens are set: whoever reaches the "
                        "proxy can send events and read releases. Stop, and %s", _SET_TOKENS)  # fmt: skip
        host, origin = headers.get(b"host", b""), headers.get(b"origin")
        if not _names_loopback(host):
            return False
        if origin is None or origin.partition(b"://")[2] == host:
            return True
        return origin.decode("latin-1") in self.origins and is_sending(scope)
