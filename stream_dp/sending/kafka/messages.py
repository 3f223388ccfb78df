"""Message values to batches. Each message is one row, or one envelope, whatever it holds."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial

import numpy as np

from stream_dp.errors import InputError
from stream_dp.ingest.formats import msgpack, records
from stream_dp.ingest.formats.envelopes import event_lines, opened
from stream_dp.ingest.formats.json import readers_of
from stream_dp.ingest.formats.lines import LONG_LINE, MAX_LINE, as_utf8
from stream_dp.ingest.raw_rows import RawRows
from stream_dp.ingest.wanted import Wanted
from stream_dp.sending.batches import SendBatch, row_ids

# An offset and a value.
Message = tuple[int, bytes]

# Schema Registry puts a zero and a schema's id before JSON.
_FRAME = re.compile(rb'\A\0.{4}(?=\{\s*")', re.DOTALL)


def message_batches(messages: Sequence[Message], wanted: Wanted, source: str) -> Iterator[tuple[str, SendBatch]]:
    """A batch for each format among the messages, with the format's name."""
    lines: list[tuple[int, bytes]] = []
    events: list[tuple[int, object]] = []
    for offset, value in messages:
        if value and value[0] in msgpack.MAP_STARTS:
            found = [msgpack.unpacked(value, wanted.records)]
            events += [(offset, event) for event in (opened(found, wanted.records) if wanted.records else found)]
        else:
            lines += [(offset, line) for line in _lines(value, wanted)]
    if lines:
        readers = readers_of(b"".join(line + b"\n" for _, line in lines), 0)
        for name, find_cells in zip(("json", "otlp"), readers, strict=False):
            yield name, _batch(find_cells, [offset for offset, _ in lines], wanted, source)
    if events:
        in_events = partial(records.find_cells, [event for _, event in events], first_line=0, in_envelopes=False)
        yield "msgpack", _batch(in_events, [offset for offset, _ in events], wanted, source)


def _lines(value: bytes, wanted: Wanted) -> list[bytes]:
    try:
        text = b"".join(as_utf8([_FRAME.sub(b"", value)], wanted.encoding, "a message"))
    except InputError:
        return [b"not in the stream's encoding"]
    # Like a line feed, a tab is space between values and an error inside a string. An empty event is skipped.
    if not (line := text.replace(b"\n", b"\t").strip()):
        return [b"{}"]
    return event_lines(line, wanted.records) if wanted.records else [line if len(line) <= MAX_LINE else LONG_LINE]


def _batch(find_cells: Callable[[Wanted], RawRows], offsets: list[int], wanted: Wanted, source: str) -> SendBatch:
    cached = lru_cache(maxsize=1)(find_cells)
    return SendBatch(source, 0, cached, row_ids(cached(wanted)), cached(wanted).broken, np.array(offsets))
