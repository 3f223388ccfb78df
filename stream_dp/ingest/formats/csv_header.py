"""Finds the header of a CSV file, and with it the delimiter."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from stream_dp.errors import InputError
from stream_dp.ingest.fields.names import folded, missing_field
from stream_dp.ingest.formats.csv_rows import Dialect, split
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

    @property
    def dialect(self) -> Dialect:
        return Dialect(self.delimiter, len(self.names))


def head_lines(start: bytes) -> list[bytes]:
    """The lines that may be the header, without their line feeds."""
    return start[:HEAD_BYTES].split(b"\n", HEAD_LINES)[:-1]


def _candidates(lines: Sequence[bytes]) -> Iterator[Header]:
    """Each line as each delimiter splits it, into most cells first."""
    for number, line in enumerate(map(as_utf8, lines), 1):
        splits = [(split(line, delimiter, HEAD_BYTES), delimiter) for delimiter in _DELIMITERS]
        headers = [
            Header(number, delimiter, [cell.decode().strip() for cell in parts[0]])
            for parts, delimiter in splits
            if parts and not parts[1]
        ]
        yield from sorted((h for h in headers if any(h.names)), key=lambda header: -len(header.names))


def find_header(lines: Sequence[bytes], fields: Sequence[str]) -> Header | None:
    """The first line that names all of `fields`. The rows below it play no part."""
    needed = set(map(folded, fields))
    return next((header for header in _candidates(lines) if needed <= set(map(folded, header.names))), None)


def guess_header(lines: Sequence[bytes]) -> Header | None:
    """Without a spec: the first line of the commonest shape that is mostly filled and holds no number."""
    headers = list(_candidates(lines))
    shapes = Counter(header.dialect for header in headers if len(header.names) > 1)
    if not shapes:
        return next(iter(headers), None)
    usual = max(shapes, key=lambda dialect: (shapes[dialect], dialect.width))
    fitting = [header for header in headers if header.dialect == usual]
    titles = (header for header in fitting if 2 * sum(map(bool, header.names)) > usual.width)
    return next((header for header in titles if not any(map(_IS_NUMERIC, header.names))), fitting[0])


def no_header(lines: Sequence[bytes], fields: Sequence[str], source: str) -> InputError:
    """Name a field that the most likely header lacks."""
    needed = set(map(folded, fields))
    guess = guess_header(lines)
    if guess is None:
        return InputError(f"{source}: there is no header in the first {HEAD_LINES} lines")
    best = max([guess, *_candidates(lines)], key=lambda header: len(needed & set(map(folded, header.names))))
    present = set(map(folded, best.names))
    return missing_field(next(field for field in fields if folded(field) not in present), best.names, source)
