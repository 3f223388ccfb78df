"""Writes a local file so that a reader, or a crash, finds all of it or none."""

from __future__ import annotations

import secrets
from pathlib import Path

from stream_dp.store.storage.backends import Folder, sync_folder

# With the leading dot, readers of a Parquet folder pass over a file that is being written.
PARTIAL = ".partial-"


def write_whole(path: Path, content: bytes | memoryview) -> None:
    """Returns once the file would outlast a loss of power."""
    partial = PARTIAL + secrets.token_hex(8)
    Folder(path.parent).write(partial, memoryview(content), private=False)
    path.with_name(partial).replace(path)
    sync_folder(path.parent)
