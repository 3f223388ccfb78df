"""Arrow record batches, from a file, a body or a table."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_dp.ingest import arrays
from stream_dp.ingest.fields import sizes
from stream_dp.ingest.fields.cells import Cells, decoded, is_list, list_sizes, usual_layout
from stream_dp.ingest.fields.names import LONGEST_NAME, columns_needed, locate
from stream_dp.ingest.fields.paths import descend, may_hold_fields
from stream_dp.ingest.fields.tally import Rejections
from stream_dp.ingest.formats.envelopes import UNOPENED_CAUSE
from stream_dp.ingest.pieces import Piece, held
from stream_dp.ingest.raw_rows import RawRows
from stream_dp.ingest.wanted import Wanted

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
        return cells if self.key is None else descend(cells, self.key)


def _columns(
    members: Iterable[pa.Field], longest: int, above: tuple[str, ...] = ()
) -> Iterator[tuple[Place, pa.DataType]]:
    """A struct whose dotted name is past `longest` is not opened, since each member's name would repeat it."""
    for member in members:
        if pa.types.is_struct(member.type) and len(member.name) < longest:
            yield from _columns(member.type, longest - len(member.name) - 1, (*above, member.name))
        else:
            yield Place((*above, member.name)), member.type


def schema_names(schema: pa.Schema, longest: int = LONGEST_NAME) -> list[str]:
    return [".".join(place.path) for place, _ in _columns(schema, longest)]


def find_places(schema: pa.Schema, wanted: Wanted, optional: Collection[str], source: str) -> dict[str, Place]:
    """`optional` has the folded names of the fields that the schema may lack."""
    if schema.names == list(wanted.fields) and not wanted.records:
        return {name: Place((name,)) for name in wanted.fields}
    longest = LONGEST_NAME + max(map(len, (*wanted.fields, wanted.records or "")))
    columns, names = list(_columns(schema, longest)), schema_names(schema, longest)
    for name, (place, kind) in zip(names, columns, strict=True):
        if name == wanted.records and is_list(kind):
            return {name: Place(place.path, envelope=True)}
    maps = {f"{name}.": place for name, (place, kind) in zip(names, columns, strict=True) if pa.types.is_map(kind)}
    holders = [name for name, (_, kind) in zip(names, columns, strict=True) if may_hold_fields(kind)]
    in_maps = {
        field: Place(place.path, field.removeprefix(prefix))
        for field in wanted.fields
        for prefix, place in reversed(maps.items())
        if field.startswith(prefix) and field not in names
    }
    places = {}
    for field in columns_needed(wanted.fields, [*names, *in_maps], holders, optional):
        places[field] = in_maps.get(field) or columns[locate(field, names, source)][0]
        # Columns are fetched by name, so the outer one must not share its own.
        locate(places[field].path[0], schema.names, source)
    return places


def table_rows(table: pa.Table, places: Mapping[str, Place], first_line: int) -> RawRows:
    columns, broken, count = {name: place.cells(table) for name, place in places.items()}, Rejections(), len(table)
    for name in (name for name, place in places.items() if place.envelope):
        before = np.cumsum(list_sizes(columns[name]))
        for row in np.flatnonzero(~arrays.valid(columns[name])).tolist():
            broken.add(first_line + int(before[row]), UNOPENED_CAUSE)
        columns[name] = columns[name].flatten()
        count = len(columns[name])
    known = [name for name, place in places.items() if place.key is None]
    return RawRows(columns, np.arange(first_line, first_line + count), broken, names=known)


def _regroup(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Tables of up to about BATCH_BYTES once written out, whatever the size of the batches."""
    waiting: list[pa.RecordBatch] = []
    size, rows = 0.0, 0
    for batch in batches:
        for part, own in _parts(batch):
            is_full = size + own > BATCH_BYTES or rows + len(part) > PIECE_ROWS
            # A Parquet column may be read as a dictionary in one row group and not in the next.
            if waiting and (is_full or part.schema != waiting[0].schema):
                yield pa.Table.from_batches(waiting)
                waiting, size, rows = [], 0, 0
            waiting.append(part)
            size, rows = size + own, rows + len(part)
    if waiting:
        yield pa.Table.from_batches(waiting)


def _parts(batch: pa.RecordBatch) -> Iterator[tuple[pa.RecordBatch, float]]:
    for part in (batch.slice(at, PIECE_ROWS) for at in range(0, len(batch), PIECE_ROWS)):
        if (bound := sum(map(sizes.upper_bound, part.columns))) <= BATCH_BYTES:
            yield part, bound
            continue
        by_row = sum(map(sizes.by_row, part.columns), np.zeros(len(part)))
        for run in sizes.runs(by_row, BATCH_BYTES):
            yield part.slice(int(run[0]), len(run)), float(by_row[run].sum())


def batch_pieces(
    batches: Iterable[pa.RecordBatch],
    places: Mapping[str, Place],
    wanted: Wanted,
    source: str,
    size_of: Callable[[pa.Table], int],
    first_line: int = 1,
) -> Iterator[Piece]:
    """Pieces that carry the wanted columns."""
    columns = list(dict.fromkeys(place.path[0] for place in places.values()))
    for table in _regroup(batch.select(columns) for batch in batches):
        rows = table_rows(table, places, first_line)
        # A copy, because a slice is pickled with all of the array that it is a slice of.
        copies = {name: _copy(cells) for name, cells in rows.columns.items()}
        yield Piece(source, size_of(table), partial(held, replace(rows, columns=copies), wanted))
        first_line += len(rows)


def _copy(cells: Cells) -> Cells:
    if isinstance(cells, list):
        return cells
    cells = usual_layout(cells)
    is_sparse = pa.types.is_dictionary(cells.type) and len(cells.dictionary) > len(cells)
    return pa.concat_arrays([decoded(cells) if is_sparse else cells])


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
