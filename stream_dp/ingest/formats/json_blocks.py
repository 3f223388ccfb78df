"""JSON text to blocks with one event a line: from lines, an array, or objects one after another."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from stream_dp.errors import InputError
from stream_dp.ingest.arrays import Integers
from stream_dp.ingest.formats.lines import MAX_LINE, line_blocks, text_chunks
from stream_dp.ingest.pieces import PIECE_BYTES
from stream_dp.ingest.streams import Input

# A body that starts with this has exactly one row a line, whatever the lines hold.
ONE_A_LINE = b" \n"

# The first line is unfinished, and the next does not start an object of its own.
_SPANS_LINES = re.compile(rb'\{(?:[^\n]*[^}\s])?[ \t\r]*+\n\s*+[",}]')
_UNDECIDED = re.compile(rb"(?:\{(?:[^\n]*+|(?:[^\n]*[^}\s])?[ \t\r]*+\n\s*+))?")
# Where lines are expected, an array that has more lines below it is only a bad row.
_WHOLE_ARRAY = re.compile(rb"\[\s*+(?:\]\s*+\Z|\{(?![^\n]*\][ \t\r]*+\n\s*+[{\[]))")
_LOOK_AHEAD = 1 << 16
STEP = np.zeros(256, np.int8)
STEP[list(b"[{")], STEP[list(b"]}")] = 1, -1


def event_blocks(source: Input, size: int, *, expects_lines: bool) -> tuple[Iterator[bytes], bool]:
    """The blocks, and whether they were cut from a document or came as lines."""
    chunks = text_chunks(source.stream, size)
    if expects_lines and source.allowance and source.stream.head.startswith(ONE_A_LINE):
        return line_blocks(chunks), False
    start = b""
    for chunk in chunks:
        start += chunk
        if len(start) >= _LOOK_AHEAD or not (_UNDECIDED.fullmatch(start.lstrip()) or start.strip() == b"["):
            break
    chunks = chain(_in_chunks(start), chunks)
    first = start[:_LOOK_AHEAD].lstrip()
    is_array = bool(_WHOLE_ARRAY.match(start.lstrip())) if expects_lines else first.startswith(b"[")
    if is_array or _SPANS_LINES.match(first):
        return line_blocks(Splitter(source.name, is_array=is_array).lines(chunks)), True
    return line_blocks(_parted(chunks)), False


def _in_chunks(data: bytes) -> Iterator[bytes]:
    return (data[at : at + PIECE_BYTES] for at in range(0, len(data), PIECE_BYTES))


def _parted(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """The same text, with a line feed between objects that share a line."""
    held, too_long = b"", False
    for chunk in chunks:
        if too_long:
            rest, feed, chunk = chunk.partition(b"\n")
            too_long = not feed
            yield rest + feed
        data = held + chunk
        if len(places := joints(data)):
            data = np.insert(np.frombuffer(data, np.uint8), places, ord("\n")).tobytes()
        end = data.rfind(b"\n") + 1
        if len(data) - end > MAX_LINE:
            end, too_long = len(data), True
        yield from (data[:end],) if end <= MAX_LINE else _in_chunks(data[:end])
        held = data[end:]
    yield held


def joints(lines: bytes) -> Integers:
    """Where an object ends and the next starts, at once or after a space. Each line is judged by itself."""
    data = np.frombuffer(lines, np.uint8)
    closers = np.flatnonzero(data[:-1] == ord("}")) + 1
    ends: Integers = closers[data.take(closers + (data[closers] == ord(" ")), mode="clip") == ord("{")]
    if not len(ends):
        return ends
    data = np.frombuffer(_without_escapes(lines), np.uint8)
    places = np.flatnonzero((data == ord('"')) | (data == ord("\n")) | (STEP[data] != 0))
    marks = data[places]
    line_starts = np.maximum.accumulate(np.where(marks == ord("\n"), np.arange(1, len(marks) + 1), 0))

    def since_line_start(steps: NDArray[np.generic]) -> Integers:
        sums = np.append(0, np.cumsum(steps, dtype=np.int64))
        found: Integers = sums[1:] - sums[line_starts]
        return found

    outside = since_line_start(marks == ord('"')) % 2 == 0
    closed = places[outside & (since_line_start(STEP[marks] * outside) == 0)]
    return ends[np.isin(ends, closed + 1)]


def _without_escapes(text: bytes) -> bytes:
    """Blank each escape, from the left, so that every quote that remains opens or closes a string."""
    return text.replace(b"\\\\", b"  ").replace(b'\\"', b"  ")


class Scanner:
    """Follows strings and brackets through a document, a chunk at a time."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.depth = 0
        self.in_string = False
        self.escaped = False

    def scan(self, chunk: bytes) -> tuple[NDArray[np.uint8], Integers, Integers]:
        """The chunk on one line, the places of its brackets and commas, and the depth after each."""
        # Like a line feed, a tab is space between values and an error inside a string.
        data = np.frombuffer(chunk.replace(b"\n", b"\t"), np.uint8)
        places = self._structure(data)
        depths = self.depth + np.cumsum(STEP[data[places]], dtype=np.int64)
        if depths.min(initial=0) < 0:
            raise InputError(f"{self.source}: is not valid JSON: a bracket closes nothing")
        self.depth = int(depths[-1]) if len(depths) else self.depth
        return data, places, depths

    def finish(self) -> None:
        if self.depth or self.in_string:
            raise InputError(f"{self.source}: the JSON is cut short, or a quote or bracket is not closed")

    def _structure(self, data: NDArray[np.uint8]) -> Integers:
        """The places of the brackets and commas that are outside strings."""
        if self.escaped or (data == ord("\\")).any():
            text = _without_escapes(b"\\" * self.escaped + data.tobytes())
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


class Splitter(Scanner):
    """Puts a line feed after each event of a document."""

    def __init__(self, source: str, *, is_array: bool) -> None:
        super().__init__(source)
        self.is_array = is_array
        self.ended = False

    def lines(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            opened = self.depth > 0
            data, places, depths = self.scan(chunk)
            marks = data[places]
            closed = places[(depths == 0) & (STEP[marks] < 0)]
            if self.is_array:
                lines = self._elements(data, places[(depths == 1) & (marks == ord(","))], closed)
                yield lines if opened else lines.partition(b"[")[2]
            else:
                yield np.insert(data, closed + 1, ord("\n")).tobytes()
        self.finish()

    def _elements(self, data: NDArray[np.uint8], commas: Integers, closed: Integers) -> bytes:
        end = 0 if self.ended else int(closed[0]) + 1 if len(closed) else len(data)
        if data[end:].tobytes().strip() or (len(closed) and data[closed[0]] != ord("]")):
            raise InputError(f"{self.source}: is not valid JSON: the array must end the text, with a `]`")
        self.ended |= len(closed) > 0
        lines = data[:end].copy()
        lines[commas] = lines[closed] = ord("\n")
        return lines.tobytes()
