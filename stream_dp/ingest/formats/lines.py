"""Bytes to text in UTF-8, and that text to blocks of whole lines."""

from __future__ import annotations

import codecs
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from stream_dp.errors import InputError
from stream_dp.ingest import arrays
from stream_dp.ingest.arrays import Integers, Mask
from stream_dp.ingest.fields.values import UNDECODABLE
from stream_dp.ingest.pieces import PIECE_BYTES

MAX_LINE = 8 << 20

# Stands in for a line over the limit, which is never held whole. No format takes it for a row.
LONG_LINE = b'"\0"long line\0'
TOO_LONG = f"is longer than {MAX_LINE >> 20} MiB"

# A bad byte spoils its own cell, and nothing else.
_MARK_THE_PLACE = "stream-dp"
codecs.register_error(_MARK_THE_PLACE, lambda error: (UNDECODABLE, error.end))


def as_utf8(chunks: Iterable[bytes], encoding: str, source: str) -> Iterator[bytes]:
    """The text without its byte-order mark, in chunks of up to PIECE_BYTES that are cut anywhere."""
    try:
        for number, text in enumerate(codecs.iterdecode(chunks, encoding, _MARK_THE_PLACE)):
            data = (text if number else text.removeprefix("\ufeff")).encode()
            yield from in_chunks(data)
    except UnicodeError as error:
        raise InputError(f"{source}: is not in {encoding} ({error}); check stream.encoding") from None


def in_chunks(data: bytes) -> Iterator[bytes]:
    return (data[at : at + PIECE_BYTES] for at in range(0, len(data), PIECE_BYTES))


def is_text(data: bytes) -> bool:
    """False if it has the marks that a wrong encoding leaves."""
    return b"\0" not in data and UNDECODABLE.encode() not in data


def line_blocks(chunks: Iterable[bytes], limit: int = MAX_LINE) -> Iterator[bytes]:
    """Whole lines, as soon as they have come. Each ends in a line feed. No chunk may be over the limit."""
    start = bytearray()
    for chunk in chunks:
        end = chunk.rfind(b"\n") + 1
        if not end:
            start += chunk[: limit + 1 - len(start)]
            continue
        first = chunk.find(b"\n")
        if len(start) + first > limit:
            yield LONG_LINE + chunk[first:end]
        else:
            yield b"".join([start, memoryview(chunk)[:end]]) if start else chunk[:end]
        start = bytearray(chunk[end:])
    if start:
        yield (LONG_LINE if len(start) > limit else bytes(start)) + b"\n"


def count_lines(block: bytes) -> int:
    if len(block) < 4096:
        return block.count(b"\n")
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))


def line_offsets(block: bytes) -> Integers:
    """Where each line starts, and where the last ends."""
    return np.concatenate([[0], np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n")) + 1])


def blank_lines(block: bytes, offsets: Integers) -> Mask:
    spaced: Mask = np.frombuffer(block, np.uint8)[offsets[:-1]] <= 0x20
    if not spaced.any():
        return spaced
    return arrays.matches(arrays.only(arrays.from_bytes(block, offsets, pa.binary()), spaced), r"[\t-\r ]*")
