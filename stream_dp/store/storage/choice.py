"""Which storage a process uses. The ledger records it, so that only the first process has to be told."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class StorageChoice:
    """`given` is the user's `--storage`, and `default` the folder in `--state`. Each is a full path or a URL."""

    given: str | None = None
    default: str | None = None

    def location(self, ledger_fields: Mapping[str, str]) -> str | None:
        """A storage that was the default goes with its state folder, wherever that is moved or copied."""
        recorded = ledger_fields.get("storage")
        if recorded is None or ledger_fields.get("storage_is_default") == "1":
            return self.given or self.default or recorded
        return self.given or recorded
