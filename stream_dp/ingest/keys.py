"""Arrow text columns to hashed users and numbered keys. Work is done once for each dictionary entry."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from stream_dp.ingest import arrays
from stream_dp.ingest.spelling import NearMiss, Spellings, sample
from stream_dp.privacy.bounding.texts import TextIndex, Texts
from stream_dp.spec.text import KEY_SEPARATOR

_EMPTY, _SEPARATOR = arrays.from_strings(["", KEY_SEPARATOR]).cast(pa.large_string())
_MOST_COMBINATIONS = 4096


@dataclass(frozen=True)
class Coded:
    """Row i has text `codes[i]`, or text i if there are no codes. A missing text is empty."""

    texts: Texts
    codes: NDArray[np.integer[Any]] | None

    @classmethod
    def of(cls, secret: bytes, column: pa.Array) -> Coded:
        codes = None
        if pa.types.is_dictionary(column.type):
            if len(column.dictionary) >= len(column):
                column = column.dictionary_decode()
            else:
                indices, column = column.indices.cast(pa.int32()), column.dictionary
                codes = arrays.to_numpy(indices, np.int32)
                if indices.null_count:
                    codes = np.where(arrays.valid(indices), codes, np.int32(len(column)))
                    column = pa.concat_arrays([column, pa.nulls(1, column.type)])
        column = column.cast(pa.large_string())
        if column.null_count:
            column = column.fill_null(_EMPTY)
        _, offsets, data = column.buffers()
        starts = np.frombuffer(offsets, np.int64, len(column) + 1, 8 * column.offset)
        return cls(Texts.hashed(secret, starts, np.frombuffer(data or b"", np.uint8)), codes)

    def by_row(self, by_text: NDArray[Any]) -> NDArray[Any]:
        return by_text if self.codes is None else by_text.take(self.codes)


def joined(columns: Sequence[pa.Array]) -> pa.Array:
    """The fields of a key as one text, which is missing if any of them is."""
    if len(columns) == 1:
        return columns[0]
    if all(pa.types.is_dictionary(column.type) for column in columns):
        combinations = math.prod(len(column.dictionary) for column in columns)
        if 0 < combinations <= min(len(columns[0]) // 8, _MOST_COMBINATIONS):
            return _joined_entries(columns)
    plain = [column.cast(pa.large_string()) for column in columns]
    return pc.binary_join_element_wise(*plain, _SEPARATOR)


def _joined_entries(columns: Sequence[pa.Array]) -> pa.Array:
    """Joins each combination of the dictionaries' entries once, and no row."""
    sizes = [len(column.dictionary) for column in columns]
    codes, present = np.zeros(len(columns[0]), np.int32), np.ones(len(columns[0]), np.bool_)
    for column, size in zip(columns, sizes, strict=True):
        codes = codes * np.int32(size) + arrays.to_numpy(column.indices.cast(pa.int32()), np.int32)
        present &= arrays.valid(column.indices)
    places = np.indices(sizes).reshape(len(sizes), -1)
    entries = [column.dictionary.take(arrays.from_numpy(own)) for column, own in zip(columns, places, strict=True)]
    distinct = joined(entries).dictionary_encode()
    indices = distinct.indices.take(arrays.from_numpy(codes, present))
    return pa.DictionaryArray.from_arrays(indices, distinct.dictionary, safe=False)


class Listed:
    """The public values that a column is matched against."""

    def __init__(self, secret: bytes, values: Sequence[str]) -> None:
        self._spellings = Spellings(values)
        self._index = TextIndex()
        self._index.add(Texts.of(secret, values))

    def positions(self, column: Coded) -> NDArray[np.int32]:
        """Each row's place in the list, or -1."""
        return column.by_row(self._index.find(column.texts))

    def near_miss(self, column: Coded, missed: NDArray[np.int64]) -> NearMiss | None:
        """One of these rows' texts that is a listed value in another spelling."""
        rows = sample(missed)
        places = np.unique(rows if column.codes is None else column.codes[rows]).astype(np.int64)
        return self._spellings.near_miss(column.texts.take(places).decode())
