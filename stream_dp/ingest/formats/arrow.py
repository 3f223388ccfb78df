"""Arrow IPC, as a stream or as a file (Feather)."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

from stream_dp.ingest.batches import batch_bodies, batch_pieces, find_places, schema_names
from stream_dp.ingest.columns import Fields, Piece
from stream_dp.ingest.pieces import Body
from stream_dp.ingest.streams import Input

FILE_START = b"ARROW1"
STREAM_START = b"\xff\xff\xff\xff"

_OPTIONS = pa.ipc.IpcReadOptions(use_threads=False)


def pieces(source: Input, fields: Fields) -> Iterator[Piece]:
    with _open(source) as (schema, batches):
        places = find_places(schema, fields, source.name)
        yield from batch_pieces(batches, places, fields, source.name, lambda _: source.progress.advance())


def bodies(source: Input, max_bytes: int) -> Iterator[Body]:
    with _open(source) as (_, batches):
        yield from batch_bodies(batches, max_bytes, lambda _: source.progress.advance())


def names(source: Input) -> list[str]:
    with _open(source) as (schema, _):
        return schema_names(schema)


@contextmanager
def _open(source: Input) -> Iterator[tuple[pa.Schema, Iterator[pa.RecordBatch]]]:
    if source.stream.head.startswith(FILE_START):
        with source.seekable() as file:
            reader = pa.ipc.open_file(file, options=_OPTIONS)
            yield reader.schema, _checked(map(reader.get_batch, range(reader.num_record_batches)))
    else:
        reader = pa.ipc.open_stream(pa.PythonFile(source.stream, "r"), options=_OPTIONS)
        yield reader.schema, _checked(reader)


def _checked(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        # Arrow's kernels trust offsets and indices, and its reader does not check them.
        batch.validate(full=True)
        yield batch
