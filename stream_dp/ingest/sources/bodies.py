"""Cuts files and tables into request bodies, without knowing the spec."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from stream_dp.ingest.formats.table import reader_for
from stream_dp.ingest.pieces import Body, blaming
from stream_dp.ingest.sources import partitions, tables
from stream_dp.ingest.sources.inputs import field_names
from stream_dp.ingest.streams import File, file_inputs

__all__ = ["Body", "field_names", "file_bodies", "table_bodies"]


def file_bodies(path: File, max_bytes: int = 4_000_000) -> Iterator[Body]:
    """Bodies that hold the file's events. Only rows that are long beside `max_bytes` make one larger.

    From a pipe that stays open, whole lines come out a tenth of a second after they arrive.
    """
    folders = partitions.as_parameter(partitions.folders_of(path))
    for source in file_inputs(path):
        with blaming(source.name):
            for body in reader_for(source).bodies(source, max_bytes):
                yield replace(body, content_type=body.content_type + folders)


def table_bodies(table: object, max_bytes: int = 4_000_000) -> Iterator[Body]:
    """Bodies that hold the events of anything that `table_pieces` takes."""
    with blaming(tables.SOURCE):
        yield from tables.bodies(table, max_bytes)
