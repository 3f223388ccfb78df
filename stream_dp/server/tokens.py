"""The tokens that the service knows, and what each reaches. Token files are read again while it runs."""

from __future__ import annotations

import hashlib
import logging
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from stream_dp.errors import UsageError
from stream_dp.spec.model import Spec

log = logging.getLogger(__name__)

Role = Literal["ingest", "read", "admin"]
ROLES: tuple[Role, ...] = ("ingest", "read", "admin")

# How old the last look at the files may be, when a known token comes and when an unknown one does.
_KNOWN_SECONDS = 1.0
_UNKNOWN_SECONDS = 0.05


@dataclass(frozen=True)
class Reach:
    """The streams for which a token has a role. `streams` is None for all, also those that are not served here."""

    streams: frozenset[str] | None = None

    def __contains__(self, stream: object) -> bool:
        return self.streams is None or stream in self.streams

    def __or__(self, other: Reach) -> Reach:
        return Reach(None if self.streams is None or other.streams is None else self.streams | other.streams)


Grants = Mapping[Role, Reach]


def _digest(token: str) -> bytes:
    """Tokens are looked up by digest, so the time that a look-up takes says nothing about them."""
    return hashlib.sha256(token.encode(errors="replace")).digest()


def _digests(text: str) -> frozenset[bytes]:
    return frozenset(map(_digest, text.replace(",", " ").split()))


def _read(path: Path) -> frozenset[bytes]:
    try:
        return _digests(path.read_text("utf-8-sig"))
    except (OSError, UnicodeError):
        return frozenset()


@dataclass
class TokenSource:
    """A variable or a file of tokens. `path` is set if it can be read again, which a pipe cannot."""

    role: Role
    reach: Reach
    digests: frozenset[bytes] = field(repr=False)
    path: Path | None = None

    @classmethod
    def of(cls, token: str, role: Role) -> TokenSource:
        return cls(role, Reach(), frozenset([_digest(token)]))

    @classmethod
    def file(cls, setting: str, path: Path, role: Role, reach: Reach) -> TokenSource:
        if not (digests := _read(path)):
            raise UsageError(f"{setting} names {path}, which cannot be read or holds no token")
        return cls(role, reach, digests, path.absolute() if path.is_file() else None)


def service_sources(environment: Mapping[str, str]) -> Iterable[TokenSource]:
    """Tokens for every stream."""
    for role in ROLES:
        name = f"STREAM_DP_{role.upper()}_TOKENS"
        if digests := _digests(environment.get(name, "")):
            yield TokenSource(role, Reach(), digests)
        if path := environment.get(f"{name}_FILE"):
            yield TokenSource.file(f"{name}_FILE", Path(path), role, Reach())


def stream_sources(spec: Spec) -> Iterable[TokenSource]:
    """Tokens for this stream alone."""
    for role in ROLES:
        if path := spec.token_files.get(role):
            setting = f"{spec.source}: access.{role}_tokens_file"
            yield TokenSource.file(setting, Path(path), role, Reach(frozenset([spec.stream.name])))


class Tokens:
    def __init__(self, sources: Sequence[TokenSource] = ()) -> None:
        self.sources = sources
        self._grants = _grants(sources)
        self._looked = time.monotonic()
        self._looking = threading.Lock()

    def grants(self, token: str) -> Grants:
        """Empty for an unknown token."""
        digest = _digest(token)
        if time.monotonic() - self._looked > (_KNOWN_SECONDS if digest in self._grants else _UNKNOWN_SECONDS):
            self._read_files()
        return self._grants.get(digest, {})

    def _read_files(self) -> None:
        """A file that is gone or empty has no tokens, until it is back."""
        with self._looking:
            changed = False
            for source in self.sources:
                if source.path and (digests := _read(source.path)) != source.digests:
                    source.digests, changed = digests, True
                    if not digests:
                        log.warning("%s cannot be read or holds no token, so its tokens no longer work", source.path)
            if changed:
                self._grants = _grants(self.sources)
            self._looked = time.monotonic()


def _grants(sources: Sequence[TokenSource]) -> dict[bytes, dict[Role, Reach]]:
    """The admin role includes the others. A token that is listed in several places has the reach of them all."""
    grants: dict[bytes, dict[Role, Reach]] = {}
    for source in sources:
        for digest in source.digests:
            held = grants.setdefault(digest, {})
            for role in ROLES if source.role == "admin" else (source.role,):
                held[role] = held.get(role, source.reach) | source.reach
    return grants
