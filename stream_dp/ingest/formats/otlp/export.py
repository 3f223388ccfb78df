"""One export request, from its body to cells."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from stream_dp.errors import InputError, InputTooLargeError
from stream_dp.ingest.allowance import BodyAllowance
from stream_dp.ingest.compression import decompressed
from stream_dp.ingest.fields.cells import Shared
from stream_dp.ingest.fields.tally import Rejections
from stream_dp.ingest.formats.lines import MAX_LINE, TOO_LONG
from stream_dp.ingest.formats.otlp import OTLP_MARK, json, protobuf
from stream_dp.ingest.formats.otlp.encoding import Encoding, Part
from stream_dp.ingest.formats.otlp.lookup import lookup_for
from stream_dp.ingest.pieces import Piece, held
from stream_dp.ingest.raw_rows import RawRows
from stream_dp.ingest.wanted import Wanted

MAX_RECORDS = 1_000_000

ENCODINGS: dict[str, Encoding] = {
    protobuf.CONTENT_TYPE: protobuf,
    "application/protobuf": protobuf,
    json.CONTENT_TYPE: json,
}

_CHUNK = 8192
_REQUEST_LINE = re.compile(rb"^[ \t]*+\{[ \t\r]*+%s[^\n]*+" % OTLP_MARK, re.MULTILINE)

# A record's cells, or why it has none.
Row = list[Any] | str


def encoding_for(content_type: str | None) -> Encoding | None:
    return ENCODINGS.get((content_type or "").partition(";")[0].strip().lower())


class Export:
    """`limit` is the most bytes that the body may have once decompressed."""

    def __init__(self, body: bytes, encoding: Encoding, compression: str | None, limit: int) -> None:
        self._encoding = encoding
        self._limit = limit
        self._body = decompressed(body, compression, limit)

    def is_misspelled(self) -> bool:
        """Whether it has protobuf's own field names, which the protocol says to ignore in JSON."""
        return self._encoding is json and any(key in self._body for key in (b'"resource_logs"', b'"log_records"'))

    def pieces(self, wanted: Wanted) -> Iterator[Piece]:
        """A record's `line` is its place in the whole request."""
        allowance, rows = BodyAllowance(self._limit), self.rows(wanted)
        line = 1
        while chunk := list(islice(rows, _CHUNK)):
            if line + len(chunk) - 1 > MAX_RECORDS:
                raise InputTooLargeError(f"the request has more than {MAX_RECORDS:,} records: export smaller batches")
            found = find_cells(chunk, wanted, range(line, line + len(chunk)), allowance)
            yield Piece("request body", 0, partial(held, found, wanted))
            line += len(chunk)

    def rows(self, wanted: Wanted) -> Iterator[Row]:
        lookup = lookup_for(wanted.fields, wanted.lists, self._encoding)
        for resource, scopes in self._encoding.cut(self._body):
            of_resource = self._row("resource", resource, lambda part, _: lookup.resource(part), [])
            for scope, records in scopes:
                of_scope = self._row("scope", scope, lookup.scope, of_resource)
                yield from map(partial(self._row, "record", find=lookup.record, inherited=of_scope), records)

    def _row(self, part: Part, data: bytes, find: Callable[[Any, list[Any]], list[Any]], inherited: Row) -> Row:
        if isinstance(inherited, str):
            return inherited
        if len(data) <= MAX_LINE and (decoded := self._encoding.decode(part, data)) is not None:
            return find(decoded, inherited)
        cause = TOO_LONG if len(data) > MAX_LINE else "is not valid OTLP, or holds text that is not UTF-8"
        return cause if part == "record" else f"has a {part} that {cause}"


def find_cells(
    records: list[Row], wanted: Wanted, numbers: Sequence[int] = (), allowance: BodyAllowance | None = None
) -> RawRows:
    """`numbers` are the records' lines, which otherwise count from 1."""
    lines, rows, broken = [], [], Rejections(allowance)
    for line, row in zip(numbers or range(1, len(records) + 1), records, strict=True):
        if isinstance(row, str):
            broken.add(line, row)
        else:
            lines.append(line)
            rows.append(row)
    cells = {name: Shared(row[place] for row in rows) for place, name in enumerate(wanted.fields)}
    return RawRows(cells, np.array(lines, np.int64), broken)


def without_requests(block: bytes) -> bytes:
    """The lines of JSON that are no export request, in their places."""
    return _REQUEST_LINE.sub(b"", block)


def find_in_lines(block: bytes, first_line: int, allowance: BodyAllowance | None, wanted: Wanted) -> RawRows:
    """The Collector writes files with one request a line. Each record has the line of its request."""
    rows: list[Row] = []
    lines: list[int] = []
    for number, line in enumerate(block.split(b"\n"), first_line):
        if _REQUEST_LINE.match(line):
            try:
                rows += list(Export(line, json, None, len(line)).rows(wanted))
            except InputError:
                rows.append("is not a whole OTLP export request")
            lines += [number] * (len(rows) - len(lines))
    return find_cells(rows, wanted, lines, allowance)
