"""Writes a local file so that a reader, or a crash, finds all of it or none."""

from __future__ import annotations

import os
import secrets
from pathlib import Path

# With the leading dot, readers of a Parquet folder pass over a file that is being written.
PARTIAL = ".partial-"


def write_whole(path: Path, content: bytes | memoryview) -> None:
    """Returns once the file would outlast a loss of power."""
    _make(path.parent)
    partial = path.with_name(PARTIAL + secrets.token_hex(8))
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    _sync(path.parent)


def _make(folder: Path) -> None:
    if not folder.is_dir():
        _make(folder.parent)
        folder.mkdir(exist_ok=True)
        _sync(folder.parent)


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
