"""The reference reading of CSV lines.

A line that is a well-formed row by itself is always that row. A quoted cell may span lines only if the whole
record is well formed and none of its later lines is such a row. So an unclosed quote swallows no such row, and
a file can be cut after any well-formed line.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from stream_dp.ingest.formats.lines import LONG_LINE, MAX_LINE, TOO_LONG, blank_lines, line_offsets
from stream_dp.ingest.streams import Allowance

MAX_RECORD_LINES = 200
# A line that closes one cell and opens another may start a record too. This bounds how often it is scanned.
MAX_SPANNING_CELLS = 5

_LOOK_BACK = 1000
_QUOTING = 'Set stream.quoting = "backslash" if quotes are escaped as \\", or "none" if they are ordinary text'
_UNCLOSED = f"has a quote that is not closed. {_QUOTING}"
_AFTER_QUOTE = f"has text after a closing quote. {_QUOTING}"


@cache
def _cell(delimiter: bytes) -> re.Pattern[bytes]:
    """Groups: the inside of a quoted cell, its closing quote, an unquoted cell, the delimiter."""
    mark = re.escape(delimiter)
    return re.compile(rb'(?: *+"((?:[^"]++|"")*+)(?:(") *+|\Z)|(?! *+")([^%s]*+))(?:(%s)|\Z)' % (mark, mark))


def split(line: bytes, delimiter: bytes, most: int) -> tuple[list[bytes], bool] | None:
    """The cells of a line and whether the last is still open, or None if text follows a closing quote.

    It stops early once there are more than `most` cells.
    """
    line = line.rstrip(b"\r\n")
    if b'"' not in line:
        return line.split(delimiter, most), False
    cells, at, match = [], 0, _cell(delimiter).match
    while found := match(line, at):
        inside, closing, bare, more = found.groups()
        cells.append(bare if inside is None else inside.replace(b'""', b'"'))
        if not more or len(cells) > most:
            return cells, inside is not None and not closing
        at = found.end()
    return None


@dataclass(frozen=True)
class Record:
    """What starts on a line: cells, or the cause of their absence, or neither for a blank line."""

    lines: int = 1
    cells: list[bytes] | None = None
    cause: str | None = None
    may_go_on: bool = False


@dataclass(frozen=True)
class Dialect:
    delimiter: bytes
    width: int

    def is_row(self, line: bytes) -> bool:
        parts = split(line, self.delimiter, self.width) if line.strip() else None
        return parts is not None and not parts[1] and len(parts[0]) == self.width and not self._closes(line)

    def _closes(self, line: bytes) -> bool:
        """Whether the first cell ends in a quote that it did not open.

        The last line of a record does if its first cell spans lines, and has just the header's width.
        """
        first = line.partition(self.delimiter)[0].strip()
        return first.endswith(b'"') and first.count(b'"') % 2 == 1 and not first.startswith(b'"')

    def record(self, line_at: Callable[[int], bytes], first: int, count: int) -> Record:
        """Read the record that starts on line `first` of `count`."""
        line = line_at(first)
        if not line.strip():
            return Record()
        parts = split(line, self.delimiter, self.width)
        if parts is None:
            return Record(cause=TOO_LONG if line.startswith(LONG_LINE) else _AFTER_QUOTE)
        cells, is_open = parts
        if is_open:
            return self._spanning(line_at, first, count, len(cells))
        if len(cells) != self.width:
            found = "more than" if len(cells) > self.width else f"only {len(cells)} of"
            return Record(cause=f"has {found} the header's {self.width} cells")
        return Record(cause="has a quote that is not opened") if self._closes(line) else Record(cells=cells)

    def _spanning(self, line_at: Callable[[int], bytes], first: int, count: int, width: int) -> Record:
        lines = [line_at(first)]
        size, spanning = len(lines[0]), 1
        for number in range(first + 1, first + MAX_RECORD_LINES):
            if number == count:
                return Record(cause=_UNCLOSED, may_go_on=True)
            line = line_at(number)
            lines.append(line)
            size += len(line)
            if line.isspace():
                continue
            parts = split(b'"' + line, self.delimiter, self.width)
            if parts is None or size > MAX_LINE or line.startswith(LONG_LINE) or self.is_row(line):
                break
            width += len(parts[0]) - 1
            if width == self.width and not parts[1]:
                whole = split(b"".join(lines).replace(b"\r\n", b"\n"), self.delimiter, self.width)
                return Record(len(lines), whole[0]) if whole else Record(cause=_UNCLOSED)
            spanning += len(parts[0]) > 1
            if width > self.width or not parts[1] or spanning > MAX_SPANNING_CELLS:
                break
        return Record(cause=_UNCLOSED)

    def settled(self, block: bytes, allowance: Allowance | None = None) -> int:
        """How many bytes of `block`, which starts a record, are read the same whatever follows them."""
        if b'"' not in block or self.is_row(block[block.rfind(b"\n", 0, -1) + 1 :]):
            return len(block)
        offsets = line_offsets(block)
        count = len(offsets) - 1

        def line_at(number: int) -> bytes:
            return block[offsets[number] : offsets[number + 1]]

        filled = np.flatnonzero(~blank_lines(block, offsets))
        at = next((number for number in filled[::-1][:_LOOK_BACK].tolist() if self.is_row(line_at(number))), 0)
        for number in filled[filled >= at].tolist():
            if number >= at:
                record = self.record(line_at, number, count)
                if record.may_go_on:
                    return int(offsets[number])
                if allowance and record.cause:
                    allowance.malformed(record.cause, stage="cutting")
                at = number + record.lines
        return len(block)
