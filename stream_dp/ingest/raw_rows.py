"""Rows as a format finds them: cut into cells, which are not yet read as anything."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum

import numpy as np

from stream_dp.ingest.arrays import Integers
from stream_dp.ingest.fields import sizes
from stream_dp.ingest.fields.cells import Cells, Shared, taken, with_default
from stream_dp.ingest.fields.names import folded
from stream_dp.ingest.fields.paths import descend, inner_name, outer_names
from stream_dp.ingest.fields.tally import Rejections
from stream_dp.ingest.fields.texts import MAX_OPERAND
from stream_dp.ingest.wanted import Wanted

# A few bytes of Parquet can stand for gigabytes, as when many rows share one long entry of a dictionary.
SLICE_BYTES = 64 << 20
MAX_ROW_BYTES = 64 << 20
_TOO_LARGE = f"has more than {MAX_ROW_BYTES >> 20} MiB in the fields that are read"


class Style(StrEnum):
    """CSV has only text, so some words stand for null. Between semicolons, a point may group thousands."""

    TYPED = "typed"
    CSV = "csv"
    SEMICOLONS = "semicolons"


@dataclass(frozen=True)
class RawRows:
    """`broken` has the rows that could not be cut into cells.

    `names` has fields that the input is known to have, even if no row has a value there: those of a header, or of a
    sample of records. `from_folders` has the values that a file's folders give, by folded name.
    """

    columns: Mapping[str, Cells]
    lines: Integers
    broken: Rejections = field(default_factory=Rejections)
    style: Style = Style.TYPED
    names: Sequence[str] = ()
    from_folders: Mapping[str, str | None] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.lines)

    def take(self, rows: Integers, *, with_broken: bool = False) -> RawRows:
        """`rows` must rise."""
        broken = self.broken if with_broken else Rejections()
        if len(rows) == len(self):
            return replace(self, broken=broken)
        columns = {name: taken(cells, rows) for name, cells in self.columns.items()}
        return replace(self, columns=columns, lines=self.lines[rows], broken=broken)

    def runs(self, limit: int, more_a_row: int = 0) -> list[Integers]:
        """The rows in runs of about `limit` bytes once written out. A row past the limit for one row is in no run.

        There is always a run, which may be empty.
        """
        if sum(map(sizes.upper_bound, self.columns.values())) + more_a_row * len(self) <= limit:
            return [np.arange(len(self))]
        row_bytes = sum(map(sizes.by_row, self.columns.values()), np.zeros(len(self)))
        fitting = np.flatnonzero(row_bytes <= MAX_ROW_BYTES)
        return [fitting[run] for run in sizes.runs(row_bytes[fitting] + more_a_row, limit)]

    def left_out(self, runs: Sequence[Integers]) -> Rejections:
        """The broken rows, and those that are too large for any of the runs."""
        if sum(map(len, runs)) == len(self):
            return self.broken
        broken = Rejections(self.broken.allowance, self.broken.count, list(self.broken.errors))
        for line in np.delete(self.lines, np.concatenate(runs)).tolist():
            broken.add(line, _TOO_LARGE)
        return broken

    def slices(self, wanted: Wanted, limit: int = SLICE_BYTES, more_a_row: int = 0) -> Iterator[RawRows]:
        """Completed rows, a run at a time. The first slice has the broken rows."""
        # A shared text is read once, and one that is too long for an expression is copied for no row.
        copied = {name: _without_long_texts(cells) for name, cells in self.columns.items()}
        runs = replace(self, columns=copied).runs(limit, more_a_row)
        whole = replace(self, broken=self.left_out(runs))
        for number, run in enumerate(runs):
            yield whole.take(run, with_broken=not number).completed(wanted)

    def completed(self, wanted: Wanted) -> RawRows:
        """With a column for each wanted field, also for those inside another column or in a folder's name."""
        columns = {}
        for name in wanted.fields:
            cells = self._cells(name, wanted.records)
            default = self.from_folders.get(folded(name)) if self.from_folders else None
            columns[name] = cells if default is None else with_default(cells, default)
        return replace(self, columns=columns, from_folders={})

    def _cells(self, name: str, envelope: str | None) -> Cells:
        if name in self.columns:
            return self.columns[name]
        for outer in outer_names(name)[::-1]:
            if outer in self.columns:
                return descend(self.columns[outer], inner_name(name, outer))
        return descend(self.columns[envelope], name) if envelope and envelope in self.columns else [None] * len(self)


def _without_long_texts(cells: Cells) -> Cells:
    if not isinstance(cells, Shared):
        return cells
    return [None if isinstance(cell, str | bytes) and len(cell) > MAX_OPERAND else cell for cell in cells]
