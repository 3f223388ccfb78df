"""Arrow record batches, from a file, a body or a table."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_dp.ingest import arrays
from stream_dp.ingest.columns import Columns, Fields, Piece
from stream_dp.ingest.fields.column import decoded, usual_layout
from stream_dp.ingest.fields.completion import columns_needed
from stream_dp.ingest.fields.names import locate, wanted
from stream_dp.ingest.fields.paths import descend, is_list, may_hold_fields
from stream_dp.ingest.fields.rows import read_rows
from stream_dp.ingest.pieces import Body, Deferred

CONTENT_TYPE = "application/vnd.apache.arrow.stream"
PIECE_ROWS = 1 << 19
BATCH_BYTES = 16 << 20


@dataclass(frozen=True)
class Place:
    """Where a field is: a column, the members of structs within it, and last perhaps the key of a map.

    An `envelope` is a list, whose elements are the rows.
    """

    path: tuple[str, ...]
    key: str | None = None
    envelope: bool = False

    def cells(self, table: pa.Table) -> pa.Array:
        cells = arrays.joined(table[self.path[0]])
        for member in self.path[1:]:
            cells = pc.struct_field(cells, [member])
        if self.envelope:
            return cells.flatten()
        return cells if self.key is None else descend(cells, self.key)


def _columns(members: Iterable[pa.Field], above: tuple[str, ...] = ()) -> Iterator[tuple[Place, pa.DataType]]:
    for member in members:
        if pa.types.is_struct(member.type):
            yield from _columns(member.type, (*above, member.name))
        else:
            yield Place((*above, member.name)), member.type


def schema_names(schema: pa.Schema) -> list[str]:
    return [".".join(place.path) for place, _ in _columns(schema)]


def find_places(schema: pa.Schema, fields: Fields, source: str) -> dict[str, Place]:
    columns, names = list(_columns(schema)), schema_names(schema)
    for name, (place, kind) in zip(names, columns, strict=True):
        if name == fields.records and is_list(kind):
            return {name: Place(place.path, envelope=True)}
    maps = tuple(f"{name}." for name, (_, kind) in zip(names, columns, strict=True) if pa.types.is_map(kind))
    holders = [name for name, (_, kind) in zip(names, columns, strict=True) if may_hold_fields(kind)]
    places = {}
    for field in columns_needed(fields, [*names, *(name for name in wanted(fields) if name.startswith(maps))], holders):
        in_maps = [
            Place(place.path, field[len(name) + 1 :])
            for name, (place, kind) in zip(names, columns, strict=True)
            if pa.types.is_map(kind) and field.startswith(f"{name}.")
        ]
        in_map = in_maps and field not in names
        places[field] = in_maps[0] if in_map else columns[locate(field, names, source)][0]
        # Columns are fetched by name, so the outer one must not share its own.
        locate(places[field].path[0], schema.names, source)
    return places


def read_cells(cells: Mapping[str, pa.Array], first_line: int, fields: Fields) -> Columns:
    return read_rows(cells, np.arange(first_line, first_line + len(next(iter(cells.values())))), fields)


def _regroup(batches: Iterable[pa.RecordBatch], max_bytes: int) -> Iterator[pa.Table]:
    """Tables of up to about `max_bytes`, whatever the size of the batches."""
    held: list[pa.RecordBatch] = []
    size = rows = 0
    for batch in batches:
        row_size = batch.get_total_buffer_size() if len(batch) < 2 else batch.nbytes / len(batch)
        step = max(1, min(PIECE_ROWS, int(max_bytes / max(1, row_size))))
        for at in range(0, len(batch), step):
            part = batch.slice(at, step)
            is_full = size + len(part) * row_size > max_bytes or rows + len(part) > PIECE_ROWS
            # A Parquet column may be read as a dictionary in one row group and not in the next.
            if held and (is_full or part.schema != held[0].schema):
                yield pa.Table.from_batches(held)
                held, size, rows = [], 0, 0
            held.append(part)
            size, rows = size + len(part) * row_size, rows + len(part)
    if held:
        yield pa.Table.from_batches(held)


def batch_pieces(
    batches: Iterable[pa.RecordBatch],
    places: Mapping[str, Place],
    fields: Fields,
    source: str,
    size_of: Callable[[pa.Table], int],
    first_line: int = 1,
) -> Iterator[Piece]:
    """Pieces that carry the wanted columns."""
    columns = list(dict.fromkeys(place.path[0] for place in places.values()))
    for table in _regroup((batch.select(columns) for batch in batches), BATCH_BYTES):
        # A copy, because a slice is pickled with all of the array that it is a slice of.
        cells = {name: pa.concat_arrays([_compact(place.cells(table))]) for name, place in places.items()}
        yield Deferred(source, size_of(table), partial(read_cells, cells, first_line, fields))
        first_line += len(table)


def _compact(cells: pa.Array) -> pa.Array:
    cells = usual_layout(cells)
    return decoded(cells) if pa.types.is_dictionary(cells.type) and len(cells.dictionary) > len(cells) else cells


def _self_contained(kind: pa.DataType) -> pa.DataType:
    """A type whose slices are written without the rest of the array."""
    if pa.types.is_dictionary(kind):
        return _self_contained(kind.value_type)
    if pa.types.is_struct(kind):
        return pa.struct([member.with_type(_self_contained(member.type)) for member in kind])
    if pa.types.is_large_list(kind):
        return pa.large_list(_self_contained(kind.value_type))
    if pa.types.is_map(kind):
        return pa.map_(_self_contained(kind.key_type), _self_contained(kind.item_type))
    if pa.types.is_list(kind) or pa.types.is_fixed_size_list(kind):
        return pa.list_(_self_contained(kind.value_type), getattr(kind, "list_size", -1))
    return {"string_view": pa.large_string(), "binary_view": pa.large_binary()}.get(str(kind), kind)


def _sendable(batch: pa.RecordBatch) -> pa.RecordBatch:
    columns = [decoded(usual_layout(cells)) if pa.types.is_dictionary(cells.type) else cells for cells in batch]
    kinds = [_self_contained(cells.type) for cells in columns]
    columns = [cells if cells.type == kind else cells.cast(kind) for cells, kind in zip(columns, kinds, strict=True)]
    return pa.RecordBatch.from_arrays(columns, batch.schema.names)


def batch_bodies(
    batches: Iterable[pa.RecordBatch], max_bytes: int, size_of: Callable[[pa.Table], int]
) -> Iterator[Body]:
    parts = (batch.slice(at, 1 << 16) for batch in batches for at in range(0, len(batch), 1 << 16))
    line = 0
    for table in _regroup(map(_sendable, parts), max_bytes * 7 // 8):
        for part, content in _encode(table, max_bytes):
            yield Body(content, CONTENT_TYPE, size_of(part), line)
            line += len(part)


def _encode(table: pa.Table, max_bytes: int) -> Iterator[tuple[pa.Table, bytes]]:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table.combine_chunks())
    if sink.tell() <= max_bytes or len(table) == 1:
        yield table, sink.getvalue().to_pybytes()
    else:
        yield from _encode(table.slice(0, len(table) // 2), max_bytes)
        yield from _encode(table.slice(len(table) // 2), max_bytes)


class RowShares:
    """Deals out the bytes of a file among its rows."""

    def __init__(self, size: int, rows: int) -> None:
        self._size, self._rows = size, max(1, rows)
        self._done = 0

    def take(self, rows: int) -> int:
        before, self._done = self._done, self._done + rows
        return self._size * self._done // self._rows - self._size * before // self._rows

    def __call__(self, table: pa.Table) -> int:
        return self.take(len(table))
