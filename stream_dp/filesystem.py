"""Opens a local path or an `s3://` URL as a pyarrow filesystem, for inputs, storage and exports alike."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from stream_dp.errors import UsageError

_S3 = "s3://"


def is_s3(location: str | os.PathLike[str]) -> bool:
    return os.fspath(location).startswith(_S3)


def open_filesystem(location: str | os.PathLike[str]) -> tuple[Any, str]:
    """The filesystem, and the location's path in it. Nothing is read or created yet.

    S3's endpoint, region and keys come from the usual `AWS_*` variables and files. The cloud's metadata address is
    asked for a role only if the user has set `AWS_EC2_METADATA_DISABLED=false`. Send another process the location,
    never the filesystem, so that the same holds there.
    """
    import pyarrow.fs

    text = os.fspath(location)
    if not is_s3(text):
        return pyarrow.fs.LocalFileSystem(), str(Path(text).expanduser().absolute())
    path = text.removeprefix(_S3).rstrip("/")
    bucket = path.partition("/")[0]
    if not bucket or "@" in bucket or ":" in bucket:
        raise UsageError("write an S3 location as s3://BUCKET/PATH, with its keys and endpoint in AWS_* variables")
    # AWS's SDK takes this setting only from the environment.
    if os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() != "false":
        os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    filesystem = pyarrow.fs.S3FileSystem(
        region=os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION"),
        endpoint_override=os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL"),
        connect_timeout=5,
        request_timeout=30,
    )
    return filesystem, path
