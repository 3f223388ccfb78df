"""A compiled reading of the usual JSON line: one object of plain strings, numbers, booleans and nulls.

It takes a strict subset of JSON and gives the cells that a full parser would, without a Python object for each.
It declines every other line, valid or not, and looks at no line but the one that it is reading.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from stream_dp.compiled import frozen, inline, plain_kernel
from stream_dp.ingest import arrays
from stream_dp.ingest.arrays import Integers, Mask
from stream_dp.privacy.bounding.texts import gathered

_NULL, _STRING, _INTEGER, _FLOAT, _BOOLEAN, _DECLINED = range(6)
_QUOTE, _BACKSLASH, _COLON, _COMMA, _OPEN, _CLOSE, _MINUS, _PLUS, _POINT, _ZERO, _E, _FEED = b'"\\:,{}-+.0e\n'
_WORDS = tuple(np.uint64(int.from_bytes(word, "little")) for word in (b"null", b"true", b"false"))
# With these, no number is near the ends of a double's range, where parsers differ.
_LONGEST_NUMBER, _EXPONENT_DIGITS = 40, 2


def read_flat(
    block: bytes, offsets: Integers, names: Sequence[str]
) -> tuple[Mask, dict[str, list[tuple[Integers, pa.Array]]]]:
    """Which lines were taken, and for each name their cells by type, with the lines that they are on."""
    # The kernel checks no index. Each of its loops stops at a line feed.
    data = np.frombuffer(block, np.uint8)
    assert (data[offsets[1:] - 1] == _FEED).all()
    spelled = [name.encode(errors="surrogatepass") for name in names]
    wanted = np.frombuffer(b"".join(spelled), np.uint8), np.cumsum([0, *map(len, spelled)])
    taken = np.zeros(len(offsets) - 1, np.bool_)
    kinds = np.zeros((len(names), len(taken)), np.uint8)
    starts, ends = np.empty((2, *kinds.shape), np.int64)
    _scan(data, frozen(offsets), wanted, taken, kinds, starts, ends)
    kinds[:, ~taken] = _DECLINED
    cells: dict[str, list[tuple[Integers, pa.Array]]] = {name: [] for name in names}
    for name, kind, start, end in zip(names, kinds, starts, ends, strict=True):
        for each in range(_BOOLEAN + 1):
            if len(lines := np.flatnonzero(kind == each)):
                rows = slice(None) if len(lines) == len(taken) else lines
                cells[name].append((lines, _cells(each, data, start[rows], end[rows])))
    return taken, cells


def _cells(kind: int, data: Any, starts: Integers, ends: Integers) -> pa.Array:
    if kind == _NULL:
        return pa.nulls(len(starts))
    offsets, content = gathered(data, starts, ends)
    texts = arrays.from_bytes(content.data, offsets, pa.string())
    return texts.cast({_STRING: pa.string(), _INTEGER: pa.int64(), _FLOAT: pa.float64(), _BOOLEAN: pa.bool_()}[kind])


@inline
def _byte(data: Any, at: int) -> Any:
    return data[np.uint64(at)]


@inline
def _past_spaces(data: Any, at: int) -> int:
    while _byte(data, at) <= 0x20 and _byte(data, at) in (0x20, 0x09, 0x0D):
        at += 1
    return at


@inline
def _past_text(data: Any, at: int) -> int:
    while _byte(data, at) != _QUOTE and _byte(data, at) != _BACKSLASH and _byte(data, at) >= 0x20:
        at += 1
    return at


@inline
def _past_digits(data: Any, at: int) -> int:
    while _ZERO <= _byte(data, at) <= _ZERO + 9:
        at += 1
    return at


@plain_kernel
def _number(data: Any, start: int) -> tuple[int, int]:
    """(kind, end)."""
    first = start + (data[start] == _MINUS)
    whole = end = _past_digits(data, first)
    valid = whole > first and (data[first] != _ZERO or whole == first + 1)
    if data[end] == _POINT:
        end = _past_digits(data, end + 1)
        valid &= end > whole + 1
    if data[end] | 0x20 == _E:
        digits = end + 1 + (data[end + 1] == _MINUS or data[end + 1] == _PLUS)
        end = _past_digits(data, digits)
        valid &= 0 < end - digits <= _EXPONENT_DIGITS
    if end > whole:
        return _FLOAT if valid and end - start <= _LONGEST_NUMBER else _DECLINED, end
    # Below 9·10¹⁸, which takes in Unix nanoseconds and fits 64 bits.
    fits = whole - first < 19 or (whole - first == 19 and data[first] < _ZERO + 9)
    return _INTEGER if valid and fits else _DECLINED, end


@plain_kernel
def _word(data: Any, start: int) -> tuple[int, int]:
    word, end = np.uint64(0), start
    while end - start < 5 and ord("a") <= data[end] <= ord("z"):
        word |= np.uint64(data[end]) << np.uint64(8 * (end - start))
        end += 1
    return _NULL if word == _WORDS[0] else _BOOLEAN if word in _WORDS else _DECLINED, end


@inline
def _place(data: Any, start: int, end: int, wanted: Any) -> int:
    """Which of the wanted names data[start:end] is, or -1."""
    names, offsets = wanted
    found = -1
    for place in range(len(offsets) - 1):
        if offsets[place + 1] - offsets[place] == end - start:
            same = 0
            while same < end - start and _byte(data, start + same) == _byte(names, offsets[place] + same):
                same += 1
            found = place if same == end - start else found
    return found


@plain_kernel
def _scan(data: Any, offsets: Any, wanted: Any, taken: Any, kinds: Any, starts: Any, ends: Any) -> None:
    """Of two members with one name, the later counts, as it does in msgspec and in the standard library."""
    for line in range(len(taken)):
        at, before = _past_spaces(data, offsets[line]), _OPEN
        while data[at] == before:
            name = _past_spaces(data, at + 1)
            if data[name] != _QUOTE:
                break
            at = _past_text(data, name + 1)
            if data[at] != _QUOTE:
                break
            place = _place(data, name + 1, at, wanted)
            at = _past_spaces(data, at + 1)
            if data[at] != _COLON:
                break
            start = _past_spaces(data, at + 1)
            if data[start] == _QUOTE:
                start += 1
                end = _past_text(data, start)
                kind = _STRING if data[end] == _QUOTE else _DECLINED
            else:
                kind, end = _word(data, start) if data[start] > _ZERO + 9 else _number(data, start)
            if kind == _DECLINED:
                break
            if place >= 0:
                kinds[place, line], starts[place, line], ends[place, line] = kind, start, end
            at, before = _past_spaces(data, end + (kind == _STRING)), _COMMA
            if data[at] == _CLOSE:
                taken[line] = data[_past_spaces(data, at + 1)] == _FEED
