"""What every destination does."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from stream_dp.release import Release


@dataclass(frozen=True)
class Position:
    """A stored release. By its digest, the same sequence number in another ledger is told apart."""

    sequence: int
    digest: str

    @classmethod
    def of(cls, stored: Release) -> Position:
        return cls(stored.sequence or 0, hashlib.sha256(stored.to_json().encode()).hexdigest()[:32])


@dataclass(frozen=True)
class Item:
    """`release` is the stored one at `position`, or its estimate."""

    position: Position
    release: Release


class Target(Protocol):
    """A fault that may pass is an UnavailableError, after which the exporter asks for the position again."""

    def position(self) -> Position | None:
        """The last release that the destination holds, if any. It holds all those before."""

    def write(self, items: Sequence[Item]) -> None:
        """Returns once the destination has these, which follow the last that it had."""

    def start_over(self) -> str:
        """What the user would do to export from the first release again."""

    def close(self) -> None: ...
