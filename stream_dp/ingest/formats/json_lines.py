"""Finds the cells in a block of JSON, with one object a line.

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
from stream_dp.ingest.allowance import BodyAllowance
from stream_dp.ingest.arrays import Integers, Mask
from stream_dp.ingest.fields.cells import Scattered
from stream_dp.ingest.fields.paths import outer_names, pluck
from stream_dp.ingest.fields.tally import Rejections
from stream_dp.ingest.fields.values import NOT_TEXT, CellError
from stream_dp.ingest.formats.envelopes import UNOPENED, UNOPENED_CAUSE
from stream_dp.ingest.formats.lines import LONG_LINE, TOO_LONG, blank_lines, is_text, line_offsets
from stream_dp.ingest.formats.records import NOT_AN_OBJECT, with_advice
from stream_dp.ingest.raw_rows import RawRows
from stream_dp.ingest.wanted import Wanted

MAX_DEPTH = 100

_NOT_JSON = "is not valid JSON"
# A line that fails costs a second reading of this many.
_RUN = 512
# Fewer lines than this are not worth the compiled reading's fixed cost.
_COMPILED_LINES = 512
_ARRAY_OF_OBJECTS = re.compile(rb"\[\s*\{").search
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)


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
    if line.startswith(UNOPENED):
        raise CellError(UNOPENED_CAUSE)
    if _too_deep(line):
        raise CellError(f"is nested more than {MAX_DEPTH} deep")
    try:
        return json.loads(line.removeprefix(codecs.BOM_UTF8).decode())
    except ValueError:
        raise CellError(_NOT_JSON if is_text(line) else f"{_NOT_JSON}: it {NOT_TEXT}") from None


def decoded_or_none(line: bytes) -> object:
    with suppress(CellError):
        return _decode_leniently(line)
    return None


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


def find_cells(
    block: bytes, first_line: int, document: str | None, allowance: BodyAllowance | None, wanted: Wanted
) -> RawRows:
    """`document` names the JSON document that the lines were cut from, which one syntax error spoils."""
    offsets, broken = line_offsets(block), Rejections(allowance)
    lines = np.arange(first_line, first_line + len(offsets) - 1)
    parse = _parse if len(lines) < _COMPILED_LINES or wanted.lists or wanted.for_sending else _parse_flat_lines_first
    has_row, cells = parse(block, offsets, lines, wanted.fields, document, broken)

    def record_on(line: int, only_with_array: bool) -> object:
        text = block[offsets[line - first_line] : offsets[line - first_line + 1]]
        return None if only_with_array and not _ARRAY_OF_OBJECTS(text) else decoded_or_none(text)

    return with_advice(RawRows(cells, lines[has_row], broken), wanted, record_on)


def _parse_flat_lines_first(
    block: bytes,
    offsets: Integers,
    lines: Integers,
    field_names: tuple[str, ...],
    document: str | None,
    broken: Rejections,
) -> tuple[Mask, dict[str, Any]]:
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
    return has_row, {name: Scattered(each) for name, each in groups.items()}


def _parse(
    block: bytes,
    offsets: Integers,
    lines: Integers,
    field_names: tuple[str, ...],
    document: str | None,
    broken: Rejections,
) -> tuple[Mask, dict[str, Any]]:
    """Which lines hold an object, and the cells of those."""
    decoder, view = _decoder(field_names), memoryview(block)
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
                if document and str(error).startswith(_NOT_JSON):
                    raise InputError(f"{document}: element {lines[number]} {error}") from None
                has_row[number] = False
                broken.add(int(lines[number]), str(error))
    return has_row, {name: pluck(partial(decoder.column, rows), name) for name in field_names}
