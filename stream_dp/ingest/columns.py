"""Rows whose cells have been read."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from stream_dp.ingest import arrays
from stream_dp.ingest.spelling import NearMiss

MAX_ERRORS = 10

# Rejected rows by (field, cause).
Causes = Counter[tuple[str | None, str]]


@dataclass(frozen=True)
class RowError:
    """Why one row was rejected. `line` counts from 1: lines in a text format, rows in the others."""

    line: int
    field: str | None
    cause: str


@dataclass(frozen=True)
class Vectors:
    """A vector field: `values` has one row for each true entry of `present`."""

    present: NDArray[np.bool_]
    values: NDArray[np.float64]

    def slice(self, start: int, stop: int) -> Vectors:
        first, present = np.count_nonzero(self.present[:start]), self.present[start:stop]
        return Vectors(present, self.values[first : first + np.count_nonzero(present)])


@dataclass(frozen=True)
class Elements:
    """As in `Columns`, but with one entry for each element of a list. `rows` rises, and says whose element it is."""

    rows: NDArray[np.int64]
    texts: Mapping[str, pa.Array]
    numbers: Mapping[str, NDArray[np.float64]]
    passes: Mapping[str, NDArray[np.bool_]]

    def slice(self, start: int, stop: int) -> Elements:
        """The elements of those rows."""
        first, last = np.searchsorted(self.rows, [start, stop]).tolist()
        groups = (_sliced(group, first, last) for group in (self.texts, self.numbers, self.passes))
        return Elements(self.rows[first:last] - start, *groups)


def _sliced(columns: Mapping[str, Any], start: int, stop: int) -> dict[str, Any]:
    return {name: column[start:stop] for name, column in columns.items()}


@dataclass(frozen=True)
class Columns:
    """The readable rows of one piece of input, and an account of the others.

    `user` and each of `texts` is a string array, or a dictionary array of strings, in canonical form.
    `user` has no nulls. A missing text is null, and a missing number is NaN. `time` is in nanoseconds
    since 1970, or None if `Fields.time` is. `passes` and `near_misses` are by metric, for each that has a `where`.

    `found` has the wanted fields that the input has. `advice` says, for some of the others, what may have been meant.
    `rejected_rows` has the users and times, null where unreadable, of the rejected rows that could be cut into cells.
    """

    lines: NDArray[np.int64]
    user: pa.Array
    time: NDArray[np.int64] | None
    texts: Mapping[str, pa.Array]
    numbers: Mapping[str, NDArray[np.float64]]
    vectors: Mapping[str, Vectors]
    no_user: int
    no_time: int
    rejected: int
    errors: tuple[RowError, ...]
    passes: Mapping[str, NDArray[np.bool_]] = field(default_factory=dict)
    each: Mapping[str, Elements] = field(default_factory=dict)
    near_misses: Mapping[str, NearMiss] = field(default_factory=dict)
    found: frozenset[str] = frozenset()
    advice: Mapping[str, str] = field(default_factory=dict)
    causes: Causes = field(default_factory=Counter)
    rejected_rows: tuple[pa.Array, pa.Array | None] | None = None

    def slice(self, start: int, stop: int) -> Columns:
        """Some of the readable rows, without copying them. The account of the others stays that of the whole."""
        if start == 0 and stop >= len(self.lines):
            return self
        return replace(
            self,
            lines=self.lines[start:stop],
            user=self.user[start:stop],
            time=None if self.time is None else self.time[start:stop],
            texts=_sliced(self.texts, start, stop),
            numbers=_sliced(self.numbers, start, stop),
            vectors={name: column.slice(start, stop) for name, column in self.vectors.items()},
            passes=_sliced(self.passes, start, stop),
            each={name: elements.slice(start, stop) for name, elements in self.each.items()},
        )

    def by_element(self, name: str) -> Columns:
        """One row for each element of a list field."""
        elements = self.each[name]
        return replace(
            self,
            lines=self.lines[elements.rows],
            user=self.user.dictionary_encode().take(arrays.from_numpy(elements.rows)),
            time=None if self.time is None else self.time[elements.rows],
            texts=elements.texts,
            numbers=elements.numbers,
            passes=elements.passes,
            vectors={},
            each={},
        )
