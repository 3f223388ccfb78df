"""Cells that an expression uses as true or false, or only tests with `is null`. They are read as 1 and 0."""

from __future__ import annotations

from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_dp.ingest import arrays
from stream_dp.ingest.fields.numbers import Number
from stream_dp.ingest.fields.values import MISSING_IN_ANY_CASE, CellError, plain
from stream_dp.spec.text import canonical

_WORDS = dict.fromkeys(("true", "t", "yes", "y", "1"), 1) | dict.fromkeys(("false", "f", "no", "n", "0"), 0)


class Truth:
    type = pa.int64()

    def one(self, cell: Any) -> int | None:
        value = plain(cell)
        if value is None or (isinstance(value, float) and value != value):
            return None
        if isinstance(value, int | float | Decimal) and value in (0, 1):
            return int(value)
        if isinstance(value, str) and ((word := canonical(value).lower()) in _WORDS or word in MISSING_IN_ANY_CASE):
            return _WORDS.get(word)
        raise CellError("is not true or false, t or f, yes or no, 1 or 0")

    def many(self, cells: pa.Array) -> pa.Array | None:
        """Other cells have few distinct values, each of which is read once."""
        return cells.cast(pa.int64()) if cells.type == pa.bool_() else None


class NumberOrTruth(Number):
    """What a cast to a number takes."""

    def one(self, cell: Any) -> float | None:
        value = plain(cell)
        word = canonical(value) if isinstance(value, str | bool) else None
        return float(word == "true") if word in ("true", "false") else super().one(cell)


class Presence:
    """Any cell at all can be read. It is missing if it is null, NaN or blank."""

    type = pa.int64()

    def one(self, cell: Any) -> int | None:
        value = plain(cell)
        blank = isinstance(value, str) and not value.strip()
        return None if value is None or blank or (isinstance(value, float) and value != value) else 1

    def many(self, cells: pa.Array) -> pa.Array | None:
        if cells.type == pa.string():
            present = arrays.true(pc.match_substring_regex(cells, "[!-~]"))
        elif pa.types.is_floating(cells.type):
            present = arrays.true(pc.invert(pc.is_nan(cells)))
        elif pa.types.is_primitive(cells.type):
            present = arrays.valid(cells)
        else:
            return None
        return arrays.from_numpy(np.ones(len(cells), np.int64), present)


TRUTH, PRESENCE = Truth(), Presence()
