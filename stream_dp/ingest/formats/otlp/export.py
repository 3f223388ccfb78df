"""One export request, from its body to columns."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from stream_dp.errors import InputError, InputTooLargeError, UnsupportedFormatError
from stream_dp.ingest import small
from stream_dp.ingest.columns import Columns, Fields
from stream_dp.ingest.fields.column import Shared
from stream_dp.ingest.fields.names import wanted
from stream_dp.ingest.fields.rows import Rejections, read_rows
from stream_dp.ingest.formats.lines import MAX_LINE, TOO_LONG
from stream_dp.ingest.formats.otlp import json, protobuf
from stream_dp.ingest.formats.otlp.encoding import Encoding, Part
from stream_dp.ingest.formats.otlp.lookup import lookup_for
from stream_dp.ingest.pieces import blaming
from stream_dp.ingest.small import Rows
from stream_dp.ingest.streams import Allowance, body_inputs

MAX_RECORDS = 1_000_000

ENCODINGS: dict[str, Encoding] = {
    protobuf.CONTENT_TYPE: protobuf,
    "application/protobuf": protobuf,
    json.CONTENT_TYPE: json,
}

_CHUNK = 8192

# A record's cells, or why it has none.
Row = list[Any] | str


def encoding_for(content_type: str | None) -> Encoding | None:
    return ENCODINGS.get((content_type or "").partition(";")[0].strip().lower())


class Export:
    """`limit` is the most bytes that the body may have once decompressed."""

    def __init__(self, body: bytes, encoding: Encoding, compression: str | None, limit: int) -> None:
        self._encoding = encoding
        self._limit = limit
        self._body = body
        if compression:
            with blaming("request body"):
                self._body = _decompressed(body, compression.strip().lower(), limit)

    def is_misspelled(self) -> bool:
        """Whether it has protobuf's own field names, which the protocol says to ignore in JSON."""
        return self._encoding is json and any(key in self._body for key in (b'"resource_logs"', b'"log_records"'))

    def read(self, fields: Fields) -> Iterator[Columns]:
        """A record's `line` is its place in the whole request."""
        allowance, rows = Allowance(self._limit), self.rows(fields)
        line = 1
        while chunk := list(islice(rows, _CHUNK)):
            if line + len(chunk) - 1 > MAX_RECORDS:
                raise InputTooLargeError(f"the request has more than {MAX_RECORDS:,} records: export smaller batches")
            yield read_records(chunk, fields, range(line, line + len(chunk)), allowance)
            line += len(chunk)

    def rows(self, fields: Fields) -> Iterator[Row]:
        lookup = lookup_for(fields, self._encoding)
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


def export_rows(body: bytes, encoding: Encoding, compression: str | None, fields: Fields, limit: int) -> Rows | None:
    """The records of a small export, or None if it must be read alone."""
    content = small.gunzipped(body, limit) if compression == "gzip" else None if compression else body
    if content is None:
        return None
    rows = list(islice(Export(content, encoding, None, limit).rows(fields), small.MAX_ROWS + 1))
    return Rows(rows, read_records) if 0 < len(rows) <= small.MAX_ROWS else None


def read_records(
    records: list[Row], fields: Fields, numbers: Sequence[int] = (), allowance: Allowance | None = None
) -> Columns:
    """`numbers` are the records' lines, which otherwise count from 1."""
    lines, rows, broken = [], [], Rejections(allowance)
    for line, row in zip(numbers or range(1, len(records) + 1), records, strict=True):
        if isinstance(row, str):
            broken.add(line, row)
        else:
            lines.append(line)
            rows.append(row)
    cells = {name: Shared(row[place] for row in rows) for place, name in enumerate(wanted(fields))}
    return read_rows(cells, np.array(lines, np.int64), fields, broken)


def _decompressed(body: bytes, compression: str, limit: int) -> bytes:
    # The OpenTelemetry Collector has both names for this one format.
    if compression in ("deflate", "zlib"):
        inflater = zlib.decompressobj()
        data = inflater.decompress(body, limit + 1)
        Allowance(limit).spend("unpacked", len(data))
        if not inflater.eof:
            raise InputError("request body: is cut short")
        return data
    if compression in ("gzip", "x-gzip", "zstd"):
        return b"".join(source.stream.read() for source in body_inputs(body, limit, {}))
    if compression not in ("identity", "none"):
        raise UnsupportedFormatError(f"Content-Encoding {compression[:40]!a} is not read: use gzip, zstd or zlib")
    return body
