"""The fields that are no column of their own: those inside another column, and those that the file's path gives."""

from __future__ import annotations

from collections.abc import Collection, Mapping

import numpy as np
import pyarrow as pa

from stream_dp.ingest import arrays
from stream_dp.ingest.columns import Fields
from stream_dp.ingest.fields.column import Cells, Scattered
from stream_dp.ingest.fields.names import folded, wanted
from stream_dp.ingest.fields.paths import descend, outer_names


def columns_needed(fields: Fields, names: Collection[str], holders: Collection[str]) -> list[str]:
    """The columns to read from a header or schema with these `names`, of which `holders` can have fields inside.

    A field that is nowhere to be found is among them, for the caller to refuse.
    """
    present, holding = set(map(folded, names)), set(map(folded, holders))
    needed = []
    for name in wanted(fields):
        outer = [outer for outer in outer_names(name) if folded(outer) in holding]
        if folded(name) in present or not (outer or name in fields.from_path):
            needed.append(name)
        elif outer:
            needed.append(outer[-1])
    return list(dict.fromkeys(needed)) or wanted(fields)


def completed(cells: Mapping[str, Cells], fields: Fields, rows: int) -> Mapping[str, Cells]:
    """The cells of every field, given those of the columns that were read."""
    found = dict(cells)
    for name in wanted(fields):
        outer = None if name in cells else next((each for each in outer_names(name)[::-1] if each in cells), None)
        if outer is not None:
            found[name] = descend(cells[outer], name[len(outer) + 1 :])
        elif name not in cells and fields.records in cells:
            found[name] = descend(cells[fields.records or ""], name)
        if name in fields.from_path:
            found[name] = _or_else(found.get(name, pa.nulls(rows)), fields.from_path[name])
    return found


def _or_else(cells: Cells, value: str | None) -> Cells:
    """A typed column wins even where it is null. A record wins where it has the field."""
    if isinstance(cells, Scattered):
        return Scattered([(rows, _or_else(group, value)) for rows, group in cells.groups])
    if isinstance(cells, list):
        return [value if cell is None else cell for cell in cells]
    if cells.type != pa.null() or value is None:
        return cells
    return pa.DictionaryArray.from_arrays(
        arrays.from_numpy(np.zeros(len(cells), np.int32)), arrays.from_strings([value])
    )
