"""OTLP in a file, as the OpenTelemetry Collector writes it: one export request in JSON on each line."""

from __future__ import annotations

import re

from stream_dp.errors import InputError
from stream_dp.ingest.columns import Columns, Fields
from stream_dp.ingest.formats.otlp import OTLP_MARK, json
from stream_dp.ingest.formats.otlp.export import Export, Row, read_records
from stream_dp.ingest.streams import Allowance

_REQUEST = re.compile(rb"^[ \t]*+\{[ \t\r]*+%s[^\n]*+" % OTLP_MARK, re.MULTILINE)


def without_requests(block: bytes) -> bytes:
    """The other lines, in their places."""
    return _REQUEST.sub(b"", block)


def read_requests(block: bytes, first_line: int, fields: Fields, allowance: Allowance | None) -> Columns:
    """Each record has the line of its request."""
    rows: list[Row] = []
    lines: list[int] = []
    for number, line in enumerate(block.split(b"\n"), first_line):
        if _REQUEST.match(line):
            try:
                rows += list(Export(line, json, None, len(line)).rows(fields))
            except InputError:
                rows.append("is not a whole OTLP export request")
            lines += [number] * (len(rows) - len(lines))
    return read_records(rows, fields, lines, allowance)
