"""Follows a dotted name into a cell: an object, JSON held as text, or an array of `key` and `value`.

`items[1]` is the first element of any array, and `items[-1]` the last.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from itertools import repeat
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_dp.ingest import arrays
from stream_dp.ingest.arrays import Integers
from stream_dp.ingest.fields.cells import (
    Cells,
    as_dictionary,
    decoded,
    has_value,
    is_list,
    list_sizes,
    python_cells,
    repeated,
    usual_layout,
)
from stream_dp.ingest.fields.values import plain

_HOLDERS = (Mapping, str, bytes, list, tuple, np.ndarray)
# Google Analytics and OpenTelemetry give a value one member for each type, such as `int_value` or `stringValue`.
_TYPED = ("_value", "Value")

_INDEX = re.compile(r"\[(-?[0-9]{1,9})\](?=$|[.[])")


@lru_cache(maxsize=1024)
def outer_names(name: str) -> tuple[str, ...]:
    """The keys of a record under which the field `name` may be nested."""
    return tuple(name[:at] for at, letter in enumerate(name) if letter == "." or (at and _INDEX.match(name, at)))


def inner_name(name: str, outer: str) -> str:
    """What is left of a name inside one of its outer names."""
    return name[len(outer) :].removeprefix(".")


def pluck(column: Callable[[str], list[Any]], name: str) -> list[Any]:
    """The cells of a field, given those of any top-level key. In each row, a literal key goes first."""
    cells = column(name)
    for outer in outer_names(name):
        parents = column(outer)
        if any(issubclass(kind, _HOLDERS) for kind in set(map(type, parents))):
            inner = _inside(parents, inner_name(name, outer))
            cells = [nested if cell is None else cell for cell, nested in zip(cells, inner, strict=True)]
    return cells


def _inside(parents: list[Any], name: str) -> list[Any]:
    if index := _INDEX.match(name):
        elements = [_element(from_json(parent), int(index[1])) for parent in parents]
        return _inside(elements, rest) if (rest := inner_name(name, index[0])) else elements
    if set(map(type, parents)) != {dict}:
        parents = list(map(as_object, parents))
    return pluck(partial(members, parents), name)


def _element(cell: Any, place: int) -> Any:
    is_array = isinstance(cell, list | tuple) or getattr(cell, "ndim", 0) == 1
    return cell[place - (place > 0)] if is_array and 0 < abs(place) <= len(cell) else None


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


def may_hold_fields(kind: pa.DataType) -> bool:
    """Whether a column is an array, or text that may be JSON."""
    kind = getattr(kind, "storage_type", kind)
    if pa.types.is_dictionary(kind):
        return may_hold_fields(kind.value_type)
    return kind in (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary()) or is_list(kind)


def _is_pairs(kind: pa.DataType) -> bool:
    if not is_list(kind) or not pa.types.is_struct(kind.value_type):
        return False
    return bool(min(map(kind.value_type.get_field_index, ("key", "value"))) >= 0) and not pa.types.is_nested(
        kind.value_type["key"].type
    )


def descend(cells: Cells, name: str) -> Cells:
    """The field `name` within each cell."""
    if isinstance(cells, list):
        return _inside(cells, name)
    if coded := as_dictionary(cells):
        return repeated(descend(coded[0], name), coded[1])
    cells = decoded(usual_layout(cells))
    if pa.types.is_struct(cells.type):
        for outer in (name, *outer_names(name)):
            if cells.type.get_field_index(outer) >= 0:
                inner = pc.struct_field(cells, [outer])
                return inner if outer == name else descend(inner, inner_name(name, outer))
    elif pa.types.is_map(cells.type):
        offsets, maps = arrays.to_numpy(cells.offsets, np.int32), cells
        return _by_key(lambda key: maps.items.take(_last_with_key(maps, maps.keys, offsets, key)), name)
    elif is_list(cells.type) and (index := _INDEX.match(name)):
        place, sizes = int(index[1]), list_sizes(cells)
        places = np.cumsum(sizes) + (place if place < 0 else place - 1 - sizes)
        elements = cells.flatten().take(arrays.from_numpy(places, (abs(place) <= sizes) & (place != 0)))
        return descend(elements, rest) if (rest := inner_name(name, index[0])) else elements
    elif _is_pairs(cells.type):
        pairs, offsets = cells.flatten(), np.append(0, np.cumsum(list_sizes(cells)))
        last_with = partial(_last_with_key, cells, pc.struct_field(pairs, ["key"]), offsets)
        return _by_key(lambda key: _untyped_cells(pc.struct_field(pairs, ["value"]).take(last_with(key))), name)
    elif cells.type in (pa.string(), pa.binary()):
        return _inside(python_texts(cells), name)
    return pa.nulls(len(cells))


def _by_key(column: Callable[[str], Cells], name: str) -> Cells:
    """As `pluck`, for entries that are in Arrow. They stay there unless the name leads into some entry's value."""
    if not any(has_value(column(outer)) for outer in outer_names(name)):
        return column(name)
    return pluck(lambda key: found if isinstance(found := column(key), list) else python_cells(found), name)


def _last_with_key(rows: pa.Array, keys: pa.Array, offsets: Integers, key: str) -> pa.Array:
    """The place of each row's last entry under `key`. Arrow's own kernel does not take keys in a dictionary."""
    start, keys = int(offsets[0]), keys[int(offsets[0]) : int(offsets[-1])]
    found = start + np.flatnonzero(arrays.true(_is_key(usual_layout(keys), key)))
    last = np.append(-1, found)[np.searchsorted(found, offsets[1:])]
    return arrays.from_numpy(last, (last >= offsets[:-1]) & arrays.valid(rows))


def _is_key(keys: pa.Array, key: str) -> pa.Array:
    if pa.types.is_dictionary(keys.type):
        return _is_key(keys.dictionary, key).take(keys.indices)
    # As bytes, since a key that is not UTF-8 has no text.
    if keys.type != pa.binary() and not pa.types.is_fixed_size_binary(keys.type):
        keys = keys.cast(pa.string())
    return pc.is_in(keys.cast(pa.binary()), arrays.from_strings([key]).cast(pa.binary()))


def _untyped_cells(values: pa.Array) -> Cells:
    names = [member.name for member in values.type] if pa.types.is_struct(values.type) else []
    typed = [pc.struct_field(values, [at]) for at, name in enumerate(names) if name.endswith(_TYPED)]
    filled = [member for member in typed if member.null_count < len(member)]
    # Where a value is a list or an object, the schema chooses between Arrow and Python, and not the other rows.
    if len(typed) > 1 and any(pa.types.is_nested(member.type) for member in typed):
        filled = typed
    if len(filled) < 2:
        return [*filled, *typed, values][0]
    rows = zip(*map(python_cells, filled), strict=True)
    return [next((cell for cell in row if cell is not None), None) for row in rows]
