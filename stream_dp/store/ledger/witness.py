"""A note, outside Redis, of how far a ledger had got. It is how a restored backup is noticed after a restart."""

from __future__ import annotations

import contextlib
import os
import threading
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
        with contextlib.suppress(OSError, ValueError):
            return int((self.folder / ledger_id).read_text())
        return 0

    def record(self, ledger_id: str, revision: int) -> None:
        """Best effort: a service may have no writable folder, and then only its own memory guards it."""
        with contextlib.suppress(OSError):
            if revision >= self.revision(ledger_id):
                self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                draft = self.folder / f"{ledger_id}.{os.getpid()}-{threading.get_ident()}"
                draft.write_text(str(revision))
                draft.replace(self.folder / ledger_id)
