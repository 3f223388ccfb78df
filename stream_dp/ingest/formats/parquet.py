"""Parquet. A piece of a file on disk names its row groups, and the worker reads them."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from stream_dp.ingest.batches import (
    BATCH_BYTES,
    PIECE_ROWS,
    Place,
    RowShares,
    batch_bodies,
    batch_pieces,
    find_places,
    read_cells,
    schema_names,
)
from stream_dp.ingest.columns import Columns, Fields, Piece
from stream_dp.ingest.pieces import Body, Deferred
from stream_dp.ingest.streams import Input

START = b"PAR1"

# A row group with more values than this in the wanted columns is read in parts, and not by a worker.
_MAX_VALUES = 1 << 24


def pieces(source: Input, fields: Fields) -> Iterator[Piece]:
    with source.seekable() as file:
        parquet = _open(file)
        metadata = parquet.metadata
        places = find_places(parquet.schema_arrow, fields, source.name)
        leaves = _leaves(metadata, places)
        shares = RowShares(file.seek(0, os.SEEK_END), metadata.num_rows)
        line = 1
        for groups, rows, values in _group_runs(metadata, leaves):
            encoded = _worth_a_dictionary(metadata.row_group(groups[0]), leaves)
            if source.path is not None and values <= _MAX_VALUES:
                parse = partial(_read_groups, source.path, groups, encoded, places, line, fields)
                yield Deferred(source.name, shares.take(rows), parse)
            else:
                step = max(1, min(PIECE_ROWS, rows * (BATCH_BYTES // 8) // max(1, values)))
                reader = _open(file, metadata=metadata, read_dictionary=encoded)
                batches = _checked(reader.iter_batches(step, groups, _paths(places), use_threads=False))
                yield from batch_pieces(batches, places, fields, source.name, shares, line)
            line += rows


def bodies(source: Input, max_bytes: int) -> Iterator[Body]:
    with source.seekable() as file:
        parquet = _open(file)
        metadata = parquet.metadata
        shares = RowShares(file.seek(0, os.SEEK_END), metadata.num_rows)

        def batches() -> Iterator[pa.RecordBatch]:
            for groups, rows, values in _group_runs(metadata, range(metadata.num_columns)):
                step = max(1, rows * (BATCH_BYTES // 8) // max(1, values))
                yield from _checked(parquet.iter_batches(min(step, PIECE_ROWS), groups, use_threads=False))

        yield from batch_bodies(batches(), max_bytes, shares)


def names(source: Input) -> list[str]:
    with source.seekable() as file:
        return schema_names(_open(file).schema_arrow)


def _open(file: Any, **options: Any) -> pq.ParquetFile:
    # As nanoseconds, Spark's 96-bit times would wrap around after the year 2262.
    return pq.ParquetFile(
        file,
        coerce_int96_timestamp_unit="us",
        page_checksum_verification=True,
        pre_buffer=False,
        buffer_size=1 << 20,
        **options,
    )


def _paths(places: Mapping[str, Place]) -> list[str]:
    return list(dict.fromkeys(".".join(place.path) for place in places.values()))


def _leaves(metadata: pq.FileMetaData, places: Mapping[str, Place]) -> list[int]:
    """The physical columns that hold the fields."""
    prefixes = tuple(f"{path}." for path in _paths(places))
    schema = metadata.schema
    return [leaf for leaf in range(len(schema)) if f"{schema.column(leaf).path}.".startswith(prefixes)]


def _group_runs(metadata: pq.FileMetaData, leaves: Sequence[int]) -> Iterator[tuple[list[int], int, int]]:
    """Runs of row groups that make a piece, with their numbers of rows and of values."""
    groups: list[int] = []
    rows = values = 0
    for number in range(metadata.num_row_groups):
        group = metadata.row_group(number)
        size = sum(group.column(leaf).num_values for leaf in leaves)
        if groups and (rows + group.num_rows > PIECE_ROWS or values + size > BATCH_BYTES // 8):
            yield groups, rows, values
            groups, rows, values = [], 0, 0
        if group.num_rows:
            groups.append(number)
            rows, values = rows + group.num_rows, values + size
    if groups:
        yield groups, rows, values


def _worth_a_dictionary(group: pq.RowGroupMetaData, leaves: Sequence[int]) -> list[str]:
    """Text columns that are stored as a dictionary throughout. Arrow would hash any others to make one.

    A value outside the dictionary takes four bytes for its length alone.
    """
    return [
        chunk.path_in_schema
        for chunk in map(group.column, leaves)
        if chunk.physical_type == "BYTE_ARRAY"
        and chunk.has_dictionary_page
        and (chunk.total_uncompressed_size < 5 * chunk.num_values or group.num_rows < 1 << 16)
    ]


def _checked(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        batch.validate(full=True)
        yield batch


def _read_groups(
    path: Path,
    groups: list[int],
    encoded: list[str],
    places: Mapping[str, Place],
    first_line: int,
    fields: Fields,
) -> Columns:
    with pa.OSFile(os.fsencode(path)) as file:
        table = _open(file, read_dictionary=encoded).read_row_groups(
            groups, _paths(places), use_threads=False
        )
    table.validate(full=True)
    return read_cells({name: place.cells(table) for name, place in places.items()}, first_line, fields)
