"""Arrow text columns to hashed users and numbered keys. Work is done once for each dictionary entry."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from stream_dp.ingest import arrays
from stream_dp.ingest.report import NearMiss
from stream_dp.privacy.bounding.texts import TextIndex, Texts
from stream_dp.spec.model import KEY_SEPARATOR

_EMPTY, _SEPARATOR = arrays.from_strings(["", KEY_SEPARATOR]).cast(pa.large_string())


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
    plain = [column.cast(pa.large_string()) for column in columns]
    return pc.binary_join_element_wise(*plain, _SEPARATOR)


# How databases and spreadsheets write true and false.
_TRUTHS = {
    **dict.fromkeys(("true", "t", "yes", "y", "on", "1"), True),
    **dict.fromkeys(("false", "f", "no", "n", "off", "0"), False),
}
# Near misses are looked for among about this many of the rows that a list leaves out.
_SAMPLE = 100
_REMEMBERED_TEXTS = 10_000


def _loose(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold())).lstrip("0")


class Listed:
    """The public values that a column is matched against."""

    def __init__(self, secret: bytes, values: Sequence[str]) -> None:
        self._values = values
        self._resembles: dict[int, NearMiss | None] = {}
        self._index = TextIndex()
        self._index.add(Texts.of(secret, values))

    def positions(self, column: Coded) -> NDArray[np.int32]:
        """Each row's place in the list, or -1."""
        return column.by_row(self._index.find(column.texts))

    @cached_property
    def _loosely(self) -> dict[str, str]:
        return {loose: value for value in self._values if (loose := _loose(value))}

    @cached_property
    def _by_truth(self) -> dict[bool, str]:
        """Empty unless the whole list is of words for true and false."""
        truths = {_TRUTHS.get(value.casefold()): value for value in self._values}
        return {} if None in truths else {bool(truth): value for truth, value in truths.items()}

    def near_miss(self, column: Coded, missed: NDArray[np.int64]) -> NearMiss | None:
        """One of these rows' texts that is a listed value in another spelling. A rare one can go unnoticed."""
        rows = missed[:: max(len(missed) // _SAMPLE, 1)]
        places = rows if column.codes is None else column.codes[rows]
        if len(self._resembles) > _REMEMBERED_TEXTS:
            self._resembles = {}
        known, sample = self._resembles, dict(zip(column.texts.hashes[places].tolist(), places.tolist(), strict=True))
        if new := [digest for digest in sample if digest not in known]:
            texts = column.texts.take(np.array([sample[digest] for digest in new], np.int64))
            known.update(zip(new, map(self._resembled, texts.decode()), strict=True))
        return next(filter(None, map(known.get, sample)), None)

    def _resembled(self, text: str) -> NearMiss | None:
        """Spellings differ in case, punctuation or leading zeros, or in their word for true or false."""
        truth = _TRUTHS.get(text.casefold())
        listed = self._loosely.get(_loose(text)) or (None if truth is None else self._by_truth.get(truth))
        return NearMiss(text.replace(KEY_SEPARATOR, ", "), listed.replace(KEY_SEPARATOR, ", ")) if listed else None
