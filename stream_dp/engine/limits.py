"""How much the service takes on. Past any of these it refuses quickly, and says which."""

from __future__ import annotations

from dataclasses import dataclass

from stream_dp.errors import UsageError


@dataclass(frozen=True)
class Limits:
    body_bytes: int = 64 * 2**20
    backlog_bytes: int = 512 * 2**20
    cells: int = 100_000_000
    subscribers: int = 1000
    receipt_seconds: int = 3600

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value < 1:
                raise UsageError(f"the limit on {name.replace('_', ' ')} must be at least 1, not {value}")
        if self.cells > 10**9:
            raise UsageError("--max-cells can be at most 1,000,000,000; add shards instead")
