"""Where the pages of a Parquet file are, and how large they become.

pyarrow cannot be asked. Its view of a column chunk aborts the process if the footer is damaged, and it
allocates whatever a page's header declares. Both are in Thrift's compact protocol, and are read here with
the field numbers of `parquet.thrift`.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from stream_dp.ingest.allowance import BodyAllowance
from stream_dp.ingest.formats.thrift import I32, I64, LIST, STRUCT, Bytes, Struct, read_struct

MAGIC = b"PAR1"

# For each kind of page: the field that holds its own header, and the field of that which holds its encoding.
_PAGES = {0: (5, 2), 2: (7, 2), 3: (8, 4)}
_DICTIONARY_PAGE = 2
_BYTE_ARRAY, _FIXED_LEN_BYTE_ARRAY = 6, 7
_PLAIN, _PLAIN_DICTIONARY, _DELTA_LENGTH_BYTE_ARRAY, _DELTA_BYTE_ARRAY, _RLE_DICTIONARY = 0, 2, 6, 7, 8
# Charged for each page and each byte of the footer, which cost far more to read than their size.
_PAGE_COST = 256
_FOOTER_COST = 8
# About twice as many as the format defines.
_HEADER_VALUES = 48
# Old versions of parquet-mr left a page's header out of a chunk's stored size. Arrow allows them this much.
_CHUNK_SLACK = 100


@dataclass(frozen=True)
class Chunk:
    """One column of one row group, of `stored` bytes in the file and `size` once decompressed.

    `can_be_dictionary` is whether Arrow can read it as one. With `shares_prefixes`, a value may repeat the one
    before at no cost. `width` is the bytes of each value, if the column is of bytes of one length.
    """

    start: int
    values: int
    size: int
    stored: int
    can_be_dictionary: bool
    has_dictionary: bool
    shares_prefixes: bool
    width: int
    codec: int


@dataclass(frozen=True)
class DictionaryPage:
    """Its bytes as they are `stored`, and their `size` once decompressed."""

    stored: bytes
    size: int
    entries: int


@dataclass(frozen=True)
class RowGroup:
    rows: int
    chunks: list[Chunk]


@dataclass(frozen=True)
class _OnDisk:
    """A file's bytes by their position, for headers that lie far apart."""

    file: IO[bytes]
    size: int

    def __getitem__(self, at: int) -> int:
        self.file.seek(min(at, self.size))
        return self.file.read(1)[0]


def read_groups(file: IO[bytes], allowance: BodyAllowance | None) -> list[RowGroup]:
    end = file.seek(0, os.SEEK_END)
    file.seek(max(0, end - 8))
    tail = file.read(8)
    size = int.from_bytes(tail[:4], "little")
    if tail[4:] != MAGIC or size > end - 8:
        raise pa.ArrowInvalid("it does not end in a Parquet footer")
    if allowance:
        allowance.spend("footer", size * _FOOTER_COST)
    file.seek(end - 8 - size)
    try:
        footer, _ = read_struct(file.read(size), 0, max_values=size)
        widths = [leaf.get((2, I32), 0) for leaf in footer[2, LIST][1:] if not leaf.get((5, I32))]
        groups = [
            RowGroup(
                _count(group[3, I64]), [_chunk(each[3, STRUCT], widths[at]) for at, each in enumerate(group[1, LIST])]
            )
            for group in footer[4, LIST]
        ]
    except (LookupError, TypeError, AttributeError):
        raise pa.ArrowInvalid("its footer cannot be read") from None
    # Or each of many columns could have Arrow read the whole file.
    if sum(chunk.stored for group in groups for chunk in group.chunks) > end:
        raise pa.ArrowInvalid("its footer gives the columns more bytes than the file has")
    return groups


def _count(number: int) -> int:
    if not 0 <= number < 2**56:
        raise LookupError
    return number


def _chunk(column: Struct, width: int) -> Chunk:
    start, dictionary = _count(column[9, I64]), column.get((11, I64), 0)
    is_delta = _DELTA_LENGTH_BYTE_ARRAY in column[2, LIST] or _DELTA_BYTE_ARRAY in column[2, LIST]
    return Chunk(
        start=dictionary if 0 < dictionary < start else start,
        values=_count(column[5, I64]),
        size=column[6, I64],
        stored=_count(column[7, I64]),
        can_be_dictionary=column[1, I32] == _BYTE_ARRAY and not is_delta,
        has_dictionary=_PLAIN_DICTIONARY in column[2, LIST] or _RLE_DICTIONARY in column[2, LIST],
        shares_prefixes=_DELTA_BYTE_ARRAY in column[2, LIST],
        width=width if column[1, I32] == _FIXED_LEN_BYTE_ARRAY else 0,
        codec=column[4, I32],
    )


def check_pages(
    data: bytes, groups: list[RowGroup], schema: pq.ParquetSchema, leaves: Sequence[int], allowance: BodyAllowance
) -> int:
    """Refuse a file whose pages come to more than the allowance. Returns how many rows are safe at once."""
    safe_rows = allowance.limit
    for leaf in leaves:
        column = schema.column(leaf)
        width = max(column.length or 0, 8 if column.physical_type in ("INT64", "DOUBLE") else 4)
        for chunk in (group.chunks[leaf] for group in groups):
            for size, values, encoding in _pages(data, chunk):
                allowance.spend("pages", max(size, values * width, _PAGE_COST))
                if column.physical_type != "BYTE_ARRAY" or (chunk.can_be_dictionary and encoding != _DELTA_BYTE_ARRAY):
                    continue
                # Each value may repeat another, and so be as long as a page.
                if column.max_repetition_level:
                    allowance.spend("pages", size * chunk.values)
                safe_rows = min(safe_rows, allowance.limit // max(1, size))
    return max(1, safe_rows)


def largest_values(file: IO[bytes], chunks: Iterable[Chunk]) -> float:
    """The largest mean size of a page's values, from the headers alone. Refuses a page that reaches past its chunk."""
    data = _OnDisk(file, file.seek(0, os.SEEK_END))
    return max((size / values for chunk in chunks for size, values, _ in _pages(data, chunk) if values), default=0)


def first_dictionary(file: IO[bytes], chunk: Chunk) -> DictionaryPage | None:
    """None unless the chunk starts with a dictionary that is no larger than the chunk."""
    try:
        header, at = read_struct(_OnDisk(file, file.seek(0, os.SEEK_END)), chunk.start, _HEADER_VALUES)
        size, stored, entries = map(_count, (header[2, I32], header[3, I32], header[7, STRUCT][1, I32]))
        if header[1, I32] != _DICTIONARY_PAGE or stored > chunk.stored or size > chunk.size:
            return None
    except (LookupError, pa.ArrowInvalid):
        return None
    file.seek(at)
    return DictionaryPage(file.read(stored), size, entries)


def _pages(data: Bytes, chunk: Chunk) -> Iterator[tuple[int, int, int]]:
    """The size, number of values and encoding of each page that Arrow would read."""
    at, left = chunk.start, chunk.values
    while left > 0:
        try:
            header, at = read_struct(data, at, _HEADER_VALUES)
            kind, stored = header[1, I32], _count(header[3, I32])
            at += stored
            if at > chunk.start + chunk.stored + _CHUNK_SLACK:
                raise pa.ArrowInvalid("a page reaches past the end of its column")
            size, values, encoding = max(_count(header[2, I32]), stored), 0, _PLAIN
            # Arrow passes over the other kinds.
            if kind in _PAGES:
                header_field, encoding_field = _PAGES[kind]
                page = header[header_field, STRUCT]
                values, encoding = _count(page[1, I32]), page[encoding_field, I32]
            left -= 0 if kind == _DICTIONARY_PAGE else values
            yield size, values, encoding
        except LookupError:
            raise pa.ArrowInvalid("a page's header cannot be read") from None
