"""Decides the fate of each row, from its cells."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from stream_dp.ingest import arrays
from stream_dp.ingest.arrays import Integers, Mask
from stream_dp.ingest.columns import MAX_ERRORS, Columns, Each, Elements, Fields, Vectors
from stream_dp.ingest.expressions.evaluation import Evaluation
from stream_dp.ingest.fields.column import Cells
from stream_dp.ingest.fields.completion import completed
from stream_dp.ingest.fields.tally import ElementTally, Rejections, Tally
from stream_dp.ingest.fields.vectors import VectorReading, read_vectors, vector_cause

__all__ = ["Rejections", "read_rows"]


def read_rows(
    cells: Mapping[str, Cells],
    lines: Integers,
    fields: Fields,
    broken: Rejections | None = None,
    explain: Callable[[Integers], Mapping[int, str]] | None = None,
) -> Columns:
    """Read the rows on `lines`. `broken` holds the rows that could not be split into cells.

    `explain` is given the lines that have no user, and answers with a cause for those to reject and not skip.
    """
    tally = Tally(completed(cells, fields, len(lines)), lines, broken or Rejections())
    evaluation = Evaluation(fields.program, fields, tally)
    user = evaluation.user(fields.user)
    if explain and user.null_count and (causes := explain(lines[tally.kept & ~arrays.valid(user)])):
        tally.reject(None, np.isin(lines, list(causes)), lambda row: causes[int(lines[row])])
    no_user, no_time, time = tally.skip_nulls(user), 0, None
    if fields.time is not None:
        time = evaluation.time(fields.time)
        no_time = tally.skip_nulls(time)
    own = _for_metrics(evaluation, fields)
    vectors = {name: _vectors(tally, name, dimensions) for name, dimensions in fields.vectors.items()}
    lists = {name: ElementTally(tally, name) for name in fields.each}
    by_element = {
        name: _for_metrics(Evaluation(each.program, fields, lists[name]), each) for name, each in fields.each.items()
    }

    kept = None if tally.kept.all() else tally.kept
    return Columns(
        lines=_only(lines, kept),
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
        **_all_only(own, kept),
    )


def _for_metrics(evaluation: Evaluation, wanted: Fields | Each) -> dict[str, dict[str, Any]]:
    return {
        "texts": {name: evaluation.key(name) for name in wanted.texts},
        "numbers": {name: evaluation.number(name) for name in wanted.numbers},
        "passes": evaluation.conditions(),
    }


def _vectors(tally: Tally, name: str, dimensions: int) -> VectorReading:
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
