"""Decides the fate of each row, from its cells."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from stream_dp.ingest import arrays
from stream_dp.ingest.arrays import Integers, Mask
from stream_dp.ingest.columns import MAX_ERRORS, Columns, Elements, Vectors
from stream_dp.ingest.expressions.evaluation import Evaluation
from stream_dp.ingest.fields import sizes
from stream_dp.ingest.fields.cells import has_value, python_cells, taken
from stream_dp.ingest.fields.elements import most_elements
from stream_dp.ingest.fields.names import advice_on, names_inside
from stream_dp.ingest.fields.tally import KeptElements, KeptRows
from stream_dp.ingest.fields.vectors import VectorReading, read_vectors, vector_cause
from stream_dp.ingest.pieces import Piece, blaming
from stream_dp.ingest.raw_rows import SLICE_BYTES, RawRows
from stream_dp.ingest.wanted import Each, Fields

# What one element of a list costs, beside its own text and the row's other fields.
_ELEMENT_BYTES = 32
# A program whose steps copy a text no more often than this gets slices of the full size.
_FREE_COPIES = 4


def read_pieces(pieces: Iterable[Piece], fields: Fields) -> Iterator[Columns]:
    for piece in pieces:
        with blaming(piece.source):
            yield from read_rows(piece.rows(fields.wanted), fields)


def read_rows(rows: RawRows, fields: Fields) -> Iterator[Columns]:
    """A slice at a time, so that memory is bounded however much the rows share or an expression copies."""
    programs = [fields.program, *(each.program for each in fields.each.values())]
    limit = SLICE_BYTES * _FREE_COPIES // max(_FREE_COPIES, sum(program.copies for program in programs))
    constants = sum(program.joined_bytes for program in programs)
    names = None
    for part in rows.slices(fields.wanted, limit, constants):
        lacking = [name for name, cells in part.columns.items() if not has_value(cells)]
        if lacking and names is None:
            names = _names(rows)
        absent = {name: advice_on(name, names or ()) for name in lacking if name not in (names or ())}
        for number, run in enumerate(_runs_of_elements(part, fields, limit, constants)):
            yield _read(part.take(run, with_broken=not number), fields, absent)


def _names(rows: RawRows) -> tuple[str, ...]:
    """The fields that the input is known to have, and those inside the cells of its first row."""
    first = np.flatnonzero([len(rows)])
    cells = {name: taken(cells, first) for name, cells in rows.columns.items() if isinstance(cells, pa.Array)}
    record = {name: python_cells(one)[0] for name, one in cells.items() if 0 < sizes.upper_bound(one) < 2**16}
    return *rows.names, *names_inside([{name: cell for name, cell in record.items() if cell is not None}])


def _runs_of_elements(rows: RawRows, fields: Fields, limit: int, constants: int) -> list[Integers]:
    """Under `each`, a row's other fields are copied for every element of its list."""
    if not fields.each:
        return [np.arange(len(rows))]
    own = {name: sizes.by_row(cells) for name, cells in rows.columns.items()}
    whole = sum(own.values(), np.full(len(rows), _ELEMENT_BYTES + constants))
    copies = sum((most_elements(rows.columns[name]) * (whole - own[name]) for name in fields.each), whole)
    return sizes.runs(copies, limit)


def _read(rows: RawRows, fields: Fields, absent: dict[str, str]) -> Columns:
    tally = KeptRows(rows.columns, rows.lines, rows.broken)
    evaluation = Evaluation(fields.program, fields, tally, rows.style)
    user = evaluation.user(fields.user)
    no_user, no_time, time = tally.skip_nulls(user), 0, None
    if fields.time is not None:
        time = evaluation.time(fields.time)
        no_time = tally.skip_nulls(time)
    own = _for_metrics(evaluation, fields)
    vectors = {name: _vectors(tally, name, dimensions) for name, dimensions in fields.vectors.items()}
    lists = {name: KeptElements(tally, name) for name in fields.each}
    of_lists = {name: Evaluation(each.program, fields, lists[name], rows.style) for name, each in fields.each.items()}
    by_element = {name: _for_metrics(of_lists[name], each) for name, each in fields.each.items()}

    kept = None if tally.kept.all() else tally.kept
    bad, rejected_rows = tally.is_rejected, None
    if bad.any():
        rejected_rows = _only(user, bad), None if time is None else _only(time, bad)
    return Columns(
        lines=_only(rows.lines, kept),
        user=_only(user, kept),
        time=None if time is None else _only(arrays.to_numpy(time, np.int64), kept),
        vectors={
            name: Vectors(_only(each.present, kept), _only(each.values, None if kept is None else kept[each.present]))
            for name, each in vectors.items()
        },
        each={name: _elements(lists[name].rows, found, tally.kept) for name, found in by_element.items()},
        no_user=no_user,
        no_time=no_time,
        rejected=tally.rejected,
        errors=tuple(sorted(tally.errors, key=lambda error: error.line)[:MAX_ERRORS]),
        near_misses={name: miss for each in (evaluation, *of_lists.values()) for name, miss in each.near_misses()},
        found=frozenset(rows.columns.keys() - absent.keys()),
        advice={name: advice for name, advice in absent.items() if advice},
        causes=tally.causes,
        rejected_rows=rejected_rows,
        **_all_only(own, kept),
    )


def _for_metrics(evaluation: Evaluation, wanted: Fields | Each) -> dict[str, dict[str, Any]]:
    return {
        "texts": {name: evaluation.key(name) for name in wanted.texts},
        "numbers": {name: evaluation.number(name) for name in wanted.numbers},
        "passes": evaluation.conditions(),
    }


def _vectors(tally: KeptRows, name: str, dimensions: int) -> VectorReading:
    reading = read_vectors(tally.cells[name], dimensions)
    tally.reject(name, reading.bad, lambda _: vector_cause(dimensions))
    return reading


def _elements(rows: Integers, found: dict[str, dict[str, Any]], kept: Mask) -> Elements:
    return Elements((np.cumsum(kept) - 1)[rows[kept[rows]]], **_all_only(found, kept[rows]))


def _all_only(groups: dict[str, dict[str, Any]], kept: Mask | None) -> dict[str, Any]:
    return {group: {name: _only(each, kept) for name, each in columns.items()} for group, columns in groups.items()}


def _only(column: pa.Array | NDArray[Any], kept: Mask | None) -> Any:
    if kept is None:
        return column
    return column[kept] if isinstance(column, np.ndarray) else column.filter(arrays.from_numpy(kept))
