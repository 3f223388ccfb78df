"""What a reader is asked for, and what it gives back."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from stream_dp.ingest import arrays
from stream_dp.spec.expressions.program import Program

MAX_ERRORS = 10


@dataclass(frozen=True)
class Each:
    """What is read for each element of a list, by the metrics that name it in `each`."""

    texts: tuple[str, ...]
    numbers: tuple[str, ...]
    program: Program


@dataclass(frozen=True)
class Fields:
    """The fields that a spec reads, and how it says they are written.

    `program` gives those that are derived, and each `where` that is an expression. `each` is by list field.
    `from_path` has the values that a file's folders give, for the fields that the file lacks.
    """

    user: str
    time: str | None = None
    texts: tuple[str, ...] = ()
    numbers: tuple[str, ...] = ()
    vectors: Mapping[str, int] = field(default_factory=dict)
    time_format: str | None = None
    timezone: str = "UTC"
    decimal: str | None = None
    program: Program = field(default_factory=Program)
    each: Mapping[str, Each] = field(default_factory=dict)
    ids_as_written: bool = False
    records: str | None = None
    quoting: str | None = None
    from_path: Mapping[str, str | None] = field(default_factory=dict)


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
    since 1970, or None if `Fields.time` is. `passes` is by metric, for each `where` that is an expression.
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


class Piece(Protocol):
    """A part of the input that can be pickled, and read apart from the rest in another process."""

    @property
    def source(self) -> str:
        """The file's name, for messages."""

    @property
    def size(self) -> int:
        """How many bytes of the source this piece stands for, for progress bars."""

    def read(self) -> Columns: ...
