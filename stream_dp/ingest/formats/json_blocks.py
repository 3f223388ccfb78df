"""JSON text to blocks with one value a line: from lines, an array, or objects one after another.

No library does this for us. msgspec cannot stream, and ijson reads at a third of the speed. Both refuse a whole
document for one NaN in it, so that one user's row would decide the fate of all.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from stream_dp.errors import InputError
from stream_dp.ingest.arrays import Integers
from stream_dp.ingest.formats.lines import in_chunks, line_blocks

# The first line is unfinished, and the next does not start an object of its own.
_SPANS_LINES = re.compile(rb'\{(?:[^\n]*[^}\s])?[ \t\r]*+\n\s*+[",}]')
_UNDECIDED = re.compile(rb"(?:\{(?:[^\n]*+|(?:[^\n]*[^}\s])?[ \t\r]*+\n\s*+))?")
# Where lines are expected, an array that has more lines below it is only a bad row.
_WHOLE_ARRAY = re.compile(rb"\[\s*+(?:\]\s*+\Z|\{(?![^\n]*\][ \t\r]*+\n\s*+[{\[]))")
JOINT = re.compile(rb"\}[ \r]?\{").search
_LOOK_AHEAD = 1 << 16
_STEP = np.zeros(256, np.int8)
_STEP[list(b"[{")], _STEP[list(b"]}")] = 1, -1


def value_blocks(chunks: Iterator[bytes], source: str, expects_lines: bool, limit: int) -> tuple[Iterator[bytes], bool]:
    """The blocks, and whether they were cut from a document or came as lines. `limit` is for one value."""
    start = b""
    for chunk in chunks:
        start += chunk
        if len(start) >= _LOOK_AHEAD or not (_UNDECIDED.fullmatch(start.lstrip()) or start.strip() == b"["):
            break
    chunks = chain(in_chunks(start), chunks)
    first = start[:_LOOK_AHEAD].lstrip()
    is_array = bool(_WHOLE_ARRAY.match(start.lstrip())) if expects_lines else first.startswith(b"[")
    if is_array or _SPANS_LINES.match(first):
        return line_blocks(_Splitter(source, is_array=is_array).lines(chunks), limit), True
    return line_blocks(_parted(chunks, limit), limit), False


def parts_of(text: bytes, brackets: bytes) -> list[bytes]:
    """The elements of a whole array, or the members of a whole object, as they are written. They need not be valid."""
    if (text := text.strip())[:1] + text[-1:] != brackets:
        raise ValueError(brackets)
    lines = _Splitter("", is_array=True).lines(in_chunks(b"[%s]" % text[1:-1]))
    return [part for part in b"".join(lines).split(b"\n") if part.strip()]


def _parted(chunks: Iterator[bytes], limit: int) -> Iterator[bytes]:
    """The same text, with a line feed between objects that share a line."""
    held, too_long = bytearray(), False
    for chunk in chunks:
        if too_long:
            rest, feed, chunk = chunk.partition(b"\n")
            too_long = not feed
            yield rest + feed
        if b"\n" not in chunk and len(held) + len(chunk) <= limit and not JOINT(held[-2:] + chunk):
            held += chunk
            continue
        data = bytes(held) + chunk
        if len(places := _joints(data)):
            data = np.insert(np.frombuffer(data, np.uint8), places, ord("\n")).tobytes()
        end = data.rfind(b"\n") + 1
        if len(data) - end > limit:
            end, too_long = len(data), True
        yield from (data[:end],) if end <= limit else in_chunks(data[:end])
        held = bytearray(data[end:])
    yield bytes(held)


def _joints(lines: bytes) -> Integers:
    """Where an object ends and the next starts, at once or after a space or CR. Each line is judged by itself."""
    data = np.frombuffer(lines, np.uint8)
    closers = np.flatnonzero(data[:-1] == ord("}")) + 1
    is_spaced = (data[closers] == ord(" ")) | (data[closers] == ord("\r"))
    ends: Integers = closers[data.take(closers + is_spaced, mode="clip") == ord("{")]
    if not len(ends):
        return ends
    data = np.frombuffer(_without_escapes(lines), np.uint8)
    places = np.flatnonzero((data == ord('"')) | (data == ord("\n")) | (_STEP[data] != 0))
    marks = data[places]
    line_starts = np.maximum.accumulate(np.where(marks == ord("\n"), np.arange(1, len(marks) + 1), 0))

    def since_line_start(steps: NDArray[np.generic]) -> Integers:
        sums = np.append(0, np.cumsum(steps, dtype=np.int64))
        found: Integers = sums[1:] - sums[line_starts]
        return found

    outside = since_line_start(marks == ord('"')) % 2 == 0
    closed = places[outside & (since_line_start(_STEP[marks] * outside) == 0)]
    return ends[np.isin(ends, closed + 1)]


def _without_escapes(text: bytes) -> bytes:
    """Blank each escape, from the left, so that every quote that remains opens or closes a string."""
    return text.replace(b"\\\\", b"  ").replace(b'\\"', b"  ")


class _Splitter:
    """Follows strings and brackets through a document, a chunk at a time, and puts a line feed after each value."""

    def __init__(self, source: str, *, is_array: bool) -> None:
        self.source, self.is_array = source, is_array
        self.depth = 0
        self.in_string = self.escaped = self.ended = False

    def _scan(self, chunk: bytes) -> tuple[NDArray[np.uint8], Integers, Integers]:
        """The chunk on one line, the places of its brackets and commas, and the depth after each."""
        # Like a line feed, a tab is space between values and an error inside a string.
        data = np.frombuffer(chunk.replace(b"\n", b"\t"), np.uint8)
        places = self._structure(data)
        depths = self.depth + np.cumsum(_STEP[data[places]], dtype=np.int64)
        if depths.min(initial=0) < 0:
            raise InputError(f"{self.source}: is not valid JSON: a bracket closes nothing")
        self.depth = int(depths[-1]) if len(depths) else self.depth
        return data, places, depths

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

    def lines(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            opened = self.depth > 0
            data, places, depths = self._scan(chunk)
            marks = data[places]
            closed = places[(depths == 0) & (_STEP[marks] < 0)]
            if self.is_array:
                lines = self._elements(data, places[(depths == 1) & (marks == ord(","))], closed)
                yield lines if opened else lines.partition(b"[")[2]
            else:
                yield np.insert(data, closed + 1, ord("\n")).tobytes()
        if self.depth or self.in_string:
            raise InputError(f"{self.source}: the JSON is cut short, or a quote or bracket is not closed")

    def _elements(self, data: NDArray[np.uint8], commas: Integers, closed: Integers) -> bytes:
        end = 0 if self.ended else int(closed[0]) + 1 if len(closed) else len(data)
        if data[end:].tobytes().strip() or (len(closed) and data[closed[0]] != ord("]")):
            raise InputError(f"{self.source}: is not valid JSON: the array must end the text, with a `]`")
        self.ended |= len(closed) > 0
        lines = data[:end].copy()
        lines[commas] = lines[closed] = ord("\n")
        return lines.tobytes()
