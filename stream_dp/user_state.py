"""What stream-dp notes for this user outside any state folder, so that copying or deleting one leaves it alone."""

from __future__ import annotations

import ipaddress
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import platformdirs


def notes_folder() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or platformdirs.user_state_path()) / "stream-dp-notes"


def _token_note(url: str) -> Path | None:
    parts = urlsplit(url)
    with suppress(ValueError):
        host = ipaddress.ip_address("127.0.0.1" if parts.hostname == "localhost" else parts.hostname or "")
        if host.is_loopback:
            return notes_folder() / "services" / f"{host}-{parts.port or 80}"
    return None


@contextmanager
def sharing_token(url: str, token: str) -> Iterator[None]:
    """While the block lasts, this user's commands find the admin token of the service on this machine."""
    if note := _token_note(url):
        with suppress(OSError):
            notes_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
            note.parent.mkdir(mode=0o700, exist_ok=True)
            note.touch(0o600)
            note.write_text(f"{os.getpid()} {token}")
    try:
        yield
    finally:
        if note:
            with suppress(OSError):
                note.unlink()


def shared_token(url: str) -> str | None:
    """None once its service is gone, since another program may have the port by then."""
    if note := _token_note(url):
        with suppress(OSError, ValueError):
            process, token = note.read_text().split()
            os.kill(int(process), 0)
            return token
    return None
