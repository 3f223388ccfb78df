"""Folders named `os=ios`, as Hive, Spark and Athena write them, give that field to the rows inside that lack it."""

from __future__ import annotations

import os
from pathlib import Path
from urllib.parse import unquote

from stream_dp.ingest.fields.names import folded
from stream_dp.ingest.streams import STANDARD_INPUT, File

_NULL = "__HIVE_DEFAULT_PARTITION__"


def from_folders(path: File) -> dict[str, str | None]:
    """By folded name. Of two folders for one field, the inner counts."""
    whole = os.path.abspath(path) if isinstance(path, Path) else str(path)  # noqa: PTH100
    pairs = [] if path == STANDARD_INPUT else [name.partition("=") for name in whole.split("/")[:-1] if "=" in name]
    return {folded(unquote(name)): None if value == _NULL else unquote(value) for name, _, value in pairs}
