"""How much room a folder's disk has."""

from __future__ import annotations

import contextlib
import shutil
from pathlib import Path

# With less than this free a disk counts as full, so that windows can still close on what is left.
RESERVE_BYTES = 32 * 2**20


def disk_use(folder: Path) -> tuple[int, int] | None:
    """The bytes in use, and the most that should be. None if the folder is not there."""
    with contextlib.suppress(OSError):
        usage = shutil.disk_usage(folder)
        # Some network filesystems state no size.
        if usage.total:
            return usage.used, max(usage.used + usage.free - RESERVE_BYTES, 0)
    return None


def is_disk_full(folder: Path) -> bool:
    use = disk_use(folder)
    return use is not None and use[0] >= use[1]
