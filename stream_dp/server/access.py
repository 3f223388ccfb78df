"""Who may do what: bearer tokens for three roles, or with none set, only programs on this machine."""

from __future__ import annotations

import hashlib
import hmac
import ipaddress
import os
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlsplit

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from stream_dp.errors import UsageError

Role = Literal["ingest", "read", "admin"]
ROLES: tuple[Role, ...] = ("ingest", "read", "admin")

Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="replace")).digest()


@dataclass(frozen=True)
class Access:
    """Digests of tokens, so that comparing them takes the same time whatever their length."""

    digests: tuple[tuple[Role, bytes], ...] = field(default=(), repr=False)

    @classmethod
    def from_environment(cls, environment: Mapping[str, str] = os.environ) -> Access:
        digests: list[tuple[Role, bytes]] = []
        for role in ROLES:
            name = f"STREAM_DP_{role.upper()}_TOKENS"
            tokens = environment.get(name, "").replace(",", " ").split()
            if path := environment.get(f"{name}_FILE"):
                try:
                    in_file = Path(path).read_text("utf-8-sig").replace(",", " ").split()
                except (OSError, UnicodeError):
                    in_file = []
                if not in_file:
                    raise UsageError(f"{name}_FILE names {path}, which cannot be read or holds no token")
                tokens += in_file
            digests += [(role, _digest(token)) for token in tokens]
        return cls(tuple(digests))

    @property
    def is_open(self) -> bool:
        return not self.digests

    def roles(self, bearer: HTTPAuthorizationCredentials | None) -> set[Role]:
        """The admin role includes the others."""
        if self.is_open:
            return set(ROLES)
        given = _digest(bearer.credentials if bearer else "")
        roles = {role for role, digest in self.digests if hmac.compare_digest(given, digest)}
        return set(ROLES) if "admin" in roles else roles

    def require(self, role: Role) -> Callable[..., Awaitable[None]]:
        async def check(bearer: Bearer) -> None:
            roles = self.roles(bearer)
            if not roles:
                message = "this needs a valid token, as `Authorization: Bearer TOKEN` or in STREAM_DP_TOKEN"
                raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})
            if role not in roles:
                raise HTTPException(403, f"this needs a token of the {role} role")

        return check

    async def refuse_foreign_pages(self, request: Request) -> None:
        """Without tokens, any web page in the operator's browser could otherwise reach the service."""
        if not self.is_open:
            return
        host, origin = request.headers.get("host", ""), request.headers.get("origin")
        try:
            local = is_loopback(urlsplit(f"//{host}").hostname)
            local = local and (origin is None or urlsplit(origin).netloc == host)
        except ValueError:
            local = False
        if not local:
            raise HTTPException(403, "without tokens the service answers only to a loopback Host and its own Origin")
