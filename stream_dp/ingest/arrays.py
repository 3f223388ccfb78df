"""Between NumPy and Arrow by their buffers.

Arrow's own `pa.array`, `pa.scalar` and `to_numpy` import pandas wherever it is installed. That takes over half a
second, which is more than a quarter of a small `run`.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import DTypeLike, NDArray

Mask = NDArray[np.bool_]
Integers = NDArray[np.int64]

_SURROGATE = re.compile("[\ud800-\udfff]")


def _bitmap(mask: Mask) -> pa.Buffer:
    return pa.py_buffer(np.packbits(mask, bitorder="little"))


def _bits(bitmap: pa.Buffer, array: pa.Array) -> Mask:
    bits = np.unpackbits(np.frombuffer(bitmap, np.uint8), count=array.offset + len(array), bitorder="little")
    return bits[array.offset :].view(np.bool_)


def from_numpy(values: NDArray[Any], present: Mask | None = None) -> pa.Array:
    data = _bitmap(values) if values.dtype == np.bool_ else pa.py_buffer(np.ascontiguousarray(values))
    validity = None if present is None or present.all() else _bitmap(present)
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [validity, data])


def to_numpy(array: pa.Array, dtype: DTypeLike) -> NDArray[Any]:
    """A view of a fixed-width array. What stands in the place of a null is arbitrary."""
    if not len(array):
        return np.empty(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, array.offset + len(array))[array.offset :]


def valid(array: pa.Array) -> Mask:
    if array.null_count in (0, len(array)):
        return np.full(len(array), array.null_count == 0)
    return _bits(array.buffers()[0], array)


def true(array: pa.Array) -> Mask:
    """Where a boolean array is true, and not null."""
    return _bits(array.buffers()[1], array) & valid(array) if len(array) else np.zeros(0, np.bool_)


def matches(array: pa.Array, pattern: str) -> Mask:
    return true(pc.match_substring_regex(array, f"^(?:{pattern})$"))


def only(array: pa.Array, keep: Mask) -> pa.Array:
    """A flat array with nulls wherever `keep` is false."""
    if keep.all():
        return array
    present = np.concatenate([np.zeros(array.offset, np.bool_), keep & valid(array)])
    buffers = [_bitmap(present), *array.buffers()[1:]]
    return pa.Array.from_buffers(array.type, len(array), buffers, offset=array.offset)


def from_bytes(data: bytes | memoryview, offsets: NDArray[Any], kind: pa.DataType) -> pa.Array:
    buffers = [None, pa.py_buffer(offsets.astype(np.int32)), pa.py_buffer(data)]
    return pa.Array.from_buffers(kind, len(offsets) - 1, buffers)


def to_bytes(array: pa.Array) -> tuple[NDArray[np.uint8], NDArray[np.int32]]:
    """The bytes of a string array that is not empty, and the offsets of its cells in them."""
    _, index, data = array.buffers()
    offsets = np.frombuffer(index, np.int32, array.offset + len(array) + 1)[array.offset :]
    content = np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]]
    return content, offsets - offsets[0] if offsets[0] else offsets


def edges(array: pa.Array) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """The first and the last byte of each string. Those of an empty one are arbitrary."""
    data, offsets = to_bytes(array)
    if not len(data):
        data = np.zeros(1, np.uint8)
    return data.take(offsets[:-1], mode="clip"), data.take(offsets[1:] - 1, mode="clip")


def holding(found: Mask, offsets: NDArray[Any]) -> Mask:
    """Which cells hold one of the bytes marked in `found`."""
    cells = np.zeros(len(offsets) - 1, np.bool_)
    cells[np.searchsorted(offsets, np.flatnonzero(found), side="right") - 1] = True
    return cells


def from_strings(cells: Sequence[str]) -> pa.Array:
    """Raises TypeError if a cell is no string. A lone surrogate, which UTF-8 lacks, becomes a NUL."""
    text = "".join(cells)
    offsets = np.zeros(len(cells) + 1, np.int64)
    np.cumsum(np.fromiter(map(len, cells), np.int64, len(cells)), out=offsets[1:])
    try:
        data = text.encode()
    except UnicodeEncodeError:
        data = _SURROGATE.sub("\0", text).encode()
    if len(data) != len(text):
        starts = np.flatnonzero(np.frombuffer(data, np.uint8) & 0xC0 != 0x80)
        offsets = np.append(starts, len(data))[offsets]
    return from_bytes(data, offsets, pa.string())


def from_values(values: Sequence[Any], kind: pa.DataType) -> pa.Array:
    """Strings, floats or integers, with None for null."""
    present = np.array([value is not None for value in values], np.bool_)
    if kind == pa.string():
        return only(from_strings([value or "" for value in values]), present)
    dtype = np.float64 if kind == pa.float64() else np.int64
    return from_numpy(np.array([0 if value is None else value for value in values], dtype), present)


def cast_or_null(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """Cast, leaving nulls around each cell that fails: Arrow fails a whole array for one cell."""
    try:
        return array.cast(kind)
    except pa.ArrowInvalid:
        if len(array) <= 64:
            return pa.nulls(len(array), kind)
    step = max(64, len(array) // 32)
    return pa.concat_arrays([cast_or_null(array.slice(at, step), kind) for at in range(0, len(array), step)])


def joined(column: pa.ChunkedArray) -> pa.Array:
    if column.num_chunks <= 1:
        return column.chunk(0) if column.num_chunks else pa.nulls(0, column.type)
    return pa.concat_arrays(column.chunks)
