"""Events that are already decoded, as mappings."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from stream_dp.ingest.columns import MAX_ERRORS, RowError
from stream_dp.ingest.fields.cells import has_value, nulls
from stream_dp.ingest.fields.names import names_inside
from stream_dp.ingest.fields.paths import members, pluck
from stream_dp.ingest.fields.tally import Rejections
from stream_dp.ingest.formats.envelopes import UNOPENED, UNOPENED_CAUSE, advice_without_user, opened
from stream_dp.ingest.raw_rows import RawRows
from stream_dp.ingest.wanted import Wanted

NOT_AN_OBJECT = "is not an object with named fields"


def find_cells(records: Sequence[object], wanted: Wanted, first_line: int = 1, *, in_envelopes: bool = True) -> RawRows:
    """One event from each mapping. Anything else is a rejected row. `in_envelopes` is false once they are opened."""
    given = records = opened(records, wanted.records) if wanted.records and in_envelopes else records
    lines, broken = np.arange(first_line, first_line + len(records)), Rejections()
    if not all(issubclass(kind, Mapping) for kind in set(map(type, records))):
        good = np.array([isinstance(record, Mapping) for record in records])
        for line in lines[~good].tolist():
            broken.add(line, UNOPENED_CAUSE if given[line - first_line] is UNOPENED else NOT_AN_OBJECT)
        records, lines = [record for record in records if isinstance(record, Mapping)], lines[good]
    column = partial(members, records)
    cells = {name: column(name) if wanted.is_extracted else pluck(column, name) for name in wanted.fields}
    rows = RawRows(cells, lines, broken)
    return with_advice(rows, wanted, lambda line, _: given[line - first_line])


def with_advice(rows: RawRows, wanted: Wanted, record_on: Callable[[int, bool], object]) -> RawRows:
    """Looks at some whole records, for the names of their fields and for events that are inside them.

    `record_on` takes a line, and whether the record is of use only if it has an array of objects.
    """
    if not all(map(has_value, rows.columns.values())):
        sample = rows.lines[:: max(len(rows) // 200, 16)].tolist()
        rows = replace(rows, names=names_inside(record_on(line, False) for line in sample))
    if wanted.records or not wanted.user:
        return rows
    no_user = np.flatnonzero(np.logical_and.reduce([nulls(rows.columns[name]) for name in wanted.user]))
    causes = {row: advice_without_user(record_on(int(rows.lines[row]), True), wanted) for row in no_user.tolist()}
    if not (errors := {row: RowError(int(rows.lines[row]), None, why) for row, why in causes.items() if why}):
        return rows
    rows.broken.count += len(errors)
    rows.broken.errors = sorted([*rows.broken.errors, *errors.values()], key=lambda error: error.line)[:MAX_ERRORS]
    return rows.take(np.delete(np.arange(len(rows)), list(errors)), with_broken=True)
