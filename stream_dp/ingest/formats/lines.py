"""Bytes to blocks of whole lines in UTF-8."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa

from stream_dp.ingest import arrays
from stream_dp.ingest.arrays import Integers, Mask
from stream_dp.ingest.streams import ByteStream

MAX_LINE = 8 << 20

# Stands in for a line over the limit, which is never held whole. No format takes it for a row.
LONG_LINE = b'"\0"long line\0'
TOO_LONG = f"is longer than {MAX_LINE >> 20} MiB"

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_UNMARKED = ((re.compile(rb"(?:[^\0]\0){4}"), "utf-16-le"), (re.compile(rb"(?:\0[^\0]){4}"), "utf-16-be"))
# As browsers read it: the five bytes that the code page leaves out are control characters.
_WINDOWS_1252 = "".join(bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(256))


def wide_encoding(head: bytes) -> str | None:
    """UTF-16 or UTF-32, if the first bytes of a text show it."""
    marked = (encoding for mark, encoding in _MARKS if head.startswith(mark))
    return next(chain(marked, (encoding for start, encoding in _UNMARKED if start.match(head))), None)


def text_chunks(stream: ByteStream, size: int) -> Iterator[bytes]:
    """The text without its byte-order mark, in UTF-8 or a one-byte encoding, cut anywhere."""
    if encoding := wide_encoding(stream.head):
        chunks = iter(partial(stream.read_some, size), b"")
        return (text.encode() for text in codecs.iterdecode(chunks, encoding))
    if stream.head.startswith(codecs.BOM_UTF8):
        stream.read(len(codecs.BOM_UTF8))
    return iter(partial(stream.read_some, size), b"")


def with_line_feeds(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """If the first line ends in a bare carriage return, as some Mac programs write, all of them do."""
    start = b""
    for chunk in chunks:
        start += chunk
        if b"\n" in chunk or len(start) > 1 << 20 or b"\r" in start.rstrip(b"\r"):
            break
    bare = b"\r" in start[: start.find(b"\n") + 1 or None].rstrip(b"\r\n")
    for chunk in chain([start], chunks):
        yield chunk.replace(b"\r", b"\n") if bare else chunk


def line_blocks(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Whole lines, as soon as they have come. Each ends in a line feed. No chunk may be over MAX_LINE."""
    start = bytearray()
    for chunk in chunks:
        end = chunk.rfind(b"\n") + 1
        if not end:
            start += chunk[: MAX_LINE + 1 - len(start)]
            continue
        first = chunk.find(b"\n")
        if len(start) + first > MAX_LINE:
            yield LONG_LINE + chunk[first:end]
        else:
            yield b"".join([start, memoryview(chunk)[:end]]) if start else chunk[:end]
        start = bytearray(chunk[end:])
    if start:
        yield (LONG_LINE if len(start) > MAX_LINE else bytes(start)) + b"\n"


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


def as_utf8(block: bytes) -> bytes:
    """Read each line that is not UTF-8 as Windows-1252."""
    if block.isascii():
        return block
    parts, start = [], 0
    while start < len(block):
        end = block.find(b"\n", start + (1 << 14)) + 1 or len(block)
        part = block[start:end]
        parts.append(part if _is_utf8(part) else b"\n".join(map(_line_as_utf8, part.split(b"\n"))))
        start = end
    return b"".join(parts)


def _is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True


def _line_as_utf8(line: bytes) -> bytes:
    return line if _is_utf8(line) else line.decode("latin-1").translate(_WINDOWS_1252).encode()
