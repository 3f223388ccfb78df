"""`run --format parquet`: the releases of all metrics as one Parquet file, on standard output."""

from __future__ import annotations

import sys

import pyarrow as pa
import pyarrow.parquet as pq

from stream_dp.errors import UsageError
from stream_dp.export.rows import labelled_rows, one_table
from stream_dp.release import Release


class ParquetPrinter:
    """Nothing is written before `finish`, since the file needs the columns of every release."""

    def __init__(self) -> None:
        if sys.stdout.isatty():
            raise UsageError("Parquet is not for a terminal; add `> releases.parquet`")
        self._tables: list[pa.Table] = []

    def print(self, release: Release | bytes) -> None:
        self._tables.append(labelled_rows(Release.from_json(release) if isinstance(release, bytes) else release))

    def finish(self) -> None:
        if self._tables:
            content = pa.BufferOutputStream()
            pq.write_table(one_table(self._tables), content, compression="zstd")
            sys.stdout.buffer.write(content.getvalue())
            sys.stdout.buffer.flush()
