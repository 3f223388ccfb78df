"""Small bodies, cut into rows so that those of many requests can be read as one.

Reading a column costs the same for one row as for hundreds. A body is cut here only if it is plainly well formed, so
that its rows read exactly as they would alone. Any other is left to the usual reading, which also words the errors.
"""

from __future__ import annotations

import zlib
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import msgspec

from stream_dp.errors import InputError
from stream_dp.ingest.columns import Columns, Fields
from stream_dp.ingest.formats import msgpack, ndjson
from stream_dp.ingest.formats.envelopes import Envelopes
from stream_dp.ingest.formats.otlp import OTLP_MARK
from stream_dp.ingest.formats.records import read_records

# A body is small up to this size, also once decompressed, and with up to this many rows.
MAX_BYTES = 32 * 2**10
MAX_ROWS = 128

_GZIP = b"\x1f\x8b"
_ARRAY, _OBJECT = msgspec.json.Decoder(list[msgspec.Raw]), msgspec.json.Decoder(msgspec.Raw)
_CHARSETS = ("", ";charset=utf-8", "; charset=utf-8")


class Rows(NamedTuple):
    """`read` takes the items of any number of bodies, and numbers its lines from 1, with one line for each item."""

    items: list[Any]
    read: Callable[[list[Any], Fields], Columns]


def _read_lines(lines: list[bytes], fields: Fields) -> Columns:
    return ndjson.read_block(b"\n".join([*lines, b""]), 1, fields)


def _read_elements(elements: list[bytes], fields: Fields) -> Columns:
    """Unlike a line, an element that is not valid JSON spoils its whole body."""
    return ndjson.read_block(b"\n".join([*elements, b""]), 1, fields, "request body")


def _elements(body: bytes, path: str) -> Rows | None:
    try:
        elements = b"".join(Envelopes("request body", path).lines(iter([body]))).split(b"\n")[:-1]
    except InputError:
        return None
    return Rows(elements, _read_elements) if all(map(bytes.strip, elements)) else None


def _lines(body: bytes) -> Rows | None:
    if b"}{" in body or b"} {" in body:
        return None
    lines = body.rstrip(b" \t\r\n").split(b"\n")
    return Rows(lines, _read_lines) if body.startswith(b'{"') and body.count(b'\n{"') == len(lines) - 1 else None


def _json(body: bytes) -> Rows | None:
    """An array, an object that is spread over lines, or one object a line."""
    if not body.startswith((b"[", b"{\n")):
        return _lines(body)
    try:
        values = _ARRAY.decode(body) if body.startswith(b"[") else [_OBJECT.decode(body)]
    except (msgspec.DecodeError, RecursionError):
        return None
    return Rows([bytes(value).replace(b"\n", b"\t") for value in values], _read_elements)


def _text(cut: Callable[[bytes], Rows | None], body: bytes, fields: Fields) -> Rows | None:
    # A NUL could mean UTF-16.
    if b"\0" in body or OTLP_MARK in body:
        return None
    return _elements(body, fields.records) if fields.records else cut(body)


def _msgpack(body: bytes, fields: Fields) -> Rows | None:
    records = None if fields.records else msgpack.whole_records(body)
    return None if records is None else Rows(records, read_records)


_CUTTERS: dict[str, Callable[[bytes, Fields], Rows | None]] = {
    kind + charset: cutter
    for kinds, cutter in (
        (("application/x-ndjson", "application/ndjson", "application/jsonl"), partial(_text, _lines)),
        # The last three are what a browser's beacon, curl and a bare socket send.
        (("application/json", "text/plain", "application/x-www-form-urlencoded", ""), partial(_text, _json)),
        (("application/msgpack", "application/x-msgpack", "application/vnd.msgpack"), _msgpack),
    )
    for kind in kinds
    for charset in _CHARSETS
}


def gunzipped(body: bytes, limit: int) -> bytes | None:
    """None unless the body is one whole gzip member, of a small content."""
    inflater = zlib.decompressobj(wbits=31)
    try:
        content = inflater.decompress(body, min(MAX_BYTES, limit))
    except zlib.error:
        return None
    return content if inflater.eof and not inflater.unused_data else None


def may_merge(content_type: str | None) -> bool:
    return (content_type or "").lower() in _CUTTERS


def body_rows(body: bytes, content_type: str | None, encoding: str | None, fields: Fields, limit: int) -> Rows | None:
    """The rows of a small body of JSON, NDJSON or msgpack, or None if it must be read alone."""
    cutter = _CUTTERS.get((content_type or "").lower())
    if cutter is None or encoding not in (None, "gzip", "identity"):
        return None
    content = gunzipped(body, limit) if body.startswith(_GZIP) else body
    rows = cutter(content, fields) if content else None
    return rows if rows and 0 < len(rows.items) <= MAX_ROWS else None
