"""Small bodies, cut into rows so that those of many requests can be read as one.

Reading a column costs the same for one row as for hundreds. A body is cut here only if it is plainly well formed, so
that its rows read exactly as they would alone. Any other is left to the usual reading, which also words the errors.
"""

from __future__ import annotations

import zlib
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import msgspec

from stream_dp.ingest.formats import json_lines, msgpack, records
from stream_dp.ingest.formats.envelopes import event_lines, opened
from stream_dp.ingest.formats.extracts import Label
from stream_dp.ingest.formats.json_blocks import JOINT
from stream_dp.ingest.formats.lines import as_utf8
from stream_dp.ingest.formats.otlp import OTLP_MARK, export
from stream_dp.ingest.formats.otlp.encoding import Encoding
from stream_dp.ingest.raw_rows import RawRows, Style
from stream_dp.ingest.wanted import Wanted

# A body is small up to this size, also once decompressed, and with up to this many rows.
MAX_BYTES = 32 * 2**10
MAX_ROWS = 128

GZIP = b"\x1f\x8b"
_ARRAY, _OBJECT = msgspec.json.Decoder(list[msgspec.Raw]), msgspec.json.Decoder(msgspec.Raw)


class SmallRows(NamedTuple):
    """`find_cells` takes the items of any number of bodies, and numbers its lines from 1, one for each item."""

    items: list[Any]
    find_cells: Callable[[list[Any], Wanted], RawRows]


def _in_lines(lines: list[bytes], wanted: Wanted) -> RawRows:
    return json_lines.find_cells(b"\n".join([*lines, b""]), 1, None, None, wanted)


def _in_elements(elements: list[bytes], wanted: Wanted) -> RawRows:
    """Unlike a line, an element that is not valid JSON spoils its whole body."""
    return json_lines.find_cells(b"\n".join([*elements, b""]), 1, "request body", None, wanted)


def _in_events(events: list[Any], wanted: Wanted) -> RawRows:
    return records.find_cells(events, wanted, in_envelopes=False)


def _in_extracts(events: list[Any], wanted: Wanted) -> RawRows:
    return records.find_cells(events, wanted.extracted)


def _lines(body: bytes) -> SmallRows | None:
    if JOINT(body):
        return None
    lines = body.rstrip(b" \t\r\n").split(b"\n")
    return SmallRows(lines, _in_lines) if body.startswith(b'{"') and body.count(b'\n{"') == len(lines) - 1 else None


def _json(body: bytes) -> SmallRows | None:
    """An array, an object that is spread over lines, or one object a line."""
    if not body.startswith((b"[", b"{\n")):
        return _lines(body)
    try:
        values = _ARRAY.decode(body) if body.startswith(b"[") else [_OBJECT.decode(body)]
    except (msgspec.DecodeError, RecursionError):
        return None
    return SmallRows([bytes(value).replace(b"\n", b"\t") for value in values], _in_elements)


def _text(
    cut: Callable[[bytes], SmallRows | None], charset: str | None, body: bytes, wanted: Wanted
) -> SmallRows | None:
    text = b"".join(as_utf8([body], charset or wanted.encoding, "request body"))
    rows = None if OTLP_MARK in text else cut(text)
    if rows and wanted.records:
        return SmallRows([line for envelope in rows.items for line in event_lines(envelope, wanted.records)], _in_lines)
    return rows


def _msgpack(body: bytes, wanted: Wanted, is_extract: bool = False) -> SmallRows | None:
    if (value := msgpack.unpacked(body) if body.startswith(msgpack.STARTS) else None) is None:
        return None
    events = [value] if isinstance(value, dict) else value
    if is_extract:
        return SmallRows(events, _in_extracts)
    return SmallRows(opened(events, wanted.records) if wanted.records else events, _in_events)


_Cutter = Callable[[bytes, Wanted], SmallRows | None]
_CUTTERS: dict[str, _Cutter] = {
    kind + parameter: partial(_text, cut, charset)
    for kinds, cut in (
        (("application/x-ndjson", "application/ndjson", "application/jsonl"), _lines),
        # The last three are what a browser's beacon, curl and a bare socket send.
        (("application/json", "text/plain", "application/x-www-form-urlencoded", ""), _json),
    )
    for kind in kinds
    for parameter, charset in (("", None), (";charset=utf-8", "utf-8"), ("; charset=utf-8", "utf-8"))
} | dict.fromkeys(("application/msgpack", "application/x-msgpack", "application/vnd.msgpack"), _msgpack)


def _cutter(content_type: str | None, wanted: Wanted) -> _Cutter | None:
    kind = (content_type or "").lower()
    if kind in _CUTTERS or kind != f"{msgpack.CONTENT_TYPE}; {Label(wanted.digest, Style.TYPED, 0)}":
        return _CUTTERS.get(kind)
    return partial(_msgpack, is_extract=True)


def gunzipped(body: bytes, limit: int) -> bytes | None:
    """None unless the body is one whole gzip member, of a small content."""
    inflater = zlib.decompressobj(wbits=31)
    try:
        content = inflater.decompress(body, min(MAX_BYTES, limit))
    except zlib.error:
        return None
    return content if inflater.eof and not inflater.unused_data else None


def may_merge(content_type: str | None, wanted: Wanted) -> bool:
    return _cutter(content_type, wanted) is not None


def body_rows(
    body: bytes, content_type: str | None, compression: str | None, wanted: Wanted, limit: int
) -> SmallRows | None:
    """The rows of a small body of JSON, NDJSON or msgpack, or None if it must be read alone."""
    cutter = _cutter(content_type, wanted)
    if cutter is None or compression not in (None, "gzip", "identity"):
        return None
    content = gunzipped(body, limit) if body.startswith(GZIP) else body
    rows = cutter(content, wanted) if content else None
    return rows if rows and 0 < len(rows.items) <= MAX_ROWS else None


def line_rows(lines: list[bytes]) -> SmallRows | None:
    """Events that have been taken out of a small body, each as a line of JSON. None if they must be read alone."""
    return SmallRows(lines, _in_lines) if 0 < len(lines) <= MAX_ROWS else None


def export_rows(
    body: bytes, encoding: Encoding, compression: str | None, wanted: Wanted, limit: int
) -> SmallRows | None:
    """The records of a small export, or None if it must be read alone."""
    content = gunzipped(body, limit) if compression == "gzip" else None if compression else body
    if content is None:
        return None
    rows = list(islice(export.Export(content, encoding, None, limit).rows(wanted), MAX_ROWS + 1))
    return SmallRows(rows, export.find_cells) if 0 < len(rows) <= MAX_ROWS else None
