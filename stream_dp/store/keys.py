"""The names of everything stored. They hold only checked names from specs, never a sender's text."""

from __future__ import annotations

from dataclasses import dataclass

# The version of all that is stored: these keys, their fields, log envelopes and checkpoints.
FORMAT = 3
# Each format only adds forms to the one before, so what an older one stored is read as it lies.
READABLE_FORMATS = (1, 2, 3)

# Large values are stored in chunks, small enough that Redis is never busy for long with one.
CHUNK_BYTES = 8 * 2**20

LEDGER = "stream-dp:ledger"
STORAGE_FAULT = "stream-dp:storage-fault"


def is_readable(stored_format: object) -> bool:
    return str(stored_format) in map(str, READABLE_FORMATS)


@dataclass(frozen=True)
class BudgetKeys:
    name: str

    @property
    def budget(self) -> str:
        return f"stream-dp:budget:{self.name}"

    @property
    def charges(self) -> str:
        return f"{self.budget}:charges"

    def period(self, period: int) -> str:
        return f"{self.budget}:period:{period}"


@dataclass(frozen=True)
class StreamKeys:
    name: str

    @property
    def stream(self) -> str:
        return f"stream-dp:stream:{self.name}"

    @property
    def lease(self) -> str:
        return f"{self.stream}:lease"

    @property
    def shards(self) -> str:
        return f"{self.stream}:shards"

    @property
    def outages(self) -> str:
        return f"{self.stream}:outages"

    @property
    def releases(self) -> str:
        return f"{self.stream}:releases"

    @property
    def release_files(self) -> str:
        return f"{self.stream}:release-files"

    @property
    def definitions(self) -> str:
        return f"{self.stream}:definitions"

    def by_window(self, metric: str) -> str:
        return f"{self.stream}:by-window:{metric}"

    def by_sequence(self, metric: str) -> str:
        return f"{self.stream}:by-sequence:{metric}"

    def journal(self, metric: str, period: int) -> str:
        return f"{self.stream}:journal:{metric}:{period}"

    def checkpoint(self, partition: int) -> str:
        return f"{self.stream}:checkpoint:{partition}"

    @property
    def log(self) -> str:
        return f"stream-dp:log:{self.name}"

    def partition(self, partition: int) -> str:
        return f"{self.log}:partition:{partition}"
