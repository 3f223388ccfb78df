"""An `EventTable` in few bytes, so that an event costs the log little more for many metrics than for one."""

from __future__ import annotations

import zlib
from functools import lru_cache
from typing import Any

import msgpack
import numpy as np
from numpy.typing import NDArray

from stream_dp.privacy.bounding.event_table import EventTable, View
from stream_dp.privacy.bounding.texts import Texts

# With fewer integers than this, looking for a shorter form takes more time than it saves bytes.
_FEW = 64


def raw(array: NDArray[Any], dtype: str) -> memoryview:
    return np.ascontiguousarray(array, dtype).reshape(-1).view(np.uint8).data


def pack_texts(texts: Texts) -> list[memoryview]:
    return [raw(texts.offsets, "<i8"), raw(texts.data, "u1"), raw(texts.hashes, "<u8")]


def unpack_texts(packed: list[bytes]) -> Texts:
    return Texts(np.frombuffer(packed[0], "<i8"), np.frombuffer(packed[1], np.uint8), np.frombuffer(packed[2], "<u8"))


def pack_table(table: EventTable) -> bytes:
    packed: bytes = msgpack.packb(
        [
            _pack_views(table.views),
            raw(table.user, "<u8"),
            _pack_integers(table.windows),
            _pack_integers(table.keys),
            _pack_values(table.values),
            [pack_texts(texts) for texts in table.texts],
            *([] if table.time is None else [_pack_integers(table.time[:, None])]),
        ]
    )
    return packed


def unpack_table(data: bytes) -> EventTable:
    views, users, windows, keys, values, texts, *time = msgpack.unpackb(data)
    user = np.frombuffer(users, "<u8")
    return EventTable(
        _unpack_views(views),
        user,
        _unpack_integers(windows, len(user), np.int64),
        _unpack_integers(keys, len(user), np.int32),
        _unpack_values(values, len(user)),
        tuple(map(unpack_texts, texts)),
        _unpack_integers(time[0], len(user), np.int64)[:, 0] if time else None,
    )


@lru_cache(256)
def _pack_views(views: tuple[View, ...]) -> bytes:
    """The metrics' names would be most of a small entry, so they are compressed."""
    return zlib.compress(msgpack.packb(views), wbits=-15)


@lru_cache(256)
def _unpack_views(data: bytes) -> tuple[View, ...]:
    return tuple(View(*view) for view in msgpack.unpackb(zlib.decompress(data, wbits=-15), use_list=False))


def _pack_integers(matrix: NDArray[Any]) -> list[Any]:
    """[the integers] if they are few. Or else [each column's least, bytes an integer, rows above that, choices].

    Many columns that follow from a few fields have few distinct rows. Each is then stored once, and `choices` says
    which one each event has.
    """
    if matrix.size < _FEW or len(matrix) == 1:
        return [matrix.ravel().tolist()]
    least = matrix.min(axis=0)
    above = np.subtract(matrix, least, dtype=np.int64)
    if (most := int(above.max())) == 0:
        return [least.tolist(), 0, b"", b""]
    size = np.min_scalar_type(most).itemsize
    rows, choices = np.ascontiguousarray(above, f"<u{size}"), memoryview(b"")
    if (width := size * matrix.shape[1]) > 2 and matrix.shape[1] > 1:
        distinct, chosen = np.unique(rows.view(f"V{width}").ravel(), return_inverse=True)
        choice_size = np.min_scalar_type(len(distinct)).itemsize
        if distinct.nbytes + choice_size * len(chosen) < rows.nbytes:
            rows, choices = distinct.view(rows.dtype), raw(chosen, f"<u{choice_size}")
    return [least.tolist(), size, raw(rows, f"<u{size}"), choices]


def _unpack_integers(packed: list[Any], events: int, dtype: type[np.signedinteger[Any]]) -> NDArray[Any]:
    if len(packed) == 1:
        return np.array(packed[0], dtype).reshape(events, -1)
    least, size, data, choices = packed
    if size == 0:
        return np.tile(np.array(least, dtype), (events, 1))
    rows = np.frombuffer(data, f"<u{size}").reshape(-1, len(least)).astype(dtype) + np.array(least, dtype)
    return rows[np.frombuffer(choices, f"<u{len(choices) // events}")] if choices else rows


def _pack_values(values: NDArray[np.float64]) -> list[Any]:
    """[columns, the values that are present, a bit for each place unless all are]."""
    if values.size == 0 or (present := ~np.isnan(values)).all():
        return [values.shape[1], raw(values, "<f8"), b""]
    return [values.shape[1], raw(values[present], "<f8"), np.packbits(present).data]


def _unpack_values(packed: list[Any], events: int) -> NDArray[np.float64]:
    columns, data, bits = packed
    values = np.frombuffer(data, "<f8")
    if bits:
        present, values = values, np.full(events * columns, np.nan)
        values[np.unpackbits(np.frombuffer(bits, np.uint8), count=len(values)).view(np.bool_)] = present
    return values.reshape(events, columns)
