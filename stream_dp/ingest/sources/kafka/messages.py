"""Message values to request bodies. Each message is exactly one row, whatever it holds."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from stream_dp.ingest.formats import msgpack
from stream_dp.ingest.formats.lines import LONG_LINE, MAX_LINE
from stream_dp.ingest.pieces import Body

# An offset and a value.
Message = tuple[int, bytes]

# Schema Registry puts a zero and a schema's id before JSON.
_FRAME = re.compile(rb'\A\0.{4}(?=\{\s*")', re.DOTALL)
_NIL = b"\xc0"


def message_bodies(messages: Sequence[Message]) -> Iterator[tuple[str, Body]]:
    """A body for each format among the messages, with the format's name. A body's places are offsets."""
    texts: list[Message] = []
    packed: list[Message] = []
    for message in messages:
        (packed if message[1] and message[1][0] in msgpack.MAP_STARTS else texts).append(message)
    if texts:
        offsets, values = zip(*texts, strict=True)
        # The blank line keeps the service from taking a broken first row for a sign of another encoding.
        content = b"\n".join([b" ", *map(_line, values), b""])
        yield "json", Body(content, "application/x-ndjson", len(content), -2, offsets)
    if packed:
        offsets, values = zip(*packed, strict=True)
        content = msgpack.as_array(len(values), b"".join(v if msgpack.is_one_event(v) else _NIL for v in values))
        yield "msgpack", Body(content, msgpack.CONTENT_TYPE, len(content), -1, offsets)


def _line(value: bytes) -> bytes:
    if len(value) > MAX_LINE:
        return LONG_LINE
    if value.startswith(b"\0"):
        value = _FRAME.sub(b"", value)
    # Like a line feed, a tab is space between values and an error inside a string. An empty event is skipped.
    return value.replace(b"\n", b"\t").strip() or b"{}"
