"""Cells as an expression reads them: as they were written, where a user or a key has one canonical form."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from datetime import date, datetime
from decimal import ROUND_HALF_UP, Decimal
from functools import cached_property
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_dp.ingest import arrays
from stream_dp.ingest.fields.numbers import Number
from stream_dp.ingest.fields.texts import MAX_OPERAND, checked, doubtful, spelled
from stream_dp.ingest.fields.values import MISSING_IN_ANY_CASE, CellError, Instant, plain
from stream_dp.spec.expressions.functions import TRUTHS
from stream_dp.spec.text import canonical

# What databases, pandas and spreadsheets write in CSV for null. NA, N/A and None can be real values, and are text.
CSV_NULLS = ("\\N", "NULL", "null", "NaN", "nan", "NaT", "<NA>", "#N/A")

_IS_DECIMAL = re.compile(r"[+-]?[0-9]{1,40}(?:\.[0-9]*)?").fullmatch
_IS_NUMBER = re.compile(r"[+-]?(?:[0-9]{1,40}(?:\.[0-9]*)?|\.[0-9]+)(?:e[+-]?[0-9]{1,2})?").fullmatch
_STARTS_WITH_A_DATE = re.compile(r"\s*[0-9]{1,4}([-/])[0-9]{1,2}\1[0-9]").match
_LONG_INTEGER = r"-?(?:[0-9]{1,18}|[0-8][0-9]{18})"


def _is_null(value: Any, nulls: tuple[str, ...]) -> bool:
    return value in nulls if isinstance(value, str) else value is None or (isinstance(value, float) and value != value)


def _without(cells: pa.Array, nulls: tuple[str, ...]) -> pa.Array:
    return arrays.only(cells, ~arrays.true(pc.is_in(cells, arrays.from_strings(nulls)))) if nulls else cells


@dataclass(frozen=True)
class Written:
    """Text as it is, and a typed cell as DuckDB spells it. `nulls` has the words that stand for null."""

    nulls: tuple[str, ...]
    timezone: str
    type = pa.string()

    def one(self, cell: Any) -> str | None:
        if _is_null(value := plain(cell), self.nulls):
            return None
        return checked(value if isinstance(value, str) else self._spelled(cell, value), MAX_OPERAND)

    def _spelled(self, cell: Any, value: Any) -> str:
        if not isinstance(value, Instant) or abs(value.nanoseconds) >= 2**63:
            return str(value).lower() if isinstance(value, bool) else spelled(cell)
        seconds, fraction = divmod(value.nanoseconds, 10**9)
        text = datetime.fromtimestamp(seconds, ZoneInfo("UTC" if value.local else self.timezone)).isoformat(" ")
        return text[:19] + f".{fraction:09}".rstrip("0").rstrip(".") + text[19:].removesuffix(":00") * (not value.local)

    def many(self, cells: pa.Array) -> pa.Array | None:
        if cells.type == pa.string():
            return _without(arrays.only(cells, ~doubtful(cells, MAX_OPERAND)), self.nulls)
        return cells.cast(pa.string()) if pa.types.is_integer(cells.type) or cells.type == pa.bool_() else None


@dataclass(frozen=True)
class Compared(Written):
    """For `=` and `in`. A typed cell equals a literal that has its value, as 500.0 equals '500' in DuckDB."""

    literals: tuple[str, ...] = ()

    @cached_property
    def _literals_by_value(self) -> dict[str, str]:
        return {_by_value(literal): literal for literal in self.literals}

    def _spelled(self, cell: Any, value: Any) -> str:
        if isinstance(value, bool):
            return next((text for text in self.literals if TRUTHS.get(text.lower()) == value), str(value).lower())
        text = _by_value(super()._spelled(cell, value))
        return self._literals_by_value.get(text, text)

    def many(self, cells: pa.Array) -> pa.Array | None:
        is_plain = cells.type == pa.string() or all(value == text for value, text in self._literals_by_value.items())
        return super().many(cells) if is_plain and cells.type != pa.bool_() else None


def _by_value(text: str) -> str:
    """One spelling for each number, truth and midnight."""
    if _IS_NUMBER(text):
        number = format(Decimal(text), "f")
        return number.rstrip("0").rstrip(".") if "." in number else number
    return text.lower() if text.lower() in ("true", "false") else re.sub(r" 00:00:00(?:[+-][0-9:]+)?$", "", text)


@dataclass(frozen=True)
class IsPresent:
    """For a field that is only tested with `is null`. Any cell at all can be read, as 1 or as null."""

    nulls: tuple[str, ...]
    type = pa.int64()

    def one(self, cell: Any) -> int | None:
        return None if _is_null(plain(cell), self.nulls) else 1

    def many(self, cells: pa.Array) -> pa.Array | None:
        if pa.types.is_floating(cells.type):
            present = arrays.true(pc.invert(pc.is_nan(cells)))
        else:
            present = arrays.valid(_without(cells, self.nulls) if cells.type == pa.string() else cells)
        is_known = cells.type == pa.string() or pa.types.is_primitive(cells.type)
        return arrays.from_numpy(np.ones(len(cells), np.int64), present) if is_known else None


@dataclass(frozen=True)
class Truth:
    """As 1 or 0."""

    type = pa.int64()

    def one(self, cell: Any) -> int | None:
        if _is_null(value := plain(cell), ()):
            return None
        if isinstance(value, int | float | Decimal) and value in (0, 1):
            return int(value)
        if isinstance(value, str) and ((word := canonical(value).lower()) in TRUTHS or word in MISSING_IN_ANY_CASE):
            return TRUTHS.get(word)
        raise CellError("is not true or false, t or f, yes or no, 1 or 0")

    def many(self, cells: pa.Array) -> pa.Array | None:
        """Other cells have few distinct values, each of which is read once."""
        return cells.cast(pa.int64()) if cells.type == pa.bool_() else None


class Operand(Number):
    """A number, or true as 1 and false as 0."""

    def one(self, cell: Any) -> float | None:
        value = plain(cell)
        if isinstance(value, str | bool) and (word := canonical(value)) in ("true", "false"):
            return float(word == "true")
        if isinstance(value, Instant | date) or (isinstance(value, str) and _STARTS_WITH_A_DATE(value)):
            raise CellError("is a time, and the expression reads it as a number: write epoch(…) or date(…) around it")
        return super().one(cell)

    def many(self, cells: pa.Array) -> pa.Array | None:
        return cells.cast(pa.float64()) if cells.type == pa.bool_() else super().many(cells)


@dataclass(frozen=True)
class Excess:
    """What an integer has beyond the nearest float. Null for any other cell."""

    type = pa.float64()

    def one(self, cell: Any) -> float | None:
        value = plain(cell)
        if isinstance(value, str) and _IS_DECIMAL(value.strip()):
            value = Decimal(value)
        if not isinstance(value, int | Decimal) or not -(2**100) < value < 2**100:
            return None
        whole = int(Decimal(value).to_integral_value(ROUND_HALF_UP))
        return float(whole - int(float(value)))

    def many(self, cells: pa.Array) -> pa.Array | None:
        if cells.type == pa.string():
            cells = arrays.only(cells, arrays.matches(cells, _LONG_INTEGER)).cast(pa.int64())
        if cells.type != pa.int64():
            return None
        whole = arrays.to_numpy(cells, np.int64)
        known = arrays.valid(cells) & (whole < 2**63 - 2**10)
        whole = whole * known
        return arrays.from_numpy((whole - whole.astype(np.float64).astype(np.int64)).astype(np.float64), known)


class Whole(Operand):
    """For a cast to an integer. As in DuckDB, a float's half goes to the even number, and a text's away from zero."""

    def one(self, cell: Any) -> float | None:
        if (number := super().one(cell)) is None or math.isinf(number):
            return number
        return float(np.rint(number) if isinstance(plain(cell), float) else half_away(np.array(number)))

    def many(self, cells: pa.Array) -> pa.Array | None:
        if (numbers := super().many(cells)) is None:
            return None
        rounded = np.rint if pa.types.is_floating(cells.type) else half_away
        return arrays.from_numpy(rounded(arrays.to_numpy(numbers, np.float64)), arrays.valid(numbers))


def half_away(numbers: Any) -> Any:
    """Round to whole numbers, with halves away from zero."""
    with np.errstate(invalid="ignore"):
        whole = np.trunc(numbers)
        return whole + np.copysign(np.abs(numbers - whole) >= 0.5, numbers)
