"""Parquet. A piece of a file on disk names its row groups, and the worker reads them."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from stream_dp.ingest.columns import Columns, Fields, Piece
from stream_dp.ingest.formats.arrow_size import within
from stream_dp.ingest.formats.parquet_layout import MAGIC, Chunk, Group, check_page_ends, check_pages, read_groups
from stream_dp.ingest.formats.record_batches import (
    PIECE_ROWS,
    Place,
    RowShares,
    batch_bodies,
    batch_pieces,
    find_places,
    read_cells,
    schema_names,
)
from stream_dp.ingest.pieces import Body, Deferred
from stream_dp.ingest.streams import Input

STARTS = (MAGIC,)

_PIECE_VALUES = 1 << 21
# A row group with more values than this in the wanted columns is read in parts, and not by a worker.
_MAX_VALUES = 1 << 24
# A larger run is read through a buffer. Arrow grows that to whatever a page declares, so its pages are checked first.
_BUFFERED_BYTES = 32 << 20


@dataclass(frozen=True)
class _Run:
    """Row groups that are read together, the physical columns to read, and which as dictionaries."""

    groups: list[int]
    leaves: list[int]
    encoded: list[int]
    rows: int
    values: int
    stored: int

    @property
    def is_buffered(self) -> bool:
        return self.stored > _BUFFERED_BYTES

    @property
    def batch_rows(self) -> int:
        return max(1, min(PIECE_ROWS, self.rows * _PIECE_VALUES // max(1, self.values)))

    def batches(self, file: Any, metadata: pq.FileMetaData | None, rows: int) -> Iterator[pa.RecordBatch]:
        buffer = 1 << 20 if self.is_buffered else 0
        reader = _open(file, metadata=metadata, read_dictionary=self.encoded, buffer_size=buffer).reader
        columns = (reader.metadata.schema.column(leaf) for leaf in self.leaves)
        instants = {column.path for column in columns if column.physical_type == "INT96"}
        count = 0
        # One group at a time: Arrow cannot join the dictionaries of a nested column.
        for group in self.groups:
            for batch in reader.iter_batches(rows, [group], self.leaves, use_threads=False):
                count += len(batch)
                yield batch.cast(pa.schema(_in_utc(batch.schema, instants))) if instants else batch
        if count != self.rows:
            raise pa.ArrowInvalid("its pages and its footer differ in the number of rows")


def _in_utc(members: Iterable[pa.Field], instants: set[str], above: str = "") -> list[pa.Field]:
    """Spark's 96-bit times are in UTC, but the file cannot say so, and Arrow takes them for local times."""
    found = []
    for member in members:
        if pa.types.is_struct(member.type):
            member = member.with_type(pa.struct(_in_utc(member.type, instants, f"{above}{member.name}.")))
        elif above + member.name in instants and pa.types.is_timestamp(member.type):
            member = member.with_type(pa.timestamp(member.type.unit, "UTC"))
        found.append(member)
    return found


def pieces(source: Input, fields: Fields) -> Iterator[Piece]:
    with source.seekable() as file:
        parquet, groups, shares = _survey(file, source)
        places = find_places(parquet.schema_arrow, fields, source.name)
        leaves = _leaves(parquet.schema, places)
        if source.allowance:
            file.seek(0)
            safe_rows = check_pages(file.read(), groups, parquet.schema, leaves, source.allowance)
            # A body's dictionaries all stay as they are, until their expanded size is known.
            runs = _runs(groups, leaves, always_encoded=True)
        else:
            safe_rows, runs = PIECE_ROWS, _file_runs(file, groups, leaves)
        line = 1
        for run in runs:
            if source.path is not None and run.values <= _MAX_VALUES:
                parse = partial(_read_run, source.path, run, places, line, fields)
                yield Deferred(source.name, shares.take(run.rows), parse)
            else:
                batches = run.batches(file, parquet.metadata, min(safe_rows, run.batch_rows))
                yield from batch_pieces(within(batches, source.allowance), places, fields, source.name, shares, line)
            line += run.rows


def bodies(source: Input, max_bytes: int) -> Iterator[Body]:
    with source.seekable() as file:
        parquet, groups, shares = _survey(file, source)
        runs = _file_runs(file, groups, list(range(len(parquet.schema))))
        batches = (batch for run in runs for batch in run.batches(file, parquet.metadata, run.batch_rows))
        yield from batch_bodies(within(batches, None), max_bytes, shares)


def names(source: Input) -> list[str]:
    with source.seekable() as file:
        return schema_names(_survey(file, source)[0].schema_arrow)


def _open(file: Any, **options: Any) -> pq.ParquetFile:
    # As nanoseconds, Spark's 96-bit times would wrap around after the year 2262.
    return pq.ParquetFile(
        file,
        coerce_int96_timestamp_unit="us",
        page_checksum_verification=True,
        pre_buffer=False,
        **options,
    )


def _survey(file: IO[bytes], source: Input) -> tuple[pq.ParquetFile, list[Group], RowShares]:
    groups = read_groups(file, source.allowance)
    parquet = _open(file)
    if any(len(group.chunks) != len(parquet.schema) for group in groups):
        raise pa.ArrowInvalid("a row group does not fit the schema")
    size = file.seek(0, os.SEEK_END) if file is source.file else source.progress.advance()
    return parquet, groups, RowShares(size, sum(group.rows for group in groups))


def _leaves(schema: pq.ParquetSchema, places: Mapping[str, Place]) -> list[int]:
    """The physical columns that hold the fields."""
    prefixes = tuple(".".join([*place.path, ""]) for place in places.values())
    return [leaf for leaf in range(len(schema)) if f"{schema.column(leaf).path}.".startswith(prefixes)]


def _file_runs(file: IO[bytes], groups: list[Group], leaves: list[int]) -> Iterator[_Run]:
    for run in _runs(groups, leaves, always_encoded=False):
        if run.is_buffered:
            check_page_ends(file, (groups[group].chunks[leaf] for group in run.groups for leaf in leaves))
        yield run


def _runs(groups: list[Group], leaves: list[int], *, always_encoded: bool) -> Iterator[_Run]:
    def is_encoded(chunk: Chunk) -> bool:
        # Where a writer gave up its dictionary, Arrow would hash each value to go on with it, which is slow.
        # Such values take four bytes for their length alone.
        return chunk.can_be_dictionary and (always_encoded or chunk.size < 5 * chunk.values)

    run = None
    for number, group in enumerate(groups):
        if not group.rows:
            continue
        encoded = [leaf for leaf in leaves if is_encoded(group.chunks[leaf])]
        rows, values = group.rows, sum(group.chunks[leaf].values for leaf in leaves)
        stored = sum(group.chunks[leaf].stored for leaf in leaves)
        if run and run.encoded == encoded and run.rows + rows <= PIECE_ROWS and run.values + values <= _PIECE_VALUES:
            numbers = [*run.groups, number]
            run = _Run(numbers, leaves, encoded, run.rows + rows, run.values + values, run.stored + stored)
        else:
            yield from [run] if run else []
            run = _Run([number], leaves, encoded, rows, values, stored)
    yield from [run] if run else []


def _read_run(path: Path, run: _Run, places: Mapping[str, Place], first_line: int, fields: Fields) -> Columns:
    with pa.OSFile(os.fsencode(path)) as file:
        table = pa.Table.from_batches(list(within(run.batches(file, None, _MAX_VALUES), None)))
    return read_cells({name: place.cells(table) for name, place in places.items()}, first_line, fields)
