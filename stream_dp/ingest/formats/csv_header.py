"""Finds the header of a CSV file, and with it the delimiter."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain

from stream_dp.errors import InputError
from stream_dp.ingest.fields.names import columns_needed, folded, missing_field
from stream_dp.ingest.fields.values import NOT_TEXT
from stream_dp.ingest.formats.lines import is_text
from stream_dp.ingest.wanted import Wanted

# A W3C extended log, as CloudFront and IIS write, names its columns after this.
W3C_FIELDS = "#Fields:"

# The header ends within this many lines and bytes of the start.
_HEAD_LINES = 30
_HEAD_BYTES = 256 << 10
_LINE = re.compile(rb"[^\r\n]*+(?:\r\n|\n|\r(?!\Z))")
_IS_NUMERIC = re.compile(r"[-+]?\d[\d.,:/TZ +-]*").fullmatch


@dataclass(frozen=True)
class Header:
    """It ends with the file's first `lines`. If it has spaces after its delimiters, the rows are taken to have too."""

    lines: int
    delimiter: str
    names: list[str]
    is_w3c: bool = False
    is_padded: bool = False
    optional: Collection[str] = ()

    def needed(self, wanted: Wanted) -> list[str]:
        """Any column may hold fields, as JSON."""
        return columns_needed(wanted.fields, self.names, self.names, self.optional)

    def lacks(self, wanted: Wanted) -> list[str]:
        present = set(map(folded, self.names))
        return [name for name in self.needed(wanted) if folded(name) not in present]


def w3c_names(line: str) -> list[str]:
    return line.removeprefix(W3C_FIELDS).split()


def _head_lines(start: bytes) -> list[bytes]:
    lines: list[bytes] = []
    while len(lines) < _HEAD_LINES and (found := _LINE.match(start, sum(map(len, lines)), _HEAD_BYTES)):
        lines.append(found[0])
    return lines


def _candidates(head: list[bytes], optional: Collection[str] = ()) -> Iterator[Header]:
    """The record that starts on each line, as each delimiter splits it, into most cells first."""
    lines = [line.decode() for line in head]
    for number, line in enumerate(lines):
        if line.startswith(W3C_FIELDS):
            yield Header(number + 1, "\t", w3c_names(line), is_w3c=True, optional=optional)
            continue
        headers = []
        for delimiter in ",;\t|":
            reader = csv.reader([*lines[number:], "\n"], delimiter=delimiter, skipinitialspace=True)
            with suppress(csv.Error):
                names, end = [cell.strip() for cell in next(reader)], number + reader.line_num
                is_padded = delimiter in line and not re.search(rf"\{delimiter}\S", line)
                if any(names) and end <= len(lines):
                    headers.append(Header(end, delimiter, names, False, is_padded, optional))
        yield from sorted(headers, key=lambda header: -len(header.names))


def read_header(
    chunks: Iterator[bytes], wanted: Wanted, optional: Collection[str], source: str
) -> tuple[Header, bytes] | None:
    """The first record that names every wanted field, and what has been read after it. None for an empty file.

    The rows below it play no part. `optional` has the folded names of the fields that it may lack.
    """
    start, lines = b"", []
    for chunk in chain(chunks, [b"\n"]):
        lines = _head_lines(start := start + chunk)
        if header := next((each for each in _candidates(lines, optional) if not each.lacks(wanted)), None):
            return header, start[sum(map(len, lines[: header.lines])) :]
        if len(lines) == _HEAD_LINES or len(start) >= _HEAD_BYTES:
            break
    if not start.strip() and not any(chunk.strip() for chunk in chunks):
        return None
    if (guess := guess_header(start)) is None:
        raise InputError(f"{source}: there is no header in the first {_HEAD_LINES} lines")
    if not is_text(b"".join(lines[: guess.lines])):
        raise InputError(f"{source}: the header {NOT_TEXT}")
    best = min(_candidates(lines, optional), key=lambda each: (len(each.lacks(wanted)), each.lines != guess.lines))
    raise missing_field(best.lacks(wanted)[0], best.names, source)


def guess_header(start: bytes) -> Header | None:
    """Without a spec: the first record of the commonest shape that is mostly filled and holds no number."""
    lines = _head_lines(start + b"\n")
    headers = list(_candidates(lines))
    if w3c := next((header for header in headers if header.is_w3c), None):
        return w3c
    shapes = Counter((len(header.names), header.delimiter) for header in headers if len(header.names) > 1)
    if not shapes or (len(headers[0].names) == 1 and _is_separated_by_spaces(lines)):
        return next(iter(headers), None)
    usual = max(shapes, key=lambda shape: (shapes[shape], shape[0]))
    fitting = [header for header in headers if (len(header.names), header.delimiter) == usual]
    filled = (header for header in fitting if 2 * sum(map(bool, header.names)) > usual[0])
    return next((header for header in filled if not any(map(_IS_NUMERIC, header.names))), fitting[0])


def _is_separated_by_spaces(lines: list[bytes]) -> bool:
    """If so, the first line is no title, and a row that happens to hold a comma is no header."""
    widths = {len(re.findall(rb'"[^"]*"|\S+', line)) for line in lines if line.strip()}
    return len(widths) == 1 and widths != {1}
