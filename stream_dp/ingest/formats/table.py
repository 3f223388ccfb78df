"""The formats, and how each is recognised."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

from stream_dp.errors import UnsupportedFormatError
from stream_dp.ingest.formats import arrow, csv, msgpack, parquet
from stream_dp.ingest.formats.json import DOCUMENTS, LINES
from stream_dp.ingest.pieces import Piece
from stream_dp.ingest.streams import Input
from stream_dp.ingest.wanted import Wanted


class Reader(Protocol):
    """What a format provides."""

    def pieces(self, source: Input, wanted: Wanted) -> Iterator[Piece]: ...

    def names(self, source: Input, encoding: str) -> list[str]: ...


@dataclass(frozen=True)
class Format:
    """The first content type is the usual one. `starts` holds what a binary format's first bytes may be."""

    reader: Reader
    suffixes: str
    content_types: str
    starts: tuple[bytes, ...] = ()


FORMATS = (
    Format(csv, ".csv .psv", "text/csv application/csv"),
    Format(csv, ".tsv .tab", "text/tab-separated-values"),
    Format(LINES, ".ndjson .jsonl", "application/x-ndjson application/ndjson application/jsonl"),
    Format(DOCUMENTS, ".json", "application/json text/json"),
    Format(
        msgpack,
        ".msgpack .mpk",
        "application/msgpack application/x-msgpack application/vnd.msgpack",
        msgpack.STARTS,
    ),
    Format(parquet, ".parquet .pq", "application/vnd.apache.parquet application/x-parquet", parquet.STARTS),
    Format(arrow, ".arrows", "application/vnd.apache.arrow.stream", arrow.STARTS),
    Format(arrow, ".arrow .feather .ipc", "application/vnd.apache.arrow.file", arrow.STARTS),
)

BY_SUFFIX = {suffix: entry.reader for entry in FORMATS for suffix in entry.suffixes.split()}
BY_CONTENT_TYPE = {name: entry.reader for entry in FORMATS for name in entry.content_types.split()}
USUAL_CONTENT_TYPES = [entry.content_types.split()[0] for entry in FORMATS]

# Excel's old format, bzip2, xz and 7z.
_UNREAD_STARTS = (b"\xd0\xcf\x11\xe0", b"BZh91AY", b"\xfd7zXZ", b"7z\xbc\xaf")


def reader_for(source: Input, encoding: str) -> Reader:
    """By the file's extension, or else by its first bytes."""
    if source.suffix in BY_SUFFIX:
        return BY_SUFFIX[source.suffix]
    head = source.stream.head
    for entry in FORMATS:
        if head.startswith(entry.starts):
            return entry.reader
    text = head.decode(encoding, "ignore").removeprefix("\ufeff").lstrip()
    if text.startswith(("{", "[")) or not text:
        return DOCUMENTS
    if head.startswith(_UNREAD_STARTS) or "\0" in text.partition("\n")[0]:
        raise UnsupportedFormatError(
            f"{source.name}: is not CSV, TSV, NDJSON, JSON, msgpack, Parquet or Arrow, "
            "either plain, or in gzip, zstd or zip, or in a file that ends in .bz2, .xz, .lz4 or .br. "
            "If it is text in another encoding than UTF-8, set stream.encoding"
        )
    return csv
