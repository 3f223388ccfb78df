"""JSON documents: an array of objects, or objects one after another. They are rewritten to one a line."""

from __future__ import annotations

from functools import partial

from stream_dp.ingest.formats import ndjson
from stream_dp.ingest.formats.json_blocks import Splitter

# The two formats differ only in whether a first line that starts with `[` may be a bad row.
pieces = partial(ndjson.pieces, expects_lines=False)
bodies = partial(ndjson.bodies, expects_lines=False)
names = partial(ndjson.names, expects_lines=False)


def array_elements(array: bytes) -> list[bytes]:
    """Those of a whole JSON array, as they are written. They need not be valid."""
    return b"".join(Splitter("request body", is_array=True).lines(iter([array]))).split(b"\n")[:-1]
