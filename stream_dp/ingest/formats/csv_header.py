"""Finds the header of a CSV file, and with it the delimiter."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from stream_dp.errors import InputError
from stream_dp.ingest.columns import Fields
from stream_dp.ingest.fields.completion import columns_needed
from stream_dp.ingest.fields.names import folded, missing_field, wanted
from stream_dp.ingest.formats.csv_rows import Dialect, split
from stream_dp.ingest.formats.csv_variants import W3C_FIELDS, w3c_names
from stream_dp.ingest.formats.lines import as_utf8

# The header ends within this many lines and bytes of the start.
HEAD_LINES = 30
HEAD_BYTES = 256 << 10

_DELIMITERS = (b",", b";", b"\t", b"|")
_IS_NUMERIC = re.compile(r"[-+]?\d[\d.,:/TZ +-]*").fullmatch


@dataclass(frozen=True)
class Header:
    """`line` counts from 1."""

    line: int
    delimiter: bytes
    names: list[str]
    is_w3c: bool = False

    @property
    def dialect(self) -> Dialect:
        return Dialect(self.delimiter, len(self.names))

    def needed(self, fields: Fields) -> list[str]:
        """Any column may hold fields, as JSON."""
        return columns_needed(fields, self.names, self.names)

    def lacks(self, fields: Fields) -> list[str]:
        present = set(map(folded, self.names))
        return [name for name in self.needed(fields) if folded(name) not in present]


def head_lines(start: bytes) -> list[bytes]:
    """The lines that may be the header, without their line feeds."""
    return start[:HEAD_BYTES].split(b"\n", HEAD_LINES)[:-1]


def _candidates(lines: Sequence[bytes]) -> Iterator[Header]:
    """Each line as each delimiter splits it, into most cells first."""
    for number, line in enumerate(map(as_utf8, lines), 1):
        if line.startswith(W3C_FIELDS):
            yield Header(number, b"\t", w3c_names(line), is_w3c=True)
            continue
        splits = [(split(line, delimiter, HEAD_BYTES), delimiter) for delimiter in _DELIMITERS]
        headers = [
            Header(number, delimiter, [cell.decode().strip() for cell in parts[0]])
            for parts, delimiter in splits
            if parts and not parts[1]
        ]
        yield from sorted((h for h in headers if any(h.names)), key=lambda header: -len(header.names))


def find_header(lines: Sequence[bytes], fields: Fields) -> Header | None:
    """The first line that names all of `fields`. The rows below it play no part."""
    return next((header for header in _candidates(lines) if not header.lacks(fields)), None)


def guess_header(lines: Sequence[bytes]) -> Header | None:
    """Without a spec: the first line of the commonest shape that is mostly filled and holds no number."""
    headers = list(_candidates(lines))
    if w3c := next((header for header in headers if header.is_w3c), None):
        return w3c
    shapes = Counter(header.dialect for header in headers if len(header.names) > 1)
    if not shapes:
        return next(iter(headers), None)
    usual = max(shapes, key=lambda dialect: (shapes[dialect], dialect.width))
    fitting = [header for header in headers if header.dialect == usual]
    titles = (header for header in fitting if 2 * sum(map(bool, header.names)) > usual.width)
    return next((header for header in titles if not any(map(_IS_NUMERIC, header.names))), fitting[0])


def no_header(lines: Sequence[bytes], fields: Fields, source: str) -> InputError:
    """Name a field that the most likely header lacks."""
    needed = set(map(folded, wanted(fields)))
    guess = guess_header(lines)
    if guess is None:
        return InputError(f"{source}: there is no header in the first {HEAD_LINES} lines")
    best = max([guess, *_candidates(lines)], key=lambda header: len(needed & set(map(folded, header.names))))
    return missing_field(best.lacks(fields)[0], best.names, source)
