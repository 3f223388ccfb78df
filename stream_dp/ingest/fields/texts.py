"""Users and keys, in their canonical form."""

from __future__ import annotations

import math
import re
import unicodedata
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_dp.ingest import arrays
from stream_dp.ingest.arrays import Mask
from stream_dp.ingest.fields.values import (
    EXACT_DOUBLE,
    EXACT_SINGLE,
    MISSING,
    NOT_TEXT,
    PLACEHOLDERS,
    UNDECODABLE,
    CellError,
    Instant,
    plain,
)
from stream_dp.spec.text import canonical

MAX_TEXT = 1024
# An expression may cut a key out of something longer, such as a URL.
MAX_OPERAND = 16_384

_TOO_LONG = "is longer than {:,} bytes"
_ROUNDED = "is a floating-point number too large to be exact; write it as an integer or as text"
# What a spreadsheet leaves of a long id.
_SCIENTIFIC = r"-?[0-9](?:[.,][0-9]+)?[eE]\+[0-9]{2,3}"
_IS_SCIENTIFIC = re.compile(_SCIENTIFIC).fullmatch
_SURROGATE = re.compile("[\ud800-\udfff]").search
_SPACES = "".join(filter(str.isspace, map(chr, range(0x3001))))
_ASCII_SPACES = "".join(filter(str.isascii, _SPACES))
_WORDS = sorted((MISSING - {""}) | PLACEHOLDERS | {"True", "TRUE", "False", "FALSE"})
_WORD_ARRAY = arrays.from_strings(_WORDS)
_SIZE_OF_A_WORD = np.isin(np.arange(64), [len(word) for word in _WORDS])
_STARTS_A_WORD = np.isin(np.arange(256), [ord(word[0]) for word in _WORDS])
_ENDS_A_WORD = np.isin(np.arange(256), [ord(word[-1]) for word in _WORDS])


@dataclass(frozen=True)
class Text:
    """`missing` holds the texts that stand for no value. `limit` is in bytes."""

    missing: frozenset[str]
    limit: int = MAX_TEXT
    type = pa.string()

    def one(self, cell: Any) -> str | None:
        text = canonical(cell if type(cell) is str else spelled(cell))
        if text in self.missing:
            return None
        if _IS_SCIENTIFIC(text):
            raise CellError(_ROUNDED)
        return checked(text, self.limit)

    def many(self, cells: pa.Array) -> pa.Array | None:
        if cells.type == pa.string():
            return _strings(cells, self.limit)
        if pa.types.is_integer(cells.type) or cells.type == pa.bool_():
            return cells.cast(pa.string())
        if pa.types.is_floating(cells.type):
            values = arrays.to_numpy(cells.cast(pa.float64()), np.float64)
            exact = EXACT_DOUBLE if cells.type == pa.float64() else EXACT_SINGLE
            with np.errstate(invalid="ignore"):
                whole = arrays.valid(cells) & (np.abs(values) < exact) & (values == np.rint(values))
                # Zero is declined for its sign.
                return arrays.from_numpy(values.astype(np.int64), whole & (values != 0)).cast(pa.string())
        return None


KEY = Text(frozenset({""}))
OPERAND = Text(KEY.missing, MAX_OPERAND)


def checked(text: str, limit: int) -> str:
    """Raises CellError unless the text is valid Unicode of at most `limit` bytes."""
    if len(text) <= limit and ("\0" in text or UNDECODABLE in text or _SURROGATE(text)):
        raise CellError(NOT_TEXT)
    if len(text) > limit or len(text.encode()) > limit:
        raise CellError(_TOO_LONG.format(limit))
    return text


def doubtful(cells: pa.Array, limit: int) -> Mask:
    """The strings that `checked` may refuse."""
    data, offsets = arrays.to_bytes(cells)
    found: Mask = np.diff(offsets) > limit
    if data.min(initial=1) == 0:
        found |= arrays.holding(data == 0, offsets)
    if data.max(initial=0) >= 0x80:
        try:
            # Arrow does not hold its strings to be UTF-8, and a key that is not would stop its window's release.
            cells.validate(full=True)
        except pa.ArrowInvalid:
            return found | arrays.holding(data >= 0x80, offsets)
        if (data == UNDECODABLE.encode()[0]).any():
            found |= arrays.true(pc.match_substring(cells, UNDECODABLE))
    return found


def spelled(cell: Any) -> str:
    """The text of a cell that is no string."""
    if isinstance(cell, np.float32):
        if abs(cell) >= EXACT_SINGLE:
            raise CellError(_ROUNDED)
        cell = float(str(cell))
    value = plain(cell)
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, float) and abs(value) >= EXACT_DOUBLE:
        raise CellError(_ROUNDED)
    if isinstance(value, int) and value.bit_length() > 4 * MAX_TEXT:
        raise CellError(_TOO_LONG.format(MAX_TEXT))
    if isinstance(value, Decimal):
        if abs(value.adjusted()) > MAX_TEXT:
            raise CellError(_TOO_LONG.format(MAX_TEXT))
        return format(value, "f")
    if isinstance(value, str | int | float | date):
        return str(value)
    what = "a time" if isinstance(value, Instant) else "a list, an object or another type"
    raise CellError(f"is {what}, where text, a number or a boolean is needed")


def _strings(cells: pa.Array, limit: int) -> pa.Array | None:
    """Trim and drop `.0` in bulk, and decline whatever else `canonical` may change or `one` may refuse."""
    data, _ = arrays.to_bytes(cells)
    if not len(data):
        return pa.nulls(len(cells), pa.string())
    lowest, all_ascii = data.min(), data.max() < 0x80
    cells = arrays.only(cells, ~doubtful(cells, limit))
    if not all_ascii:
        cells = pc.utf8_trim(cells, _SPACES)
    elif lowest <= 0x20:
        cells = pc.ascii_trim(cells, _ASCII_SPACES)
    if lowest <= ord(".") and (data == ord(".")).any():
        cells = _without_zeros(cells)

    data, offsets = arrays.to_bytes(cells)
    sizes = np.diff(offsets)
    declined = sizes == 0
    short = np.flatnonzero(_SIZE_OF_A_WORD.take(sizes, mode="clip"))
    words = short[_STARTS_A_WORD[data[offsets[short]]] & _ENDS_A_WORD[data[offsets[short + 1] - 1]]]
    if len(words):
        declined[words] |= arrays.true(pc.is_in(cells.take(arrays.from_numpy(words)), _WORD_ARRAY))
    if lowest <= ord("+") and (data == ord("+")).any():
        declined |= arrays.matches(cells, _SCIENTIFIC)
    # Every part of a composed text is composed, so one check covers all the cells.
    if not all_ascii and not unicodedata.is_normalized("NFC", data.tobytes().decode(errors="replace")):
        declined |= arrays.holding(data >= 0xCC, offsets)  # Nothing below U+0300 composes.
    return arrays.only(cells, ~declined)


def _without_zeros(cells: pa.Array) -> pa.Array:
    whole = arrays.matches(arrays.only(cells, arrays.edges(cells)[1] == ord("0")), r"-?[0-9]+\.0+")
    if not whole.any():
        return cells
    chosen = arrays.from_numpy(whole)
    return pc.replace_with_mask(cells, chosen, pc.ascii_rtrim(pc.ascii_rtrim(cells.filter(chosen), "0"), "."))
