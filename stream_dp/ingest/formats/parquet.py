"""Parquet. A piece of a file on disk or in S3 names its row groups, and the worker reads them."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from stream_dp.ingest.formats.arrow_size import within
from stream_dp.ingest.formats.parquet_layout import MAGIC, Chunk, RowGroup, check_pages, largest_values, read_groups
from stream_dp.ingest.formats.record_batches import (
    BATCH_BYTES,
    PIECE_ROWS,
    Place,
    RowShares,
    batch_pieces,
    find_places,
    schema_names,
    table_rows,
)
from stream_dp.ingest.pieces import Piece, held
from stream_dp.ingest.raw_rows import RawRows
from stream_dp.ingest.streams import File, Input, check_unchanged, version_of
from stream_dp.ingest.wanted import Wanted

STARTS = (MAGIC,)

_PIECE_VALUES = 1 << 21
_PIECE_GROUPS = 256
# A run with more values or bytes than this in the wanted columns is read in parts, and not by a worker.
_MAX_VALUES = 1 << 24
_MAX_BYTES = 256 << 20
# A larger run is read through a buffer. Arrow grows that to whatever a page declares, so its pages are checked first.
_BUFFERED_BYTES = 32 << 20
# A column stays a dictionary if it has a longer entry than this, which any number of rows may share.
_LONG_ENTRY = 256
# Nothing says how long values that share their prefixes are, so few are read at once.
_ROWS_WITH_PREFIXES = 2048


@dataclass(frozen=True)
class _Run:
    """Row groups that are read together. `chunks` has their wanted columns, each with the number of its leaf."""

    groups: list[int]
    chunks: list[tuple[int, Chunk]]
    rows: int
    always_encoded: bool

    @property
    def leaves(self) -> list[int]:
        return sorted({leaf for leaf, _ in self.chunks})

    @property
    def values(self) -> int:
        return sum(chunk.values for _, chunk in self.chunks)

    @property
    def is_buffered(self) -> bool:
        return sum(chunk.stored for _, chunk in self.chunks) > _BUFFERED_BYTES

    def rows_at_once(self, file: IO[bytes]) -> int:
        """All of them, unless they could take much memory."""
        rows = _ROWS_WITH_PREFIXES if any(chunk.shares_prefixes for _, chunk in self.chunks) else self.rows
        if self.values > _MAX_VALUES:
            rows = min(rows, PIECE_ROWS, self.rows * _PIECE_VALUES // self.values)
        # Arrow writes out each value of a fixed length, also where they all share one entry of a dictionary.
        if (fixed := sum(chunk.values * chunk.width for _, chunk in self.chunks)) > _MAX_BYTES:
            rows = min(rows, BATCH_BYTES * self.rows // fixed)
        is_large = sum(chunk.size for _, chunk in self.chunks) > _MAX_BYTES
        largest = largest_values(file, (chunk for _, chunk in self.chunks)) if is_large or self.is_buffered else 0
        if is_large:
            rows = min(rows, int(BATCH_BYTES * len(self.leaves) * self.rows / max(largest * self.values, 1)))
        return max(rows, 1)

    def _encoded(self, file: Any) -> list[int]:
        """The leaves to read as dictionaries."""
        leaves = {leaf for leaf, _ in self.chunks} - {leaf for leaf, c in self.chunks if not c.can_be_dictionary}
        # Where a writer gave up its dictionary, Arrow would hash each value to go on with it, which is slow.
        # Such values take four bytes for their length alone.
        given_up = {leaf for leaf, chunk in self.chunks if chunk.size >= 5 * chunk.values and not self.always_encoded}
        return sorted(leaves - given_up | {leaf for leaf in given_up & leaves if self._has_long_entry(file, leaf)})

    def _has_long_entry(self, file: Any, leaf: int) -> bool:
        from stream_dp.ingest.formats.parquet_dictionary import has_entry_longer_than

        own = (chunk for number, chunk in self.chunks if number == leaf and chunk.has_dictionary)
        return any(has_entry_longer_than(file, chunk, _LONG_ENTRY) for chunk in own)

    def batches(self, file: Any, metadata: pq.FileMetaData | None, rows: int) -> Iterator[pa.RecordBatch]:
        buffer, encoded = 1 << 20 if self.is_buffered else 0, self._encoded(file)
        reader = _open(file, metadata=metadata, read_dictionary=encoded, buffer_size=buffer).reader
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


def pieces(source: Input, wanted: Wanted) -> Iterator[Piece]:
    with source.seekable() as file:
        parquet, groups, shares = _survey(file, source)
        places = find_places(parquet.schema_arrow, wanted, source.from_folders, source.name)
        leaves, line, safe_rows = _leaves(parquet.schema, places), 1, PIECE_ROWS
        if source.allowance:
            file.seek(0)
            safe_rows = check_pages(file.read(), groups, parquet.schema, leaves, source.allowance)
        # A body's dictionaries all stay as they are, until their expanded size is known.
        for run in _runs(groups, leaves, always_encoded=source.allowance is not None):
            at_once = run.rows_at_once(file)
            if source.path is not None and at_once >= run.rows:
                read = partial(_read, source.path, source.version, run, places, line, wanted)
                yield Piece(source.name, shares.take(run.rows), read)
            else:
                batches = within(run.batches(file, parquet.metadata, min(safe_rows, at_once)), source.allowance)
                yield from batch_pieces(batches, places, wanted, source.name, shares, line)
            line += run.rows


def names(source: Input, encoding: str) -> list[str]:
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


def _survey(file: IO[bytes], source: Input) -> tuple[pq.ParquetFile, list[RowGroup], RowShares]:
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


def _runs(groups: list[RowGroup], leaves: list[int], *, always_encoded: bool) -> Iterator[_Run]:
    run = _Run([], [], 0, always_encoded)
    for number, group in enumerate(groups):
        own = _Run([number], [(leaf, group.chunks[leaf]) for leaf in leaves], group.rows, always_encoded)
        is_full = run.rows + own.rows > PIECE_ROWS or run.values + own.values > _PIECE_VALUES
        if run.rows and (is_full or len(run.groups) == _PIECE_GROUPS):
            yield run
            run = _Run([], [], 0, always_encoded)
        if own.rows:
            run = _Run([*run.groups, number], [*run.chunks, *own.chunks], run.rows + own.rows, always_encoded)
    yield from [run] if run.rows else []


def _read(
    path: File,
    version: str,
    run: _Run,
    places: Mapping[str, Place],
    first_line: int,
    found_for: Wanted,
    wanted: Wanted,
) -> RawRows:
    try:
        with pa.OSFile(os.fsencode(path)) if isinstance(path, Path) else path.open("rb") as file:
            table = pa.Table.from_batches(list(within(run.batches(file, None, _MAX_VALUES), None)))
    finally:
        # If reading failed, a change is the cause to name.
        check_unchanged(path, version, version_of(path))
    return held(table_rows(table, places, first_line), found_for, wanted)
