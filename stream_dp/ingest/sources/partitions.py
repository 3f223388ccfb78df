"""Folders named `os=ios`, as Hive, Spark and Athena write them, give that field to the rows of the files inside."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

from stream_dp.errors import InputError
from stream_dp.ingest.columns import Fields
from stream_dp.ingest.fields.names import folded, wanted
from stream_dp.ingest.streams import STANDARD_INPUT, File

# `send` gives the service a file's folders in this parameter of the content type, in hex because its case is lost.
PARAMETER = "folders"

_NULL = "__HIVE_DEFAULT_PARTITION__"


def folders_of(path: File) -> str:
    """The names of such folders above a file, joined by slashes."""
    whole = os.path.abspath(path) if isinstance(path, Path) else str(path)  # noqa: PTH100
    return "" if path == STANDARD_INPUT else "/".join(name for name in whole.split("/")[:-1] if "=" in name)


def as_parameter(folders: str) -> str:
    return f"; {PARAMETER}={os.fsencode(folders).hex()}" if folders else ""


def from_parameter(text: str) -> str:
    try:
        return os.fsdecode(bytes.fromhex(text))
    except ValueError:
        raise InputError(f"request body: {PARAMETER} in the content type must be in hex") from None


def in_folders(fields: Fields, folders: str) -> Fields:
    """Of two folders for one field, the inner counts."""
    if not folders:
        return fields
    pairs = (folder.partition("=") for folder in folders.split("/"))
    values = {folded(unquote(name)): None if value == _NULL else unquote(value) for name, _, value in pairs}
    return replace(fields, from_path={name: values[folded(name)] for name in wanted(fields) if folded(name) in values})
