"""The admin token of a service that was given no tokens. Exact figures always need one."""

from __future__ import annotations

import fcntl
import os
import secrets
from contextlib import suppress
from pathlib import Path


def admin_token_in(folder: Path | None) -> str:
    """Kept in the folder, so that it outlasts a restart. Without a writable folder it lasts as long as the process."""
    token = secrets.token_hex(32)
    if folder is not None:
        with suppress(OSError):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with os.fdopen(os.open(folder / "admin-token", os.O_RDWR | os.O_CREAT, 0o600), "r+") as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                if stored := file.read().split():
                    return stored[0]
                file.write(f"{token}\n")
    return token
