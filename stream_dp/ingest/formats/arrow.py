"""Arrow IPC, as a stream or as a file (Feather)."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import pyarrow as pa

from stream_dp.ingest.formats.arrow_size import FILE_START, check_messages, within
from stream_dp.ingest.formats.record_batches import batch_pieces, find_places, schema_names
from stream_dp.ingest.pieces import Piece
from stream_dp.ingest.streams import Input
from stream_dp.ingest.wanted import Wanted

STARTS = (FILE_START, b"\xff\xff\xff\xff")

_OPTIONS = pa.ipc.IpcReadOptions(use_threads=False)


def pieces(source: Input, wanted: Wanted) -> Iterator[Piece]:
    with _open(source) as (schema, batches):
        places = find_places(schema, wanted, source.from_folders, source.name)
        yield from batch_pieces(batches, places, wanted, source.name, lambda _: source.progress.advance())


def names(source: Input, encoding: str) -> list[str]:
    with _open(source) as (schema, _):
        return schema_names(schema)


@contextmanager
def _open(source: Input) -> Iterator[tuple[pa.Schema, Iterator[pa.RecordBatch]]]:
    is_file = source.stream.head.startswith(FILE_START)
    with ExitStack() as stack:
        if source.allowance:
            data = source.stream.read()
            check_messages(data, source.allowance)
            file = pa.BufferReader(data)
        else:
            file = pa.PythonFile(stack.enter_context(source.seekable()) if is_file else source.stream, "r")
        reader = (pa.ipc.open_file if is_file else pa.ipc.open_stream)(file, options=_OPTIONS)
        batches = map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader
        yield reader.schema, within(batches, source.allowance)
