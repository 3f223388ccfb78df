"""The cells of one column, in any of the forms in which a format hands them over."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from datetime import date, timedelta
from functools import partial
from itertools import pairwise, repeat
from operator import is_
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_dp.ingest import arrays
from stream_dp.ingest.arrays import Integers, Mask
from stream_dp.ingest.fields.uuids import surely_uuids
from stream_dp.ingest.fields.values import EPOCH, NANOSECONDS, Instant, plain

Cells: TypeAlias = pa.Array | list[Any]


class Shared(list[Any]):
    """Cells among which one object may stand many times. It is read, and held, once."""


@dataclass(frozen=True)
class Scattered:
    """Cells in groups, each with the rising rows that it fills. Together they fill every row once."""

    groups: list[tuple[Integers, Cells]]


def taken(cells: Cells, rows: Integers) -> Cells:
    """The cells in these rows, which must rise."""
    if isinstance(cells, Scattered):
        groups = ((at, np.flatnonzero(np.isin(at, rows)), group) for at, group in cells.groups)
        return Scattered([(np.searchsorted(rows, at[kept]), taken(group, kept)) for at, kept, group in groups])
    if isinstance(cells, list):
        return type(cells)(map(cells.__getitem__, rows.tolist()))
    if not len(rows) or rows[-1] - rows[0] == len(rows) - 1:
        return cells.slice(int(rows[0]) if len(rows) else 0, len(rows))
    return usual_layout(cells).take(arrays.from_numpy(rows))


def as_dictionary(cells: Cells) -> tuple[pa.Array, Integers] | None:
    """The entries and each row's place among them, if it is less work to go through those than through the rows."""
    if isinstance(cells, list) or not pa.types.is_dictionary(cells.type) or len(cells.dictionary) >= len(cells):
        return None
    entries, indices = usual_layout(cells.dictionary), cells.indices.cast(pa.int64())
    places = np.where(arrays.valid(indices), arrays.to_numpy(indices, np.int64), len(entries))
    used, places = np.unique(places, return_inverse=True)
    return entries.take(arrays.from_numpy(used, used < len(entries))), places


def repeated(entries: Cells, places: Integers) -> Cells:
    """The entries at these places, in any order and without a copy for each."""
    if isinstance(entries, list):
        return Shared(map(entries.__getitem__, places.tolist()))
    return entries.take(arrays.from_numpy(places))


def has_value(cells: Cells) -> bool:
    if isinstance(cells, Scattered):
        return any(has_value(group) for _, group in cells.groups)
    return any(cell is not None for cell in cells) if isinstance(cells, list) else bool(cells.null_count < len(cells))


def nulls(cells: Cells) -> Mask:
    if isinstance(cells, Scattered):
        found = np.zeros(sum(len(rows) for rows, _ in cells.groups), np.bool_)
        for rows, group in cells.groups:
            if isinstance(group, list) or group.null_count:
                found[rows] = nulls(group)
        return found
    if isinstance(cells, list):
        return np.fromiter(map(is_, cells, repeat(None)), np.bool_, len(cells))
    return ~arrays.valid(cells)


def with_default(cells: Cells, text: str) -> Cells:
    """With `text` in the place of each null, whatever type the other rows have given the column."""
    if isinstance(cells, Scattered):
        return Scattered([(rows, with_default(group, text)) for rows, group in cells.groups])
    if not has_value(cells):
        zeros = arrays.from_numpy(np.zeros(len(cells), np.int32))
        return pa.DictionaryArray.from_arrays(zeros, arrays.from_strings([text]))
    if not isinstance(cells, list):
        cells = decoded(usual_layout(cells))
        if not cells.null_count:
            return cells
        cells = python_cells(cells)
    return [text if cell is None else cell for cell in cells]


def usual_layout(cells: pa.Array) -> pa.Array:
    """One Arrow type for each kind of content, of the several that Arrow has."""
    kind = cells.type
    if isinstance(kind, pa.BaseExtensionType):
        return cells if kind.extension_name == "arrow.uuid" else usual_layout(cells.storage)
    if pa.types.is_run_end_encoded(kind):
        return usual_layout(pc.run_end_decode(cells))
    if pa.types.is_dictionary(kind):
        entries = usual_layout(cells.dictionary)
        return pa.DictionaryArray.from_arrays(cells.indices, entries, safe=False)
    if pa.types.is_nested(kind) and written_out(kind, False, False) != (plainer := written_out(kind, False)):
        return cells.cast(plainer)
    if kind == pa.float16():
        return cells.cast(pa.float32())
    if kind in (pa.large_string(), pa.string_view()):
        return cells.cast(pa.string())
    if kind in (pa.binary(), pa.large_binary(), pa.binary_view()):
        cells = cells.cast(pa.binary())
        with suppress(pa.ArrowInvalid):
            text = cells.cast(pa.string())
            return cells if surely_uuids(cells).any() else text
    return cells


def decoded(cells: pa.Array) -> pa.Array:
    return cells.dictionary.take(cells.indices) if pa.types.is_dictionary(cells.type) else cells


def is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_nested(kind) and hasattr(kind, "value_type") and not pa.types.is_map(kind))


def list_sizes(lists: pa.Array) -> Integers:
    return np.where(arrays.valid(lists), arrays.to_numpy(pc.list_value_length(lists).cast(pa.int64()), np.int64), 0)


def python_cells(array: pa.Array) -> list[Any]:
    """The cells as Python values, without the loss that Arrow's own conversion has for times and floats."""
    array = decoded(usual_layout(array))
    kind = array.type
    if is_list(kind) or pa.types.is_struct(kind) or pa.types.is_map(kind):
        pairs = zip(_nested_cells(array), arrays.valid(array).tolist(), strict=True)
        return [cell if present else None for cell, present in pairs]
    if pa.types.is_date(kind):
        per_day = 1 if kind == pa.date32() else 86_400_000
        days = array.view(pa.int32() if kind == pa.date32() else pa.int64()).to_pylist()
        return [None if day is None else _date(day // per_day) for day in days]
    if pa.types.is_timestamp(kind):
        unit, ticks = NANOSECONDS[kind.unit], array.view(pa.int64()).to_pylist()
        return [None if tick is None else Instant(tick * unit, kind.tz is None) for tick in ticks]
    if kind == pa.float32():
        return [None if value is None else np.float32(value) for value in array.to_pylist()]
    if pa.types.is_nested(kind) or pa.types.is_temporal(kind):
        return [object() if present else None for present in array.is_valid().to_pylist()]
    try:
        return list(array.to_pylist())
    except UnicodeDecodeError:
        # Only the cells that are not UTF-8 are then refused.
        return list(map(plain, array.cast(pa.binary()).to_pylist()))


def _nested_cells(array: pa.Array) -> list[Any]:
    if pa.types.is_struct(array.type):
        members = {member.name: python_cells(cells) for member, cells in zip(array.type, array.flatten(), strict=True)}
        return [{name: cells[row] for name, cells in members.items()} for row in range(len(array))]
    if pa.types.is_map(array.type):
        entries = array.cast(pa.list_(pa.struct([array.type.key_field, array.type.item_field])))
        pairs = ([list(entry.values()) for entry in row] for row in _nested_cells(entries))
        return [{str(plain(key)): item for key, item in row} for row in pairs]
    flat, ends = python_cells(array.flatten()), np.cumsum(list_sizes(array)).tolist()
    return [flat[start:end] for start, end in pairwise([0, *ends])]


def _date(days: int) -> date | Instant:
    try:
        return EPOCH.date() + timedelta(days)
    except OverflowError:
        return Instant(days * 86_400 * 10**9, local=True)


def written_out(kind: pa.DataType, dictionaries: bool = True, views: bool = True) -> pa.DataType:
    """The type with its dictionaries, or its views of texts, replaced by plain values at any depth."""
    inner = partial(written_out, dictionaries=dictionaries, views=views)
    if pa.types.is_dictionary(kind):
        return inner(kind.value_type) if dictionaries else pa.dictionary(kind.index_type, inner(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct([member.with_type(inner(member.type)) for member in kind])
    if pa.types.is_large_list(kind):
        return pa.large_list(inner(kind.value_type))
    if pa.types.is_map(kind):
        return pa.map_(inner(kind.key_type), inner(kind.item_type))
    if pa.types.is_list(kind) or pa.types.is_fixed_size_list(kind):
        return pa.list_(inner(kind.value_type), getattr(kind, "list_size", -1))
    return {"string_view": pa.large_string(), "binary_view": pa.large_binary()}.get(str(kind), kind) if views else kind
