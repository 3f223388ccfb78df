"""JSON documents: an array of objects, or objects that span lines. They are rewritten to one a line."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from stream_dp.errors import InputError
from stream_dp.ingest.arrays import Integers
from stream_dp.ingest.columns import Fields, Piece
from stream_dp.ingest.formats import ndjson
from stream_dp.ingest.formats.lines import LONG_LINE, count_lines, line_blocks, text_chunks
from stream_dp.ingest.pieces import PIECE_BYTES, Body
from stream_dp.ingest.streams import Input

# The first line is unfinished, and the next does not start an object of its own.
_SPANS_LINES = re.compile(rb'\{(?:[^\n]*[^}\s])?[ \t\r]*+\n\s*+[",}]')
_UNDECIDED = re.compile(rb"(?:\{(?:[^\n]*+|(?:[^\n]*[^}\s])?[ \t\r]*+\n\s*+))?")
_LOOK_AHEAD = 1 << 16
_STEP = np.zeros(256, np.int8)
_STEP[list(b"[{")], _STEP[list(b"]}")] = 1, -1


def pieces(source: Input, fields: Fields) -> Iterator[Piece]:
    blocks, document = _blocks(source, PIECE_BYTES)
    return ndjson.block_pieces(blocks, source, fields, document=document)


def bodies(source: Input, max_bytes: int) -> Iterator[Body]:
    blocks, document = _blocks(source, ndjson.read_size(max_bytes))
    if not document:
        yield from ndjson.block_bodies(blocks, source)
        return
    line = 0
    for block in blocks:
        elements = block[:-1].replace(LONG_LINE, b'"too long"').replace(b"\n", b",")
        yield Body(b"[%s]" % elements, "application/json", source.progress.advance(), line)
        line += count_lines(block)


def array_elements(array: bytes) -> list[bytes]:
    """Those of a whole JSON array, as they are written. They need not be valid."""
    return b"".join(_Splitter("request body", is_array=True).lines(iter([array]))).split(b"\n")[:-1]


def names(source: Input) -> list[str]:
    return ndjson.block_names(_blocks(source, PIECE_BYTES)[0])


def _blocks(source: Input, size: int) -> tuple[Iterator[bytes], bool]:
    """Blocks with one event a line, and whether they were cut from a document or came as lines."""
    chunks = text_chunks(source.stream, size)
    start = b""
    for chunk in chunks:
        start += chunk
        if len(start) >= _LOOK_AHEAD or not _UNDECIDED.fullmatch(start.lstrip()):
            break
    chunks = chain((start[at : at + PIECE_BYTES] for at in range(0, len(start), PIECE_BYTES)), chunks)
    first = start[:_LOOK_AHEAD].lstrip()
    if first.startswith(b"[") or _SPANS_LINES.match(first):
        return line_blocks(_Splitter(source.name, is_array=first.startswith(b"[")).lines(chunks)), True
    return line_blocks(chunks), False


class _Splitter:
    """Follows strings and brackets through a document, to put a line feed after each event."""

    def __init__(self, source: str, *, is_array: bool) -> None:
        self.source = source
        self.is_array = is_array
        self.depth = 0
        self.in_string = False
        self.escaped = False
        self.ended = False

    def lines(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            # Like a line feed, a tab is space between values and an error inside a string.
            data = np.frombuffer(chunk.replace(b"\n", b"\t"), np.uint8)
            places = self._structure(data)
            marks = data[places]
            depths = self.depth + np.cumsum(_STEP[marks], dtype=np.int64)
            if depths.min(initial=0) < 0:
                raise InputError(f"{self.source}: is not valid JSON: a bracket closes nothing")
            closed = places[(depths == 0) & (_STEP[marks] < 0)]
            if self.is_array:
                yield self._elements(data, places[(depths == 1) & (marks == ord(","))], closed)
            else:
                yield np.insert(data, closed + 1, ord("\n")).tobytes()
            self.depth = int(depths[-1]) if len(depths) else self.depth
        if self.depth or self.in_string:
            raise InputError(f"{self.source}: the JSON is cut short, or a quote or bracket is not closed")

    def _elements(self, data: NDArray[np.uint8], commas: Integers, closed: Integers) -> bytes:
        end = 0 if self.ended else int(closed[0]) + 1 if len(closed) else len(data)
        if data[end:].tobytes().strip() or (len(closed) and data[closed[0]] != ord("]")):
            raise InputError(f"{self.source}: is not valid JSON: the array must end the text, with a `]`")
        self.ended |= len(closed) > 0
        lines = data[:end].copy()
        lines[commas] = lines[closed] = ord("\n")
        return lines.tobytes() if self.depth else lines.tobytes().partition(b"[")[2]

    def _structure(self, data: NDArray[np.uint8]) -> Integers:
        """The places of the brackets and commas that are outside strings."""
        if self.escaped or (data == ord("\\")).any():
            # Blank each escape, from the left, so that every quote that remains opens or closes a string.
            text = (b"\\" * self.escaped + data.tobytes()).replace(b"\\\\", b"  ").replace(b'\\"', b"  ")
            data = np.frombuffer(text, np.uint8)[int(self.escaped) :]
            self.escaped = text.endswith(b"\\")
        folded = data | 0x20
        quotes = data == ord('"')
        places = np.flatnonzero(quotes | (data == ord(",")) | (folded == ord("{")) | (folded == ord("}")))
        is_quote = quotes[places]
        inside = np.logical_xor.accumulate(is_quote) ^ self.in_string
        self.in_string = bool(inside[-1]) if len(inside) else self.in_string
        outside: Integers = places[~(inside | is_quote)]
        return outside
