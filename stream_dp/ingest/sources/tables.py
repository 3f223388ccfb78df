"""Tables in memory: Arrow, pandas, polars, or mappings. Neither frame library is imported."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

import msgpack
import numpy as np
import pyarrow as pa

from stream_dp.errors import InputError
from stream_dp.ingest import arrays
from stream_dp.ingest.columns import Fields, Piece
from stream_dp.ingest.fields.column import Cells
from stream_dp.ingest.fields.names import folded, locate, wanted
from stream_dp.ingest.fields.paths import outer_names, pluck
from stream_dp.ingest.fields.rows import read_rows
from stream_dp.ingest.formats import record_batches
from stream_dp.ingest.formats.msgpack import CONTENT_TYPE, as_array, packable
from stream_dp.ingest.formats.records import read_records
from stream_dp.ingest.pieces import Body, Ready

SOURCE = "table"

_ROWS = 1 << 16


def pieces(table: Any, fields: Fields) -> Iterator[Piece]:
    if _is_pandas(table) and fields.records in table.columns:
        table = _frame_records(_series(table))
    if _is_pandas(table):
        columns = _wanted_series(_series(table), fields)
        if any(series.dtype == object for _, series in columns):
            yield from _object_pieces(columns, fields)
            return
        table = _as_arrow(columns)
    if hasattr(table, "__arrow_c_stream__"):
        reader = _reader(table)
        places = record_batches.find_places(reader.schema, fields, SOURCE)
        yield from record_batches.batch_pieces(reader, places, fields, SOURCE, lambda part: part.nbytes)
        return
    records, line = _records(table), 1
    while part := list(islice(records, _ROWS)):
        yield Ready(SOURCE, 0, read_records(part, fields, line))
        line += len(part)


def bodies(table: Any, max_bytes: int) -> Iterator[Body]:
    if _is_pandas(table):
        columns = _series(table)
        has_objects = any(series.dtype == object for _, series in columns)
        table = _frame_records(columns) if has_objects else _as_arrow(columns)
    if hasattr(table, "__arrow_c_stream__"):
        return record_batches.batch_bodies(_reader(table), max_bytes, lambda part: part.nbytes)
    return _record_bodies(_records(table), max_bytes)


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


def _wanted_series(columns: list[tuple[str, Any]], fields: Fields) -> list[tuple[str, Any]]:
    names = [name for name, _ in columns]
    chosen = set()
    for field in wanted(fields):
        outer = [names.index(name) for name in outer_names(field) if name in names]
        nested = outer and folded(field) not in map(folded, names)
        chosen.update(outer if nested else [locate(field, names, SOURCE)])
    return [columns[place] for place in sorted(chosen)]


def _typed_cells(series: Any) -> pa.Array:
    cells = pa.array(series, from_pandas=True)
    return arrays.joined(cells) if isinstance(cells, pa.ChunkedArray) else cells


def _as_arrow(columns: list[tuple[str, Any]]) -> pa.Table:
    return pa.table([pa.array(series, from_pandas=True) for _, series in columns], [name for name, _ in columns])


def _object_pieces(columns: list[tuple[str, Any]], fields: Fields) -> Iterator[Piece]:
    """Objects are read one by one: Arrow would infer a type from the other rows."""
    names, rows = [name for name, _ in columns], len(columns[0][1])
    for start in range(0, rows, _ROWS):
        part = [series.iloc[start : start + _ROWS] for _, series in columns]
        cells = {field: _field_cells(field, names, part) for field in wanted(fields)}
        yield Ready(SOURCE, 0, read_rows(cells, np.arange(len(part[0])) + start + 1, fields))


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


def _record_bodies(records: Iterator[object], max_bytes: int) -> Iterator[Body]:
    held: list[bytes] = []
    size = line = 0
    packer = msgpack.Packer(default=packable, unicode_errors="surrogatepass")
    for record in records:
        try:
            packed = packer.pack(record)
        except (ValueError, TypeError, OverflowError):
            packed = packer.pack(None)
        if held and size + len(packed) + 5 > max_bytes:
            yield Body(as_array(len(held), b"".join(held)), CONTENT_TYPE, size, line)
            held, size, line = [], 0, line + len(held)
        held.append(packed)
        size += len(packed)
    if held:
        yield Body(as_array(len(held), b"".join(held)), CONTENT_TYPE, size, line)
