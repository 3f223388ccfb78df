"""What is read of a release in order to show it. `Release` has all of it, and shows itself through this package."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol


class Shown(Protocol):
    stream: str
    metric: str
    start_text: str
    end_text: str
    status: str
    reason: str | None
    trial: bool
    estimated: bool
    note: str | None
    caveats: list[str]
    steps: list[str] | None
    keys: dict[str, list[str]]
    stats: dict[str, dict[str, Any]]

    @property
    def levels(self) -> Sequence[Shown]: ...

    @property
    def kept(self) -> float | None: ...
