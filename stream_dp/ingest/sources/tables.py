"""Tables in memory: Arrow, pandas, polars, or mappings. Neither frame library is imported."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

import msgpack
import numpy as np
import pyarrow as pa

from stream_dp.errors import InputError
from stream_dp.ingest import arrays
from stream_dp.ingest.fields.cells import Cells
from stream_dp.ingest.fields.names import folded, locate
from stream_dp.ingest.fields.paths import outer_names, pluck
from stream_dp.ingest.formats import record_batches, records
from stream_dp.ingest.formats.msgpack import packable, unpacked
from stream_dp.ingest.pieces import Piece, held
from stream_dp.ingest.raw_rows import RawRows
from stream_dp.ingest.wanted import Wanted

SOURCE = "table"

_ROWS = 1 << 16


@dataclass(frozen=True)
class _Objects:
    """Cells that are Python objects. Not all of those can be pickled, so they go to another process as msgpack."""

    rows: RawRows
    found_for: Wanted

    def __call__(self, wanted: Wanted) -> RawRows:
        return held(self.rows, self.found_for, wanted)

    def __reduce__(self) -> tuple[Any, ...]:
        columns = self.rows.columns.items()
        plain = {name: _through_msgpack(cells) if isinstance(cells, list) else cells for name, cells in columns}
        return _Objects, (replace(self.rows, columns=plain), self.found_for)


def _through_msgpack(cells: list[Any]) -> list[Any]:
    with suppress(ValueError, TypeError, OverflowError):
        if copy := unpacked(msgpack.packb(cells, default=packable, unicode_errors="surrogatepass")):
            return list(copy)
    return [object()] if len(cells) == 1 else [_through_msgpack([cell])[0] for cell in cells]


def pieces(table: Any, wanted: Wanted) -> Iterator[Piece]:
    if _is_pandas(table) and wanted.records in table.columns:
        table = _frame_records(_series(table))
    if _is_pandas(table):
        columns = _wanted_series(_series(table), wanted)
        if any(series.dtype == object for _, series in columns):
            yield from _object_pieces(columns, wanted)
            return
        table = _as_arrow(columns)
    if hasattr(table, "__arrow_c_stream__"):
        reader = _reader(table)
        places = record_batches.find_places(reader.schema, wanted, (), SOURCE)
        yield from record_batches.batch_pieces(reader, places, wanted, SOURCE, lambda part: part.nbytes)
        return
    events, line = _records(table), 1
    while part := list(islice(events, _ROWS)):
        find_cells = partial(records.find_cells, part, first_line=line)
        yield Piece(SOURCE, 0, find_cells if wanted.for_sending else _Objects(find_cells(wanted), wanted))
        line += len(part)


def _reader(table: Any) -> pa.RecordBatchReader:
    return table if isinstance(table, pa.RecordBatchReader) else pa.RecordBatchReader.from_stream(table)


def _records(table: Any) -> Iterator[object]:
    if isinstance(table, str | bytes | Mapping) or not isinstance(table, Iterable):
        raise InputError(
            f"a {type(table).__name__} is not a table: pass an Arrow table, a pandas or polars DataFrame, "
            "or an iterable of dicts"
        )
    return iter(table)


def _is_pandas(table: Any) -> bool:
    return all(hasattr(type(table), name) for name in ("iloc", "columns", "index"))


def _series(frame: Any) -> list[tuple[str, Any]]:
    """The columns of a pandas frame, and the named levels of its index."""
    columns = [(str(name), series) for name, series in frame.items()]
    for level, name in enumerate(frame.index.names):
        if name is not None and name not in frame.columns:
            columns.append((str(name), frame.index.get_level_values(level).to_series()))
    return [(name, series if _suits_arrow(series.dtype) else series.astype(object)) for name, series in columns]


def _suits_arrow(dtype: Any) -> bool:
    """Arrow refuses some types, makes a bare number of a period, and gives all categories one type."""
    if hasattr(dtype, "categories"):
        return _suits_arrow(dtype.categories.dtype)
    return not str(dtype).startswith(("object", "period", "interval", "Sparse", "complex"))


def _wanted_series(columns: list[tuple[str, Any]], wanted: Wanted) -> list[tuple[str, Any]]:
    names = [name for name, _ in columns]
    chosen = set()
    for field in wanted.fields:
        outer = [names.index(name) for name in outer_names(field) if name in names]
        nested = outer and folded(field) not in map(folded, names)
        chosen.update(outer if nested else [locate(field, names, SOURCE)])
    return [columns[place] for place in sorted(chosen)]


def _typed_cells(series: Any) -> pa.Array:
    cells = pa.array(series, from_pandas=True)
    return arrays.joined(cells) if isinstance(cells, pa.ChunkedArray) else cells


def _as_arrow(columns: list[tuple[str, Any]]) -> pa.Table:
    return pa.table([pa.array(series, from_pandas=True) for _, series in columns], [name for name, _ in columns])


def _object_pieces(columns: list[tuple[str, Any]], wanted: Wanted) -> Iterator[Piece]:
    """Objects are read one by one: Arrow would infer a type from the other rows."""
    names, rows = [name for name, _ in columns], len(columns[0][1])
    for start in range(0, rows, _ROWS):
        part = [series.iloc[start : start + _ROWS] for _, series in columns]
        cells = {field: _field_cells(field, names, part) for field in wanted.fields}
        found = RawRows(cells, np.arange(len(part[0])) + start + 1, names=names)
        yield Piece(SOURCE, 0, _Objects(found, wanted))


def _field_cells(field: str, names: list[str], columns: list[Any]) -> Cells:
    if folded(field) in map(folded, names):
        series = columns[locate(field, names, SOURCE)]
        return series.tolist() if series.dtype == object else _typed_cells(series)
    absent = [None] * len(columns[0])
    return pluck(lambda name: columns[names.index(name)].tolist() if name in names else absent, field)


def _frame_records(columns: list[tuple[str, Any]]) -> Iterator[dict[str, Any]]:
    names = [name for name, _ in columns]
    for row in zip(*(series.array for _, series in columns), strict=True):
        yield dict(zip(names, row, strict=True))
