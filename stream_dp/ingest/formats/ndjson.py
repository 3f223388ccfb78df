"""One JSON object a line.

`flat_json` reads the usual lines. msgspec parses the rest, and skips the fields that are not wanted. Arrow's parser
needs one type for a whole column, and cannot be told that `42` and `"42"` are the same user.
"""

from __future__ import annotations

import codecs
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache, partial
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_dp.errors import InputError
from stream_dp.ingest import arrays
from stream_dp.ingest.arrays import Integers, Mask
from stream_dp.ingest.columns import Columns, Fields, Piece
from stream_dp.ingest.fields.column import Scattered
from stream_dp.ingest.fields.names import wanted
from stream_dp.ingest.fields.paths import outer_names, pluck
from stream_dp.ingest.fields.rows import Rejections, read_rows
from stream_dp.ingest.fields.values import CellError
from stream_dp.ingest.formats.envelopes import Envelopes, envelope_cause
from stream_dp.ingest.formats.json_blocks import ONE_A_LINE, event_blocks
from stream_dp.ingest.formats.lines import (
    LONG_LINE,
    TOO_LONG,
    as_utf8,
    blank_lines,
    count_lines,
    line_blocks,
    line_offsets,
    text_chunks,
)
from stream_dp.ingest.formats.otlp import OTLP_MARK
from stream_dp.ingest.formats.records import NOT_AN_OBJECT, record_names
from stream_dp.ingest.pieces import PIECE_BYTES, Body, Deferred
from stream_dp.ingest.streams import Allowance, Input

MAX_DEPTH = 100
SAMPLE = 1000

_NOT_JSON = "is not valid JSON"
# A line that fails costs a second reading of this many.
_RUN = 512
# Fewer lines than this are not worth the compiled reading's fixed cost.
_COMPILED_LINES = 512
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)


def pieces(source: Input, fields: Fields, *, expects_lines: bool = True) -> Iterator[Piece]:
    if fields.records:
        elements = Envelopes(source.name, fields.records).lines(text_chunks(source.stream, PIECE_BYTES))
        blocks, document = line_blocks(elements), True
    else:
        blocks, document = event_blocks(source, PIECE_BYTES, expects_lines=expects_lines)
    line = 1
    for block in blocks:
        if OTLP_MARK in block:
            # Imported here, since it loads protobuf.
            from stream_dp.ingest.formats.otlp.lines import read_requests, without_requests

            yield Deferred(source.name, 0, partial(read_requests, block, line, fields, source.allowance))
            block = without_requests(block)
        parse = partial(read_block, block, line, fields, source.name if document else None, source.allowance)
        yield Deferred(source.name, source.progress.advance(), parse)
        line += count_lines(block)


def bodies(source: Input, max_bytes: int, *, expects_lines: bool = True) -> Iterator[Body]:
    blocks, document = event_blocks(source, read_size(max_bytes), expects_lines=expects_lines)
    line = 0
    for block in blocks:
        if document:
            elements = block[:-1].replace(LONG_LINE, b'"too long"').replace(b"\n", b",")
            yield Body(b"[%s]" % elements, "application/json", source.progress.advance(), line)
        else:
            # This keeps the service from taking a broken first row for a sign of another encoding or format.
            lead = b"" if block.startswith(b'{"') and block.partition(b"\n")[0].rstrip().endswith(b"}") else ONE_A_LINE
            yield Body(lead + block, "application/x-ndjson", source.progress.advance(), line - bool(lead))
        line += count_lines(block)


def names(source: Input, *, expects_lines: bool = True) -> list[str]:
    blocks, records = event_blocks(source, PIECE_BYTES, expects_lines=expects_lines)[0], []
    for line in as_utf8(next(blocks, b"")).split(b"\n", SAMPLE)[:-1]:
        with suppress(CellError):
            records.append(_decode_leniently(line))
    return record_names(records)


def read_size(max_bytes: int) -> int:
    """How much to read for one body, leaving room for the end of a line that the read before cut."""
    return max(1, max_bytes * 7 // 8)


class _Decoder:
    """Decodes objects to rows that hold only the top-level keys that the fields may be under."""

    def __init__(self, fields: tuple[str, ...]) -> None:
        self.keys = list(dict.fromkeys(key for name in fields for key in [name, *outer_names(name)]))
        labels = {f"key{place}": key for place, key in enumerate(self.keys)}
        members = [(label, Any, None) for label in labels]
        # msgspec matches only keys that need no escape.
        self.fast = not any(re.search(r'["\\\x00-\x1f]', key) for key in self.keys)
        self.row = msgspec.defstruct("Row", members, rename=labels if self.fast else None, gc=False)
        self.decoder = msgspec.json.Decoder(self.row)

    def column(self, rows: list[Any], key: str) -> list[Any]:
        return list(map(attrgetter(f"key{self.keys.index(key)}"), rows))

    def one(self, line: bytes) -> Any:
        if self.fast and not _too_deep(line):
            with suppress(msgspec.DecodeError):
                return self.decoder.decode(line)
        record = _decode_leniently(line)
        if not isinstance(record, dict):
            raise CellError(NOT_AN_OBJECT)
        return self.row(*map(record.get, self.keys))

    def many(self, lines: memoryview, count: int) -> list[Any] | None:
        """Decode `count` lines that each start with `{` and end with `}`, with any blank ones between them.

        No JSON value holds `}`, a line feed and `{` in a row. So none spans two of these lines, and if
        there are as many values as lines, each line holds one.
        """
        try:
            rows = self.decoder.decode_lines(lines)
        except msgspec.DecodeError:
            return None
        return rows if len(rows) == count else None


_decoder = lru_cache(maxsize=64)(_Decoder)


def _too_deep(line: bytes) -> bool:
    if line.count(b"[") + line.count(b"{") <= MAX_DEPTH:
        return False
    folded = np.frombuffer(_STRING.sub(b"", line), np.uint8) | 0x20
    brackets = folded[(folded == ord("{")) | (folded == ord("}"))]
    return bool(np.cumsum(np.where(brackets == ord("{"), 1, -1)).max(initial=0) > MAX_DEPTH)


def _decode_leniently(line: bytes) -> Any:
    """The standard library also takes NaN, Infinity, and numbers too large for a float."""
    if line.startswith(LONG_LINE):
        raise CellError(TOO_LONG)
    if _too_deep(line):
        raise CellError(f"is nested more than {MAX_DEPTH} deep")
    try:
        return json.loads(line.removeprefix(codecs.BOM_UTF8).decode())
    except ValueError:
        raise CellError(_NOT_JSON) from None


def _braced_lines(block: bytes, offsets: Integers) -> Mask:
    """The lines that start with `{`, end with `}`, and have too few brackets to be nested too deep."""
    data = np.frombuffer(block, np.uint8)
    braced: Mask = (data[offsets[:-1]] == ord("{")) & (data[offsets[1:] - 2] == ord("}"))
    if not braced.all():
        trimmed = pc.ascii_trim(arrays.from_bytes(block, offsets, pa.string()), " \t\r\n")
        first, last = arrays.edges(trimmed)
        braced = (first == ord("{")) & (last == ord("}")) & (np.diff(arrays.to_bytes(trimmed)[1]) > 0)
    if np.diff(offsets).max() > MAX_DEPTH:
        openers = np.flatnonzero(data | 0x20 == ord("{"))
        braced &= np.diff(np.searchsorted(openers, offsets)) <= MAX_DEPTH
    return braced


def _runs(braced: Mask) -> Iterator[tuple[int, int]]:
    """Short stretches of lines that are all braced, or all not."""
    changes = (np.flatnonzero(braced[1:] != braced[:-1]) + 1).tolist()
    for start, end in zip([0, *changes], [*changes, len(braced)], strict=True):
        for at in range(start, end, _RUN):
            yield at, min(at + _RUN, end)


def read_block(
    block: bytes, first_line: int, fields: Fields, document: str | None = None, allowance: Allowance | None = None
) -> Columns:
    """`document` names the JSON document that the lines were cut from, which one syntax error spoils."""
    block, broken, field_names = as_utf8(block), Rejections(allowance), wanted(fields)
    offsets = line_offsets(block)
    lines = np.arange(first_line, first_line + len(offsets) - 1)
    explain = partial(_envelopes, block, offsets, first_line, fields)
    if len(lines) < _COMPILED_LINES or fields.vectors or fields.each:
        has_row, cells = _parse(block, offsets, lines, field_names, document, broken)
        return read_rows(cells, lines[has_row], fields, broken, explain)

    # Imported here, since programs that only send need no compiler.
    from stream_dp.ingest.formats.flat_json import read_flat
    from stream_dp.privacy.bounding.texts import gathered

    has_row, groups = read_flat(block, offsets, field_names)
    if len(rest := np.flatnonzero(~has_row)):
        if len(rest) < len(lines):
            offsets, data = gathered(np.frombuffer(block, np.uint8), offsets[rest], offsets[rest + 1])
            block = data.tobytes()
        has_row[rest], cells = _parse(block, offsets, lines[rest], field_names, document, broken)
        row = np.cumsum(has_row) - 1
        groups = {
            name: [(row[at], group) for at, group in (*groups[name], (rest[has_row[rest]], cells[name]))]
            for name in field_names
        }
    scattered = {name: Scattered(each) for name, each in groups.items()}
    return read_rows(scattered, lines[has_row], fields, broken, explain)


def _envelopes(block: bytes, offsets: Integers, first_line: int, fields: Fields, lines: Integers) -> dict[int, str]:
    """Of these lines, which have no user, those that are envelopes of events."""
    if fields.records or b"[" not in block:
        return {}
    texts = arrays.from_bytes(block, offsets, pa.binary()).take(arrays.from_numpy(lines - first_line))
    causes = {}
    for at in np.flatnonzero(arrays.true(pc.match_substring_regex(texts, r"\[\s*\{"))).tolist():
        with suppress(CellError):
            if cause := envelope_cause(_decode_leniently(texts[at].as_py()), fields):
                causes[int(lines[at])] = cause
    return causes


def _parse(
    block: bytes, offsets: Integers, lines: Integers, field_names: list[str], document: str | None, broken: Rejections
) -> tuple[Mask, dict[str, list[Any]]]:
    """Which lines hold an object, and the cells of those."""
    decoder, view = _decoder(tuple(field_names)), memoryview(block)
    rows: list[Any] = []
    has_row = ~blank_lines(block, offsets)
    braced = _braced_lines(block, offsets) | ~has_row
    for start, end in _runs(braced):
        text, count = view[offsets[start] : offsets[end]], int(np.count_nonzero(has_row[start:end]))
        if braced[start] and decoder.fast and (run := decoder.many(text, count)):
            rows += run
            continue
        for number in (start + np.flatnonzero(has_row[start:end])).tolist():
            try:
                rows.append(decoder.one(block[offsets[number] : offsets[number + 1]]))
            except CellError as error:
                if document and str(error) == _NOT_JSON:
                    raise InputError(f"{document}: element {lines[number]} {_NOT_JSON}") from None
                has_row[number] = False
                broken.add(int(lines[number]), str(error))
    return has_row, {name: pluck(partial(decoder.column, rows), name) for name in field_names}
