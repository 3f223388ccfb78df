"""Opens a local path or an `s3://` URL as a pyarrow filesystem, for inputs, storage and exports alike."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from stream_dp.errors import UsageError
from stream_dp.s3.clients import arrow_filesystem

_S3 = "s3://"


def is_s3(location: str | os.PathLike[str]) -> bool:
    return os.fspath(location).startswith(_S3)


def path_of(location: str | os.PathLike[str]) -> str:
    """The location's path in its filesystem. On S3 that starts with the bucket."""
    text = os.fspath(location)
    if not is_s3(text):
        return str(Path(text).expanduser().absolute())
    path = text.removeprefix(_S3).rstrip("/")
    bucket = path.partition("/")[0]
    if not bucket or "@" in bucket or ":" in bucket:
        raise UsageError("write an S3 location as s3://BUCKET/PATH, with its keys and endpoint in AWS_* variables")
    return path


def open_filesystem(location: str | os.PathLike[str]) -> tuple[Any, str]:
    """The filesystem, and the location's path in it. S3 is asked for the bucket's region, which can raise `OSError`."""
    import pyarrow.fs

    path = path_of(location)
    return arrow_filesystem(path.partition("/")[0]) if is_s3(location) else pyarrow.fs.LocalFileSystem(), path
