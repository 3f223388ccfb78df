"""Decides the fate of each row, from its cells."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from stream_dp.ingest import arrays
from stream_dp.ingest.arrays import Integers, Mask
from stream_dp.ingest.columns import MAX_ERRORS, Columns, Fields, RowError, Vectors
from stream_dp.ingest.fields.column import Cells, Kind, cause, read_column
from stream_dp.ingest.fields.numbers import Number
from stream_dp.ingest.fields.texts import KEY, USER
from stream_dp.ingest.fields.times import Time
from stream_dp.ingest.fields.vectors import read_vectors, vector_cause
from stream_dp.ingest.streams import Allowance


@dataclass
class Rejections:
    """How many rows were rejected, and the first few. They are added in the order of their lines."""

    allowance: Allowance | None = None
    count: int = 0
    errors: list[RowError] = field(default_factory=list)

    def add(self, line: int, cause: str) -> None:
        if self.allowance:
            self.allowance.malformed(cause)
        self.count += 1
        if len(self.errors) < MAX_ERRORS:
            self.errors.append(RowError(line, None, cause))


class _Tally:
    """The rows still kept. Each row that leaves is counted once, for the first reason found."""

    def __init__(self, cells: Mapping[str, Cells], lines: Integers, broken: Rejections) -> None:
        self.cells = cells
        self.lines = lines
        self.kept = np.ones(len(lines), np.bool_)
        self.rejected = broken.count
        self.errors = list(broken.errors)

    def read(self, name: str, kind: Kind) -> pa.Array:
        reading = read_column(self.cells[name], kind)
        for row in self.reject(reading.bad):
            self.errors.append(RowError(int(self.lines[row]), name, cause(self.cells[name], row, kind)))
        return reading.values

    def reject(self, bad: Mask) -> list[int]:
        """Returns the first few rows that this rejects."""
        rows = np.flatnonzero(bad & self.kept)
        self.kept[rows] = False
        self.rejected += len(rows)
        return [int(row) for row in rows[:MAX_ERRORS]]

    def skip_nulls(self, values: pa.Array) -> int:
        if not values.null_count:
            return 0
        missing = self.kept & ~arrays.valid(values)
        self.kept &= ~missing
        return int(np.count_nonzero(missing))


def read_rows(cells: Mapping[str, Cells], lines: Integers, fields: Fields, broken: Rejections | None = None) -> Columns:
    """Read the rows on `lines`. `broken` holds the rows that could not be split into cells."""
    tally = _Tally(cells, lines, broken or Rejections())
    user = tally.read(fields.user, USER)
    no_user, no_time, time = tally.skip_nulls(user), 0, None
    if fields.time is not None:
        time = tally.read(fields.time, Time(fields.time_format, fields.timezone))
        no_time = tally.skip_nulls(time)
    texts = {name: tally.read(name, KEY) for name in fields.texts}
    numbers = {name: tally.read(name, Number(fields.decimal)) for name in fields.numbers}
    vectors = {name: read_vectors(cells[name], dimensions) for name, dimensions in fields.vectors.items()}
    for name, vector in vectors.items():
        why = vector_cause(fields.vectors[name])
        tally.errors += [RowError(int(lines[row]), name, why) for row in tally.reject(vector.bad)]

    whole = tally.kept.all()
    kept = slice(None) if whole else tally.kept
    chosen = None if whole else arrays.from_numpy(tally.kept)

    def strings(values: pa.Array) -> pa.Array:
        return values if whole else values.filter(chosen)

    def floats(values: pa.Array) -> np.typing.NDArray[np.float64]:
        data = arrays.to_numpy(values, np.float64)
        return (np.where(arrays.valid(values), data, np.nan) if values.null_count else data)[kept]

    return Columns(
        lines=lines[kept],
        user=strings(user),
        time=None if time is None else arrays.to_numpy(time, np.int64)[kept],
        texts={name: strings(values) for name, values in texts.items()},
        numbers={name: floats(values) for name, values in numbers.items()},
        vectors={
            name: Vectors(vector.present[kept], vector.values[kept if whole else tally.kept[vector.present]])
            for name, vector in vectors.items()
        },
        no_user=no_user,
        no_time=no_time,
        rejected=tally.rejected,
        errors=tuple(sorted(tally.errors, key=lambda error: error.line)[:MAX_ERRORS]),
    )
