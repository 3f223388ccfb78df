"""Refuses the files of a lake table. Its folder also holds the rows that were since deleted or rewritten."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from stream_dp.errors import InputError
from stream_dp.ingest.s3 import unreadable
from stream_dp.ingest.streams import File
from stream_dp.s3.faults import is_refusal, is_s3_fault

_MARKERS = {"_delta_log": "a Delta Lake", ".hoodie": "a Hudi"}


def refuse_lake_tables(files: Sequence[File]) -> None:
    """Whether the files were named by their folder, by a glob or one by one."""
    from pyarrow.fs import LocalFileSystem

    seen: set[PurePosixPath] = set()
    local = LocalFileSystem()
    for file in (file for file in files if file.name.endswith(".parquet")):
        filesystem, path = (local, str(file.resolve())) if isinstance(file, Path) else (file.filesystem, file.key)
        for folder in PurePosixPath(path).parents[:-1]:
            if folder in seen:
                break
            seen.add(folder)
            if "=" not in folder.name and (kind := _kind(filesystem, folder)):
                raise InputError(
                    f"{file}: is part of {kind} table ({folder}), whose files also hold deleted and rewritten rows. "
                    "Export the table's current rows to Parquet elsewhere, or pass them as an Arrow table in Python"
                )


def _kind(filesystem: Any, folder: PurePosixPath) -> str | None:
    from pyarrow.fs import FileSelector, FileType

    try:
        infos = filesystem.get_file_info([str(folder / name) for name in (*_MARKERS, "metadata")])
        present = [info.base_name for info in infos if info.type == FileType.Directory]
        if "metadata" in present:
            inside = filesystem.get_file_info(FileSelector(str(folder / "metadata")))
            if any(".metadata.json" in info.base_name for info in inside):
                return "an Iceberg"
        return next((_MARKERS[name] for name in present if name in _MARKERS), None)
    except OSError as error:
        if is_s3_fault(error) and not is_refusal(error):
            raise unreadable(f"s3://{folder}", error) from None
        # A folder above the input may be closed to this user.
        return None
