"""Follows a dotted name into a cell: an object, JSON held as text, or an array of `key` and `value`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import repeat
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_dp.ingest import arrays
from stream_dp.ingest.arrays import Integers
from stream_dp.ingest.fields.column import Cells, decoded, usual_layout
from stream_dp.ingest.fields.values import plain, python_cells

_HOLDERS = (Mapping, str, bytes, list, tuple, np.ndarray)
# Google Analytics and OpenTelemetry give a value one member for each type, such as `int_value` or `stringValue`.
_TYPED = ("_value", "Value")


def outer_names(name: str) -> list[str]:
    """The keys of a record under which the field `name` may be nested."""
    return [name[:at] for at, letter in enumerate(name) if letter == "."]


def pluck(column: Callable[[str], list[Any]], name: str) -> list[Any]:
    """The cells of a field, given those of any top-level key. In each row, a literal key goes first."""
    cells = column(name)
    for outer in outer_names(name):
        parents = column(outer)
        if any(issubclass(kind, _HOLDERS) for kind in set(map(type, parents))):
            inner = _inside(parents, name[len(outer) + 1 :])
            cells = [nested if cell is None else cell for cell, nested in zip(cells, inner, strict=True)]
    return cells


def _inside(parents: list[Any], name: str) -> list[Any]:
    if set(map(type, parents)) != {dict}:
        parents = list(map(as_object, parents))
    return pluck(partial(members, parents), name)


def members(records: Sequence[Any], key: str) -> list[Any]:
    try:
        return list(map(dict.get, records, repeat(key)))
    except TypeError:
        return [None if record is None else record.get(key) for record in records]


def python_texts(cells: pa.Array) -> list[Any]:
    """Text or bytes as text. One cell that is not UTF-8 makes its column binary, which must not change the others."""
    return [plain(cell) if isinstance(cell, bytes) else cell for cell in python_cells(cells)]


def from_json(cell: Any) -> Any:
    """What a text holds if it is a JSON object or array, and else the cell itself."""
    if isinstance(cell, str | bytes) and cell.lstrip()[:1] in ("{", "[", b"{", b"["):
        try:
            return msgspec.json.decode(cell if isinstance(cell, bytes) else str.__str__(cell))
        except (msgspec.DecodeError, ValueError, RecursionError):
            pass
    return cell


def as_object(cell: Any) -> Mapping[Any, Any] | None:
    if cell is None or type(cell) is dict:
        return cell
    cell = from_json(cell)
    if isinstance(cell, list | tuple) or (isinstance(cell, np.ndarray) and cell.ndim == 1):
        pairs = (pair for pair in cell if isinstance(pair, Mapping) and isinstance(pair.get("key"), str))
        return {pair["key"]: _untyped(pair.get("value")) for pair in pairs}
    return cell if isinstance(cell, Mapping) else None


def _untyped(value: Any) -> Any:
    typed = [cell for name, cell in value.items() if str(name).endswith(_TYPED)] if isinstance(value, Mapping) else []
    return next((cell for cell in typed if cell is not None), None) if typed else value


def is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_nested(kind) and hasattr(kind, "value_type") and not pa.types.is_map(kind))


def may_hold_fields(kind: pa.DataType) -> bool:
    """Whether a column is text, which may be JSON, or an array of keys and values."""
    kind = getattr(kind, "storage_type", kind)
    if pa.types.is_dictionary(kind):
        return may_hold_fields(kind.value_type)
    return kind in (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary()) or _is_pairs(kind)


def _is_pairs(kind: pa.DataType) -> bool:
    if not is_list(kind) or not pa.types.is_struct(kind.value_type):
        return False
    return bool(min(map(kind.value_type.get_field_index, ("key", "value"))) >= 0) and not pa.types.is_nested(
        kind.value_type["key"].type
    )


def list_sizes(lists: pa.Array) -> Integers:
    return np.where(arrays.valid(lists), arrays.to_numpy(pc.list_value_length(lists).cast(pa.int64()), np.int64), 0)


def descend(cells: Cells, name: str) -> Cells:
    """The field `name` within each cell."""
    if isinstance(cells, list):
        return _inside(cells, name)
    cells = decoded(usual_layout(cells))
    if pa.types.is_struct(cells.type):
        for outer in (name, *outer_names(name)):
            if cells.type.get_field_index(outer) >= 0:
                inner = pc.struct_field(cells, [outer])
                return inner if outer == name else descend(inner, name[len(outer) + 1 :])
    elif pa.types.is_map(cells.type):
        offsets = arrays.to_numpy(cells.offsets, np.int32)
        return cells.items.take(_last_with_key(cells, cells.keys, offsets, name))
    elif _is_pairs(cells.type):
        pairs, offsets = cells.flatten(), np.append(0, np.cumsum(list_sizes(cells)))
        places = _last_with_key(cells, pc.struct_field(pairs, ["key"]), offsets, name)
        return _untyped_cells(pc.struct_field(pairs, ["value"]).take(places))
    elif cells.type in (pa.string(), pa.binary()):
        return _inside(python_texts(cells), name)
    return pa.nulls(len(cells))


def _last_with_key(rows: pa.Array, keys: pa.Array, offsets: Integers, key: str) -> pa.Array:
    """The place of each row's last entry under `key`. Arrow's own kernel does not take keys in a dictionary."""
    start, keys = int(offsets[0]), keys[int(offsets[0]) : int(offsets[-1])]
    keys = decoded(usual_layout(keys))
    # As bytes, since a key that is not UTF-8 has no text.
    if keys.type != pa.binary() and not pa.types.is_fixed_size_binary(keys.type):
        keys = keys.cast(pa.string())
    sought = arrays.from_strings([key]).cast(pa.binary())
    found = start + np.flatnonzero(arrays.true(pc.is_in(keys.cast(pa.binary()), sought)))
    last = np.append(-1, found)[np.searchsorted(found, offsets[1:])]
    return arrays.from_numpy(last, (last >= offsets[:-1]) & arrays.valid(rows))


def _untyped_cells(values: pa.Array) -> Cells:
    names = [member.name for member in values.type] if pa.types.is_struct(values.type) else []
    typed = [pc.struct_field(values, [at]) for at, name in enumerate(names) if name.endswith(_TYPED)]
    filled = [member for member in typed if member.null_count < len(member)]
    # A list or an object reads differently by the two ways, so there the schema must choose, and not the other rows.
    if len(typed) > 1 and any(pa.types.is_nested(member.type) for member in typed):
        filled = typed
    if len(filled) < 2:
        return [*filled, *typed, values][0]
    rows = zip(*map(_python_values, filled), strict=True)
    return [next((cell for cell in row if cell is not None), None) for row in rows]


def _python_values(cells: pa.Array) -> list[Any]:
    cells = decoded(usual_layout(cells))
    if not is_list(cells.type):
        return python_cells(cells)
    flat, ends = python_cells(decoded(usual_layout(cells.flatten()))), np.cumsum(list_sizes(cells)).tolist()
    edges = zip([0, *ends], ends, arrays.valid(cells).tolist(), strict=False)
    return [flat[start:end] if present else None for start, end, present in edges]
