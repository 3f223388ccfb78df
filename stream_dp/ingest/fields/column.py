"""Reads a column: in bulk where its kind can, and by the reference reading for the cells that are left."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from itertools import repeat
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_dp.ingest import arrays
from stream_dp.ingest.arrays import Integers, Mask
from stream_dp.ingest.fields.cells import Cells, Scattered, Shared, decoded, python_cells, usual_layout
from stream_dp.ingest.fields.values import NOT_TEXT, UNDECODABLE, CellError

# Below this many cells, the fixed cost of Arrow's kernels is more than they save.
_FEW = 24
_GROUPS = {type(None): 0, str: 1, int: 2, float: 3}
_OTHER = 4


class CellKind(Protocol):
    @property
    def type(self) -> pa.DataType: ...

    def one(self, cell: Any) -> Any:
        """The reference reading: a value, None for a missing one, or CellError."""

    def many(self, cells: pa.Array) -> pa.Array | None:
        """What `one` gives for each cell, with null for any that it declines, or None to decline all."""


@dataclass(frozen=True)
class Reading:
    """`values` is null where a cell is missing or `bad`."""

    values: pa.Array
    bad: Mask


def read_column(cells: Cells, kind: CellKind) -> Reading:
    if isinstance(cells, Scattered):
        return _merge([(rows, read_column(group, kind)) for rows, group in cells.groups])
    if isinstance(cells, Shared):
        return _read_shared(cells, kind)
    if isinstance(cells, list):
        return _one_by_one(cells, kind) if len(cells) < _FEW else _read_list(cells, kind)
    cells = usual_layout(cells)
    if cells.null_count == len(cells):
        return Reading(pa.nulls(len(cells), kind.type), np.zeros(len(cells), np.bool_))
    if pa.types.is_dictionary(cells.type):
        return _read_dictionary(cells, kind)
    values = kind.many(cells)
    if values is None:
        values = pa.nulls(len(cells), kind.type)
    bad = np.zeros(len(cells), np.bool_)
    if values.null_count == cells.null_count:
        return Reading(values, bad)
    declined = arrays.valid(cells) & ~arrays.valid(values)
    rest = _read_distinct(cells.take(arrays.from_numpy(np.flatnonzero(declined))), kind)
    bad[declined] = rest.bad
    if rest.values.null_count < len(rest.values):
        values = pc.replace_with_mask(values, arrays.from_numpy(declined), rest.values)
    return Reading(values, bad)


def cause(cells: Cells, row: int, kind: CellKind) -> str:
    """Why the cell in `row` is bad."""
    if isinstance(cells, Scattered):
        rows, group = next(each for each in cells.groups if row in each[0])
        return cause(group, int(np.searchsorted(rows, row)), kind)
    cell = cells[row] if isinstance(cells, list) else python_cells(cells.slice(row, 1))[0]
    if isinstance(cell, str) and UNDECODABLE in cell:
        return NOT_TEXT
    try:
        kind.one(cell)
    except CellError as error:
        return str(error)
    return "cannot be read"


def _one_by_one(cells: list[Any], kind: CellKind) -> Reading:
    values = []
    bad = np.zeros(len(cells), np.bool_)
    for row, cell in enumerate(cells):
        try:
            values.append(kind.one(cell))
        except CellError:
            values.append(None)
            bad[row] = True
    return Reading(arrays.from_values(values, kind.type), bad)


def _read_distinct(cells: pa.Array, kind: CellKind) -> Reading:
    if cells.type != pa.string() and not pa.types.is_primitive(cells.type):
        return _one_by_one(python_cells(cells), kind)
    encoded = cells.dictionary_encode()
    entries = _one_by_one(python_cells(encoded.dictionary), kind)
    return Reading(entries.values.take(encoded.indices), _spread(entries.bad, encoded.indices))


def _spread(bad: Mask, indices: pa.Array) -> Mask:
    return arrays.true(arrays.from_numpy(bad).take(indices)) if bad.any() else np.zeros(len(indices), np.bool_)


def _read_dictionary(cells: pa.Array, kind: CellKind) -> Reading:
    if len(cells.dictionary) > len(cells):
        return read_column(decoded(cells), kind)
    entries, indices = read_column(cells.dictionary, kind), cells.indices.cast(pa.int32())
    bad = _spread(entries.bad, indices)
    values = decoded(entries.values)
    if kind.type != pa.string():
        return Reading(values.take(indices), bad)
    if values.null_count or not values.equals(cells.dictionary):
        # Entries may have become equal, or null.
        merged = values.dictionary_encode()
        indices, values = merged.indices.take(indices), merged.dictionary
    return Reading(pa.DictionaryArray.from_arrays(indices, values, safe=False), bad)


def _read_shared(cells: Shared, kind: CellKind) -> Reading:
    identities = np.fromiter(map(id, cells), np.uint64, len(cells))
    _, firsts, places = np.unique(identities, return_index=True, return_inverse=True)
    entries, indices = read_column([cells[row] for row in firsts.tolist()], kind), arrays.from_numpy(places)
    values = entries.values.dictionary_encode() if kind.type == pa.string() else entries.values
    return Reading(values.take(indices), entries.bad[places])


def _read_list(cells: list[Any], kind: CellKind) -> Reading:
    if type(cells[0]) is str:
        with suppress(TypeError):
            return read_column(arrays.from_strings(cells), kind)
    elif len(types := set(map(type, cells))) == 1:
        return _read_group(cells, _GROUPS.get(types.pop(), _OTHER), kind)
    groups = np.frombuffer(bytes(map(_GROUPS.get, map(type, cells), repeat(_OTHER))), np.uint8)
    objects = np.fromiter(cells, object, len(cells))
    rows = {int(group): np.flatnonzero(groups == group) for group in np.flatnonzero(np.bincount(groups))}
    return _merge([(at, _read_group(objects[at].tolist(), group, kind)) for group, at in rows.items()])


def _read_group(cells: list[Any], group: int, kind: CellKind) -> Reading:
    """Read cells that are all of one Python type."""
    if group == _GROUPS[type(None)]:
        return read_column(pa.nulls(len(cells)), kind)
    if group == _GROUPS[str]:
        return read_column(arrays.from_strings(cells), kind)
    if group == _GROUPS[float]:
        return read_column(arrays.from_numpy(np.fromiter(cells, np.float64, len(cells))), kind)
    if group == _OTHER:
        return _one_by_one(cells, kind)
    try:
        return read_column(arrays.from_numpy(np.fromiter(cells, np.int64, len(cells))), kind)
    except OverflowError:
        objects = np.fromiter(cells, object, len(cells))
        fits = (objects >= -(2**63)) & (objects < 2**63)
        small = _read_group(objects[fits].tolist(), group, kind)
        large = _one_by_one(objects[~fits].tolist(), kind)
        return _merge([(np.flatnonzero(fits), small), (np.flatnonzero(~fits), large)])


def _merge(parts: list[tuple[Integers, Reading]]) -> Reading:
    if len(parts) == 1:
        return parts[0][1]
    rows = np.concatenate([at for at, _ in parts])
    order = np.empty_like(rows)
    order[rows] = np.arange(len(rows))
    values = pa.concat_arrays([decoded(part.values) for _, part in parts]).take(arrays.from_numpy(order))
    return Reading(values, np.concatenate([part.bad for _, part in parts])[order])
