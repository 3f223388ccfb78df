"""Where the pages of a Parquet file are, and how large they become.

pyarrow cannot be asked. Its view of a column chunk aborts the process if the footer is damaged, and it
allocates whatever a page's header declares. Both are in Thrift's compact protocol, and are read here with
the field numbers of `parquet.thrift`.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from stream_dp.ingest.streams import Allowance

MAGIC = b"PAR1"

_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _STRUCT = *range(1, 10), 12
# For each kind of page: the field that holds its own header, and the field of that which holds its encoding.
_PAGES = {0: (5, 2), 2: (7, 2), 3: (8, 4)}
_DICTIONARY_PAGE = 2
_BYTE_ARRAY = 6
_DELTA_LENGTH_BYTE_ARRAY, _DELTA_BYTE_ARRAY = 6, 7
# Charged for each page and each byte of the footer, which cost far more to read than their size.
_PAGE_COST = 256
_FOOTER_COST = 8
# Old versions of parquet-mr left a page's header out of a chunk's stored size. Arrow allows them this much.
_CHUNK_SLACK = 100


@dataclass(frozen=True)
class Chunk:
    """One column of one row group, of `stored` bytes in the file and `size` once decompressed.

    `can_be_dictionary` is whether Arrow can read it as one.
    """

    start: int
    values: int
    size: int
    stored: int
    can_be_dictionary: bool


@dataclass(frozen=True)
class Group:
    rows: int
    chunks: list[Chunk]


@dataclass(frozen=True)
class _OnDisk:
    """A file's bytes by their position, for headers that lie far apart."""

    file: IO[bytes]

    def __getitem__(self, at: int) -> int:
        self.file.seek(_count(at))
        return self.file.read(1)[0]


def read_groups(file: IO[bytes], allowance: Allowance | None) -> list[Group]:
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
        footer, _ = _struct(file.read(size), 0, depth=0)
        groups = [
            Group(_count(group[3, _I64]), [_chunk(column[3, _STRUCT]) for column in group[1, _LIST]])
            for group in footer[4, _LIST]
        ]
    except (LookupError, TypeError):
        raise pa.ArrowInvalid("its footer cannot be read") from None
    # Or each of many columns could have Arrow read the whole file.
    if sum(chunk.stored for group in groups for chunk in group.chunks) > end:
        raise pa.ArrowInvalid("its footer gives the columns more bytes than the file has")
    return groups


def _count(number: int) -> int:
    if not 0 <= number < 2**56:
        raise LookupError
    return number


def _chunk(column: dict[tuple[int, int], Any]) -> Chunk:
    start, dictionary = _count(column[9, _I64]), column.get((11, _I64), 0)
    is_delta = _DELTA_LENGTH_BYTE_ARRAY in column[2, _LIST] or _DELTA_BYTE_ARRAY in column[2, _LIST]
    return Chunk(
        start=dictionary if 0 < dictionary < start else start,
        values=_count(column[5, _I64]),
        size=column[6, _I64],
        stored=_count(column[7, _I64]),
        can_be_dictionary=column[1, _I32] == _BYTE_ARRAY and not is_delta,
    )


def check_pages(
    data: bytes, groups: list[Group], schema: pq.ParquetSchema, leaves: Sequence[int], allowance: Allowance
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


def check_page_ends(file: IO[bytes], chunks: Iterable[Chunk]) -> None:
    """Refuse a page that reaches past its chunk, reading the pages' headers alone."""
    for chunk in chunks:
        for _ in _pages(_OnDisk(file), chunk):
            pass


def _pages(data: bytes | _OnDisk, chunk: Chunk) -> Iterator[tuple[int, int, int]]:
    """The size, number of values and encoding of each page that Arrow would read."""
    at, left = chunk.start, chunk.values
    while left > 0:
        try:
            header, at = _struct(data, at, depth=0)
            place, encoding = _PAGES[header[1, _I32]]
            page = header[place, _STRUCT]
            size, values = max(_count(header[2, _I32]), header[3, _I32]), _count(page[1, _I32])
            at += _count(header[3, _I32])
            if at > chunk.start + chunk.stored + _CHUNK_SLACK:
                raise pa.ArrowInvalid("a page reaches past the end of its column")
            left -= 0 if header[1, _I32] == _DICTIONARY_PAGE else values
            yield size, values, page[encoding, _I32]
        except LookupError:
            raise pa.ArrowInvalid("a page's header cannot be read") from None


def _varint(data: bytes | _OnDisk, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        byte = data[at]
        value, at = value | (byte & 0x7F) << shift, at + 1
        if byte < 0x80:
            return value, at
    raise LookupError


def _struct(data: bytes | _OnDisk, at: int, depth: int) -> tuple[dict[tuple[int, int], Any], int]:
    """The members by field number and type, and where the struct ends."""
    members: dict[tuple[int, int], Any] = {}
    number = 0
    while byte := data[at]:
        step, kind, at = byte >> 4, byte & 0x0F, at + 1
        if step:
            number += step
        else:
            number, at = _value(data, at, _I16, depth)
        if (number, kind) in members or not 0 <= number < 2**15:
            raise LookupError
        if kind not in (_TRUE, _FALSE):
            members[number, kind], at = _value(data, at, kind, depth + 1)
    return members, at + 1


def _value(data: bytes | _OnDisk, at: int, kind: int, depth: int) -> tuple[Any, int]:
    if depth > 16:
        raise LookupError
    if _I16 <= kind <= _I64:
        value, at = _varint(data, at)
        return (value >> 1) ^ -(value & 1), at
    if kind == _STRUCT:
        return _struct(data, at, depth)
    if kind == _BINARY:
        size, at = _varint(data, at)
        return None, at + size
    if kind in (_TRUE, _FALSE, _BYTE, _DOUBLE):
        return data[at], at + (8 if kind == _DOUBLE else 1)
    if kind != _LIST:
        raise LookupError
    count, kind, at = data[at] >> 4, data[at] & 0x0F, at + 1
    if count == 15:
        count, at = _varint(data, at)
    items = []
    for _ in range(count):
        item, at = _value(data, at, kind, depth + 1)
        items.append(item)
    return items, at
