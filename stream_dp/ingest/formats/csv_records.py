"""Cuts CSV between records, and refuses quoting that no correct writer makes.

Arrow does neither: it takes text after a closing quote, and after a quote that is never closed it reads all later
rows as one cell. A quote opens a cell only at the cell's start. Elsewhere in an unquoted cell it is text: `5" disk`.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pyarrow as pa

from stream_dp.errors import InputError
from stream_dp.ingest import arrays
from stream_dp.ingest.arrays import Integers, Mask
from stream_dp.ingest.fields.values import UNDECODABLE
from stream_dp.ingest.formats.lines import MAX_LINE

_LF, _CR, _QUOTE, _SPACE = b'\n\r" '
_REMEDY = 'Set stream.quoting = "backslash" if quotes are escaped as \\", or "none" if they are ordinary text'


@dataclass(frozen=True)
class CsvBlock:
    """Whole records. `lines` has the line on which each starts, and `too_long` the places of those over the limit.

    An empty line is no record.
    """

    text: bytes
    lines: Integers
    too_long: list[int]


def _runs(found: Mask) -> tuple[Integers, Integers]:
    """Where each run of true starts and stops. The first and the last entry must be false."""
    edges = np.flatnonzero(found[1:] != found[:-1]) + 1
    return edges[::2], edges[1::2]


class _Quotes:
    """The runs of quotes in a text that starts between records, and whether the text after each is inside a cell."""

    def __init__(self, text: bytes, delimiter: str) -> None:
        data = np.frombuffer(text, np.uint8)
        self._starts, self._stops = before, after = _runs(data == _QUOTE)
        if b' "' in text or b'" ' in text:
            # Spaces may stand around a quoted cell.
            firsts, ends = _runs(data == _SPACE)
            before, after = before.copy(), after.copy()
            led, followed = data[before - 1] == _SPACE, data[after] == _SPACE
            before[led] = firsts[np.searchsorted(ends, before[led])]
            after[followed] = ends[np.searchsorted(firsts, after[followed])]
        is_edge = np.zeros(256, np.bool_)
        is_edge[[_LF, _CR, ord(delimiter), 0]] = True
        at_start, is_odd = is_edge.take(data.take(before - 1)), ((self._stops - self._starts) & 1).astype(np.bool_)
        # An even run leaves the state as it was. An odd one turns it at a cell's start, and elsewhere ends outside.
        turns = np.cumsum(is_odd & at_start, dtype=np.int32)
        is_inside = (turns - np.maximum.accumulate(turns * (is_odd & ~at_start)) & 1).astype(np.bool_)
        self._inside = np.append(False, is_inside)
        was_inside = self._inside[:-1]
        self.faults = self._starts[~is_inside & (was_inside | at_start) & ~is_edge.take(data.take(after))]
        padded = at_start & ~was_inside & (before != self._starts)
        self._padding, self._padded = before[padded], self._starts[padded]

    def inside(self, places: Integers) -> Mask:
        """For places that hold no quote."""
        return self._inside[np.searchsorted(self._starts, places)]

    def unpadded(self, text: bytes) -> bytes:
        """Arrow takes a quote for one only as a cell's first byte, so each is moved before its spaces."""
        if not len(self._padded):
            return text
        data = np.frombuffer(text, np.uint8).copy()
        data[self._padded], data[self._padding] = _SPACE, _QUOTE
        return data.tobytes()


def _line_ends(text: bytes) -> Integers:
    """The place of each line's last byte. A carriage return at the very end may yet get its line feed."""
    data = np.frombuffer(text, np.uint8)
    is_end = data == _LF
    if b"\r" in text:
        is_end[:-2] |= (data[:-2] == _CR) & ~is_end[1:-1]
    return np.flatnonzero(is_end)


def _quotes_matter(text: bytes, last_line_end: int, delimiter: str) -> bool:
    """False if each whole line is plainly one record, as in most files. That is much quicker to find out."""
    if b'"' not in text or len(text) - last_line_end > MAX_LINE:
        return b'"' in text
    cell = rf'(?:"(?:[^"\r\n]|"")*"|[^"\r\n\x{ord(delimiter):02x}]*)'
    lines = arrays.from_bytes(text, np.array([0, last_line_end + 1]), pa.binary())
    return not arrays.matches(lines, rf"(?:{cell}[\r\n\x{ord(delimiter):02x}])*")[0]


def record_blocks(
    chunks: Iterator[bytes], delimiter: str, has_quotes: bool, line: int, source: str
) -> Iterator[CsvBlock]:
    """`line` is that of the first chunk. A record comes out as soon as its end has come."""
    # The unfinished record, and how many of its lines were dropped if it is too long to hold.
    held, dropped = b"", None
    for chunk in chain(filter(None, chunks), [b"\n"]):
        # Arrow can miss a delimiter that follows a NUL, which leaves NUL free to mark the end. The line feed in front
        # keeps Arrow from dropping a byte-order mark from whichever record comes first.
        text = b"".join([b"\n", held, chunk.replace(b"\0", UNDECODABLE.encode()), b"\0"])
        line_ends = _line_ends(text)
        quotes = _Quotes(text, delimiter) if has_quotes and _quotes_matter(text, line_ends[-1], delimiter) else None
        # Record i runs from just after `ends[i]`. The last one is unfinished.
        lines_before = np.flatnonzero(~quotes.inside(line_ends)) if quotes else np.arange(len(line_ends))
        ends, lines = line_ends[lines_before], line + lines_before + (dropped or 0) * (lines_before > 0)
        if quotes and len(quotes.faults):
            at = lines[np.searchsorted(ends, quotes.faults[0]) - 1]
            raise InputError(f"{source}: line {at}: a quote is not closed, or text follows a closing quote. {_REMEDY}")
        if len(ends) > 1:
            sizes, last = np.diff(ends), np.frombuffer(text, np.uint8)[ends[1:] - 1]
            sizes -= (last == _CR) & (sizes > 1)
            sizes[0] += MAX_LINE * (dropped is not None)
            if (filled := sizes > 1).any():
                whole = (quotes.unpadded(text) if quotes else text)[: ends[-1] + 1]
                yield CsvBlock(whole, lines[:-1][filled], np.flatnonzero(sizes[filled] > MAX_LINE + 1).tolist())
            line, dropped = int(lines[-1]), None
        held = text[ends[-1] + 1 : -1]
        if len(held) > MAX_LINE + 1 and (kept := len(text[:-1].rstrip(b'" \r')) - 1) > ends[-1] + 1:
            # Only its last bytes, and whether they are inside quotes, bear on where it ends.
            start = b'"' if quotes and quotes.inside(np.array([kept]))[0] else b"x"
            held = start + bytes([min(text[kept], 0x7F)]) + text[kept + 1 : -1]
            dropped = (dropped or 0) + int(np.count_nonzero((line_ends > ends[-1]) & (line_ends < kept)))
    if held:
        raise InputError(f"{source}: line {line}: a quote is not closed. {_REMEDY}")
