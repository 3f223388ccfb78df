"""A note, outside Redis, of how far a ledger had got. It is how a restored backup is noticed after a restart."""

from __future__ import annotations

import contextlib
import fcntl
import os
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Witness:
    """A folder with one file for each ledger, named by its id, that holds the revision last seen."""

    folder: Path

    def ledgers(self) -> list[str]:
        with contextlib.suppress(OSError):
            return [path.name for path in self.folder.iterdir() if not path.suffix]
        return []

    def revision(self, ledger_id: str) -> int:
        with contextlib.suppress(OSError, ValueError), (self.folder / ledger_id).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH)
            return int(file.read())
        return 0

    def record(self, ledger_id: str, revision: int) -> None:
        """Best effort: a service may have no writable folder, and then only its own memory guards it."""
        with contextlib.suppress(OSError):
            self.folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.folder.mkdir(mode=0o700, exist_ok=True)
            with os.fdopen(os.open(self.folder / ledger_id, os.O_RDWR | os.O_CREAT, 0o666), "r+b", buffering=0) as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                noted = file.read()
                if not noted.strip().isdigit() or revision > int(noted):
                    # One write over the old number, so that the file never holds less than it did.
                    os.pwrite(file.fileno(), str(revision).encode().ljust(len(noted)), 0)
