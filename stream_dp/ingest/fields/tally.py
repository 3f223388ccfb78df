"""Reads the cells of one piece, and keeps the account of the rows that are rejected or skipped."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from stream_dp.ingest import arrays
from stream_dp.ingest.allowance import BodyAllowance
from stream_dp.ingest.arrays import Integers, Mask
from stream_dp.ingest.causes import count_causes
from stream_dp.ingest.columns import MAX_ERRORS, RowError
from stream_dp.ingest.fields.cells import Cells
from stream_dp.ingest.fields.column import CellKind, Reading, cause, read_column
from stream_dp.ingest.fields.elements import NOT_A_LIST, split_lists
from stream_dp.ingest.fields.paths import descend


@dataclass
class Rejections:
    """How many rows were rejected, and the first few. They are added in the order of their lines."""

    allowance: BodyAllowance | None = None
    count: int = 0
    errors: list[RowError] = field(default_factory=list)

    def add(self, line: int, cause: str) -> None:
        if self.allowance:
            self.allowance.malformed(cause)
        self.count += 1
        if len(self.errors) < MAX_ERRORS:
            self.errors.append(RowError(line, None, cause))


class KeptRows:
    """The rows still kept. Each row that leaves is counted once, for the first reason found."""

    def __init__(self, cells: Mapping[str, Cells], lines: Integers, broken: Rejections) -> None:
        self.cells = cells
        self.lines = lines
        self.kept = np.ones(len(lines), np.bool_)
        self.rejected = broken.count
        self.is_rejected = np.zeros(len(lines), np.bool_)
        self.errors = list(broken.errors)
        self.causes = count_causes(broken.errors, broken.count)
        self._readings: dict[tuple[str, CellKind], Reading] = {}

    def __len__(self) -> int:
        return len(self.lines)

    def reading(self, name: str, kind: CellKind) -> Reading:
        """A field of the input. This rejects no row."""
        if (name, kind) not in self._readings:
            self._readings[name, kind] = read_column(self.cells[name], kind)
        return self._readings[name, kind]

    def field(self, name: str, kind: CellKind, *, lenient: bool = False) -> pa.Array:
        """A cell that cannot be read is null, and unless `lenient` it rejects its row."""
        reading = self.reading(name, kind)
        if not lenient:
            self.reject(name, reading.bad, lambda row: cause(self.cells[name], row, kind))
        return reading.values

    def read(self, name: str, cells: Cells, kind: CellKind) -> pa.Array:
        """The same for cells that an expression has made. `name` is for the error."""
        reading = read_column(cells, kind)
        self.reject(name, reading.bad, lambda row: cause(cells, row, kind))
        return reading.values

    def reject(self, name: str | None, bad: Mask, why: Callable[[int], str]) -> None:
        if not bad.any():
            return
        rows = np.flatnonzero(bad & self.kept)
        self.kept[rows], self.is_rejected[rows] = False, True
        self.rejected += len(rows)
        first = [RowError(int(self.lines[row]), name, why(row)) for row in rows[:MAX_ERRORS].tolist()]
        self.errors += first
        self.causes += count_causes(first, len(rows))

    def skip_nulls(self, values: pa.Array) -> int:
        if not values.null_count:
            return 0
        missing = self.kept & ~arrays.valid(values)
        self.kept &= ~missing
        return int(np.count_nonzero(missing))


class KeptElements(KeptRows):
    """One row for each distinct element of a list, beside the other fields of the row that holds it.

    The list's name stands for the element. An element that cannot be read rejects that whole row.
    """

    def __init__(self, whole: KeptRows, name: str) -> None:
        split = split_lists(whole.cells[name])
        whole.reject(name, split.bad, lambda _: NOT_A_LIST)
        self.rows = split.rows
        self._whole, self._name = whole, name
        self._elements = {name: split.cells}
        super().__init__(self._elements, whole.lines[split.rows], Rejections())

    def reading(self, name: str, kind: CellKind) -> Reading:
        if name.startswith(f"{self._name}.") and name not in self._elements:
            self._elements[name] = descend(self._elements[self._name], name[len(self._name) + 1 :])
        if name in self._elements:
            return super().reading(name, kind)
        whole = self._whole.reading(name, kind)
        # As a dictionary, a long text is not copied for each element.
        values = whole.values.dictionary_encode() if whole.values.type == pa.string() else whole.values
        return Reading(values.take(arrays.from_numpy(self.rows)), whole.bad[self.rows])

    def field(self, name: str, kind: CellKind, *, lenient: bool = False) -> pa.Array:
        if name == self._name or name.startswith(f"{self._name}."):
            return super().field(name, kind, lenient=lenient)
        self._whole.field(name, kind, lenient=lenient)
        return self.reading(name, kind).values

    def reject(self, name: str | None, bad: Mask, why: Callable[[int], str]) -> None:
        elements, rows = np.flatnonzero(bad), np.zeros(len(self._whole), np.bool_)
        rows[self.rows[elements]] = True
        self._whole.reject(name, rows, lambda row: why(int(elements[np.searchsorted(self.rows[elements], row)])))
