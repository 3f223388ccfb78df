"""Cuts a request body that was refused as too large into two, between rows. It takes the bodies that `send` makes."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import msgpack
import pyarrow as pa

from stream_dp.ingest.formats import json, record_batches
from stream_dp.ingest.formats.csv_header import guess_header, head_lines
from stream_dp.ingest.formats.csv_rows import Dialect
from stream_dp.ingest.formats.json_blocks import ONE_A_LINE
from stream_dp.ingest.formats.lines import count_lines
from stream_dp.ingest.formats.msgpack import CONTENT_TYPE as MSGPACK
from stream_dp.ingest.formats.msgpack import as_array
from stream_dp.ingest.pieces import Body

_REPEATED = re.compile(r"; repeated-lines=(\d+)")


@dataclass(frozen=True)
class Cut:
    """`sides` are numbered 0 and 1. A body of one row has `only_line`, that row's line as the service counts."""

    sides: dict[int, Body]
    only_line: int | None = None


@dataclass(frozen=True)
class _Rows:
    """`join` makes a body of some `rows`. `skipped` lines precede them now, and `added` ones do in that body."""

    rows: Any
    join: Callable[[Any], bytes]
    skipped: int = 0
    added: int = 0


def cut(body: Body, depth: int) -> Cut:
    """`depth` is how many cuts have led to this body."""
    kind = body.content_type.partition(";")[0]
    if kind == "text/csv":
        return _cut_csv(body)
    found = _ROWS[kind](body.content)
    middle, offset = len(found.rows) // 2, body.line_offset + found.skipped - found.added
    if body.places:
        return Cut(_by_offset(body, found, depth), None if middle else found.skipped + 1)
    if not middle:
        return Cut({0: body}, found.skipped + 1)
    first = replace(body, content=found.join(found.rows[:middle]), line_offset=offset)
    return Cut({0: first, 1: replace(body, content=found.join(found.rows[middle:]), line_offset=offset + middle)})


def _by_offset(body: Body, found: _Rows, bit: int) -> dict[int, Body]:
    """A Kafka message falls on the same side for whoever sends it again, even if compaction has removed others."""
    sides = {}
    for side in (0, 1):
        if rows := [row for row, offset in enumerate(body.places) if offset >> bit & 1 == side]:
            content = found.join([found.rows[row] for row in rows])
            sides[side] = replace(body, content=content, places=[body.places[row] for row in rows])
    return sides


def _lines(content: bytes) -> _Rows:
    lines = content.split(b"\n")
    filled = [number for number, line in enumerate(lines) if line.strip()] or [0]
    return _Rows(lines[filled[0] : filled[-1] + 1], lambda rows: ONE_A_LINE + b"\n".join([*rows, b""]), filled[0], 1)


def _elements(content: bytes) -> _Rows:
    return _Rows(json.array_elements(content), lambda rows: b"[%s]" % b",".join(rows))


def _maps(content: bytes) -> _Rows:
    unpacker = msgpack.Unpacker(max_buffer_size=len(content), max_array_len=2**32 - 1)
    unpacker.feed(content)
    count, edges = unpacker.read_array_header(), [unpacker.tell()]
    for _ in range(count):
        unpacker.skip()
        edges.append(unpacker.tell())
    return _Rows([content[a:b] for a, b in pairwise(edges)], lambda rows: as_array(len(rows), b"".join(rows)))


def _table(content: bytes) -> _Rows:
    def join(table: pa.Table) -> bytes:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table.combine_chunks())
        return bytes(sink.getvalue())

    return _Rows(pa.ipc.open_stream(content).read_all(), join)


_ROWS = {
    "application/x-ndjson": _lines,
    "application/json": _elements,
    MSGPACK: _maps,
    record_batches.CONTENT_TYPE: _table,
}


def _cut_csv(body: Body) -> Cut:
    """The second side repeats the lines that may be the header. A quoted cell may span lines, and is not cut."""
    content, header = body.content, guess_header(head_lines(body.content))
    repeated = int(found[1]) if (found := _REPEATED.search(body.content_type)) else 0
    skipped, dialect = repeated or (header.line if header else 0), header.dialect if header else Dialect(b",", 1)
    rows = content.split(b"\n", skipped)[-1].lstrip(b"\r\n")
    start, stop = len(content) - len(rows), len(rows.rstrip())
    # The last end of a record before the middle, or else the first after it.
    line_end = max(rows.rfind(b"\n", 0, stop // 2), rows.find(b"\n")) + 1
    while 0 < line_end < stop and not dialect.settled(rows[:line_end]):
        line_end = rows.find(b"\n", line_end) + 1
    if not 0 < line_end < stop:
        return Cut({0: body}, count_lines(content[:start]) + 1)
    first = content[: start + dialect.settled(rows[:line_end])]
    head = head_lines(first)[: repeated or None]
    second = replace(
        body,
        content=b"\n".join([*head, content[len(first) :]]),
        content_type=f"{_REPEATED.sub('', body.content_type)}; repeated-lines={len(head)}",
        line_offset=body.line_offset + count_lines(first) - len(head),
    )
    return Cut({0: replace(body, content=first), 1: second})
