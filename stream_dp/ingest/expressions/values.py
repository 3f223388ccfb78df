"""How each type of value is held, and the operations on values of any type.

A number is a float, with NaN for null, and so is a date, in days since 1970; `numbers` says how long integers are
held. A time is a `datetime64` and a duration a `timedelta64`, with NaT for null. A version is a text that sorts as
versions do.
A truth is one of FALSE, UNKNOWN and TRUE, in which order `and` is the least and `or` the greatest.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial, reduce
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from stream_dp.ingest import arrays
from stream_dp.ingest.arrays import Mask

FALSE, UNKNOWN, TRUE = np.arange(3, dtype=np.int8)

Truths = NDArray[np.int8]
Numbers = NDArray[np.float64]
Times = NDArray[np.datetime64]


@dataclass(frozen=True)
class Strings:
    """Row i has `entries[codes[i]]`, or entry i if there are no codes. So a repeated text is worked on once."""

    entries: pa.Array
    codes: NDArray[np.integer[Any]] | None = None

    @classmethod
    def of(cls, column: pa.Array) -> Strings:
        if not pa.types.is_dictionary(column.type):
            return cls(column)
        entries, indices = column.dictionary, column.indices.cast(pa.int32())
        codes = arrays.to_numpy(indices, np.int32)
        if indices.null_count:
            codes = np.where(arrays.valid(indices), codes, np.int32(len(entries)))
            entries = pa.concat_arrays([entries, pa.nulls(1, pa.string())])
        return cls(entries, codes)

    def by_row(self, by_entry: NDArray[Any]) -> NDArray[Any]:
        return by_entry if self.codes is None else by_entry.take(self.codes)

    def distinct(self) -> Strings:
        merged = Strings.of(self.entries.dictionary_encode())
        assert merged.codes is not None
        return Strings(merged.entries, self.by_row(merged.codes))

    def plain(self) -> pa.Array:
        return self.entries if self.codes is None else self.entries.take(arrays.from_numpy(self.codes))

    def column(self) -> pa.Array:
        """As a string array, or a dictionary array in which no entry repeats."""
        if self.codes is None or len(self.entries) >= len(self.codes):
            return self.plain()
        merged = self.entries.dictionary_encode()
        indices = merged.indices.take(arrays.from_numpy(self.codes))
        return pa.DictionaryArray.from_arrays(indices, merged.dictionary, safe=False)


Value: TypeAlias = Strings | NDArray[Any]


@lru_cache(maxsize=1024)
def string_array(texts: tuple[str | None, ...]) -> pa.Array:
    return arrays.from_values(texts, pa.string())


def constant(rows: int, kind: str, value: Any) -> Value:
    if kind in ("TEXT", "VERSION"):
        return Strings(string_array((value,)), np.zeros(rows, np.int32))
    if kind == "TRUTH":
        return np.full(rows, UNKNOWN if value is None else TRUE if value else FALSE)
    if kind == "TIME":
        return np.full(rows, np.datetime64("NaT" if value is None else value, "ns"))
    if kind == "DURATION":
        return np.full(rows, np.timedelta64("NaT" if value is None else value, "ns"))
    return np.full(rows, np.nan if value is None else value)


def truths(holds: Mask, unknown: Mask | None = None) -> Truths:
    known: Truths = holds.view(np.int8) * TRUE
    return known if unknown is None or not unknown.any() else np.where(unknown, UNKNOWN, known)


def nulls(value: Value) -> Mask:
    if isinstance(value, Strings):
        return value.by_row(~arrays.valid(value.entries))
    found: Mask = value == UNKNOWN if value.dtype == np.int8 else np.isnan(value)
    return found


def _compare(name: str, left: Value, right: Value) -> Truths:
    if isinstance(left, Strings) and isinstance(right, Strings):
        holds = arrays.true(pc.call_function(name, [left.plain(), right.plain()]))
    else:
        holds = getattr(np, name)(left, right)
    return truths(holds, nulls(left) | nulls(right))


def _is_distinct(left: Value, right: Value) -> Truths:
    return truths((_compare("not_equal", left, right) == TRUE) | (nulls(left) != nulls(right)))


def _case(*args: Any) -> Value:
    """Each condition and its result in turn, and last the result for no condition."""
    conditions, results = [condition == TRUE for condition in args[:-1:2]], [*args[1::2], args[-1]]

    def choose(options: list[NDArray[Any]]) -> NDArray[Any]:
        chosen = options[-1]
        for condition, option in zip(conditions[::-1], options[-2::-1], strict=True):
            chosen = np.where(condition, option, chosen)
        return chosen

    if not isinstance(results[0], Strings):
        return choose(results)
    codes, start = [], 0
    for result in results:
        codes.append(result.by_row(np.arange(start, start + len(result.entries), dtype=np.int32)))
        start += len(result.entries)
    chosen = Strings(pa.concat_arrays([result.entries for result in results]), choose(codes))
    return chosen if start < len(codes[0]) else Strings(chosen.plain())


OPERATIONS: dict[str, Callable[..., Value]] = {
    "=": partial(_compare, "equal"),
    "!=": partial(_compare, "not_equal"),
    "<": partial(_compare, "less"),
    "<=": partial(_compare, "less_equal"),
    ">": partial(_compare, "greater"),
    ">=": partial(_compare, "greater_equal"),
    "is distinct from": _is_distinct,
    "is null": lambda value: truths(nulls(value)),
    "and": lambda *values: reduce(np.minimum, values),
    "or": lambda *values: reduce(np.maximum, values),
    "not": lambda value: TRUE - value,
    "case": _case,
    "truth_to_number": lambda value: np.array([0, np.nan, 1]).take(value),
    "truth_to_text": lambda value: Strings(string_array(("false", None, "true")), value),
}
