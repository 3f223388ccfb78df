"""Cuts files, request bodies and tables into pieces that can be read apart."""

from __future__ import annotations

import glob
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from stream_dp.errors import InputError, UnsupportedFormatError
from stream_dp.filesystem import is_s3
from stream_dp.ingest.formats.extracts import Label
from stream_dp.ingest.formats.lines import is_text
from stream_dp.ingest.formats.table import BY_CONTENT_TYPE, USUAL_CONTENT_TYPES, reader_for
from stream_dp.ingest.pieces import Piece, blaming
from stream_dp.ingest.s3 import S3File, objects_at
from stream_dp.ingest.sources import partitions, tables
from stream_dp.ingest.sources.lakes import refuse_lake_tables
from stream_dp.ingest.streams import STANDARD_INPUT, File, Input, body_inputs, file_inputs, is_hidden
from stream_dp.ingest.wanted import Wanted
from stream_dp.spec.text import codec_name

# Types that say nothing about the format. The third is what curl sends unless told otherwise.
_VAGUE_TYPES = (
    "",
    "application/octet-stream",
    "application/x-www-form-urlencoded",
    "text/plain",
    "application/gzip",
    "application/x-gzip",
    "application/zstd",
    "application/zip",
)
_ENCODINGS = ("identity", "gzip", "x-gzip", "zstd")
# What `send` wrote before it asked the service for its fields. Taking such a body would count some rows twice.
_REFUSED_PARAMETERS = {"repeated-lines", "folders"}


def expand(names: Sequence[str | os.PathLike[str]]) -> list[File]:
    """The files that these names, globs and folders stand for, each once. `-` is standard input."""
    files: dict[object, File] = {}
    for name in [os.fspath(each) for each in names]:
        if name == "-":
            files[name] = STANDARD_INPUT
            continue
        if is_s3(name):
            files |= {file: file for file in _in_s3(name)}
            continue
        with blaming(name):
            for path in _matches(name):
                status = path.stat()
                identity = (status.st_dev, status.st_ino) if status.st_ino else path.resolve()
                files.setdefault(identity, path.absolute() if path == STANDARD_INPUT else path)
    refuse_lake_tables(list(files.values()))
    return list(files.values())


def _in_s3(url: str) -> list[S3File]:
    files = [file for file, parts in objects_at(url) if not any(map(is_hidden, parts))]
    if not files:
        raise InputError(f"{url}: there is no such object, and no file in such a folder")
    return files


def paths_in(data: object) -> list[File] | None:
    """The files that `data` names, or None if it is itself a table or records."""
    names: Sequence[Any] = data if isinstance(data, list | tuple) else [data]
    if names and all(isinstance(name, str | os.PathLike) for name in names):
        return expand(names)
    return None


def _matches(name: str) -> list[Path]:
    if name and Path(name).exists():
        paths = [Path(name)]
    elif glob.escape(name) == name:
        raise InputError(f"{name}: there is no such file or folder")
    else:
        found = map(Path, sorted(glob.glob(name, recursive=True)))  # noqa: PTH207
        paths = [path for path in found if not is_hidden(path.name) or is_hidden(Path(name).name)]
    files = [file for path in paths for file in _files_in(path, frozenset())]
    if not files:
        raise InputError(f"{name}: {'holds' if paths else 'matches'} no file")
    return files


def _files_in(path: Path, above: frozenset[Path]) -> Iterator[Path]:
    if not path.is_dir():
        yield path
    elif (real := path.resolve()) not in above:
        for child in sorted(path.iterdir()):
            if not is_hidden(child.name):
                yield from _files_in(child, above | {real})


def file_pieces(path: File, wanted: Wanted, *, portable: bool = False, required: bool = False) -> Iterator[Piece]:
    """Stream a file. A `portable` piece carries its data, for a worker that cannot open the file.

    A `required` file must have a byte in it, once it is unpacked.
    """
    return _pieces(partial(file_inputs, path), partitions.from_folders(path), wanted, portable, required)


def pieces_elsewhere(path: File, wanted: Wanted, *, required: bool) -> Callable[[], Iterator[Piece]]:
    """`file_pieces`, to be called by a worker that sees the file, though its working folder and links may differ."""
    inputs = partial(file_inputs, path, path.resolve() if isinstance(path, Path) else None)
    return partial(_pieces, inputs, partitions.from_folders(path), wanted, False, required)


def _pieces(
    inputs: Callable[[], Iterator[Input]],
    folders: dict[str, str | None],
    wanted: Wanted,
    portable: bool,
    required: bool,
) -> Iterator[Piece]:
    for source in inputs():
        if required and not source.stream.head:
            raise InputError(f"{source.name}: has no bytes, so whatever makes it may have failed. Nothing was spent")
        with blaming(source.name):
            placed = replace(source, path=None if portable else source.path, from_folders=folders)
            for piece in reader_for(source, wanted.encoding).pieces(placed, wanted):
                yield replace(piece, from_folders=folders)


def body_pieces(
    body: bytes, content_type: str | None, content_encoding: str | None, wanted: Wanted, *, limit: int
) -> list[Piece]:
    """Cut a request body, of at most `limit` bytes once decompressed."""
    media_type, *options = (part.strip() for part in (content_type or "").lower().split(";"))
    parameters = {key: value.strip('"') for key, _, value in (option.partition("=") for option in options)}
    if media_type not in BY_CONTENT_TYPE and media_type not in _VAGUE_TYPES:
        known = ", ".join(USUAL_CONTENT_TYPES)
        raise UnsupportedFormatError(f"Content-Type {media_type[:80]!a} is not read: use one of {known}")
    if parameters.keys() & _REFUSED_PARAMETERS:
        raise UnsupportedFormatError("this body is from an older `send` or Client than the service: upgrade the sender")
    for encoding in (content_encoding or "").lower().replace(",", " ").split():
        if encoding not in _ENCODINGS:
            raise UnsupportedFormatError(f"Content-Encoding {encoding[:40]!a} is not read: use gzip or zstd")
    label = Label.checked(parameters, wanted)
    try:
        wanted = replace(wanted, encoding=codec_name(parameters.get("charset", wanted.encoding)))
    except ValueError as error:
        raise UnsupportedFormatError(f"charset {error}") from None
    wanted = wanted.extracted if label else wanted
    pieces: list[Piece] = []
    for source in body_inputs(body, limit):
        with blaming(source.name):
            pieces += (BY_CONTENT_TYPE.get(media_type) or reader_for(source, wanted.encoding)).pieces(source, wanted)
    return label.applied(pieces, wanted) if label else pieces


def table_pieces(table: object, wanted: Wanted) -> Iterator[Piece]:
    """Cut an Arrow table, batch or reader, a pandas or polars frame, or an iterable of mappings."""
    with blaming(tables.SOURCE):
        yield from tables.pieces(table, wanted)


def field_names(path: File, encoding: str = "utf-8") -> list[str]:
    """The fields of a file, dotted where they are nested. JSON and msgpack are judged by their start."""
    for source in file_inputs(path):
        with blaming(source.name):
            names = reader_for(source, encoding).names(source, encoding)
        if not is_text("".join(names).encode(errors="replace")):
            raise InputError(f"{path}: its field names are not in {encoding}; pass --encoding")
        if names:
            return names
    raise InputError(
        f"{path}: has no header and no event to take field names from. If it is not UTF-8, pass --encoding"
    )
