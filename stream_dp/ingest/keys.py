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
# Up to this many are all joined, which is quicker than finding those that some row has.
_FEW_COMBINATIONS = 4096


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
    sizes = [len(column.dictionary if pa.types.is_dictionary(column.type) else column) for column in columns]
    if 0 < math.prod(sizes) < 2**63 and 8 * max(sizes) <= len(columns[0]):
        return _joined_entries(columns, sizes)
    plain = [column.cast(pa.large_string()) for column in columns]
    return pc.binary_join_element_wise(*plain, _SEPARATOR)


def _joined_entries(columns: Sequence[pa.Array], sizes: Sequence[int]) -> pa.Array:
    """Of dictionary arrays. Each combination of their entries is joined once, however many rows have it."""
    codes, present = np.zeros(len(columns[0]), np.int64), np.ones(len(columns[0]), np.bool_)
    for column, size in zip(columns, sizes, strict=True):
        codes *= size
        codes += arrays.to_numpy(column.indices.cast(pa.int32()), np.int32)
        present &= arrays.valid(column.indices)
    if math.prod(sizes) <= min(len(codes) // 8, _FEW_COMBINATIONS):
        combinations, indices = np.arange(math.prod(sizes)), arrays.from_numpy(codes, present)
    else:
        used = arrays.from_numpy(codes, present).dictionary_encode()
        combinations, indices = arrays.to_numpy(used.dictionary, np.int64), used.indices
    places = map(arrays.from_numpy, np.unravel_index(combinations, sizes))
    distinct = joined([column.dictionary.take(own) for column, own in zip(columns, places, strict=True)])
    distinct = distinct.dictionary_encode()
    return pa.DictionaryArray.from_arrays(distinct.indices.take(indices), distinct.dictionary, safe=False)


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
