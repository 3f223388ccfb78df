"""How much the service takes on. Past any of these it refuses quickly, and says which."""

from __future__ import annotations

from dataclasses import dataclass

from stream_dp.errors import UsageError

# Large bodies in memory may together be this many times the largest one. Small ones have room of their own.
BODIES_IN_MEMORY = 4


@dataclass(frozen=True)
class Limits:
    body_bytes: int = 64 * 2**20
    backlog_bytes: int = 512 * 2**20
    cells: int = 10**9
    subscribers: int = 1000
    receipt_seconds: int = 3600
    # In bytes. With None it follows each machine.
    memory: int | None = None

    @property
    def bytes_in_progress(self) -> int:
        """Of large bodies that one process has received, and not yet answered."""
        return BODIES_IN_MEMORY * self.body_bytes

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and value < 1:
                raise UsageError(f"the limit on {name.replace('_', ' ')} must be at least 1, not {value}")
        if self.cells > 10**9:
            raise UsageError("--max-cells can be at most 1,000,000,000; add shards instead")


def memory_size(size: str | int | None) -> int | None:
    """The bytes that `--memory` names."""
    if size is None:
        return None
    from pydantic import ByteSize, TypeAdapter, ValidationError

    try:
        return int(TypeAdapter(ByteSize).validate_python(size))
    except (ValidationError, OverflowError):
        raise UsageError(f"--memory {size!r} is not a size; write one such as 2GiB or 500MB") from None
