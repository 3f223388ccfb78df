"""Tells file names from data, for the functions that take either."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from stream_dp.ingest.sources.inputs import expand


def paths_in(data: object) -> list[Path] | None:
    """The files that `data` names, or None if it is itself a table or records."""
    names: Sequence[Any] = data if isinstance(data, list | tuple) else [data]
    if names and all(isinstance(name, str | os.PathLike) for name in names):
        return expand(names)
    return None
