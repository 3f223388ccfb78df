"""How long the entries of a Parquet dictionary are. Arrow would hash every one of them before it said so."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa

from stream_dp.compiled import frozen, plain_kernel
from stream_dp.ingest.formats.parquet_layout import Chunk, first_dictionary

# By their numbers in `parquet.thrift`.
_CODECS = {0: None, 1: "snappy", 2: "gzip", 4: "brotli", 5: "lz4_raw", 6: "zstd", 7: "lz4_raw"}


def has_entry_longer_than(file: Any, chunk: Chunk, most_bytes: int) -> bool:
    """Of a column of texts. In doubt, the answer is yes."""
    page = first_dictionary(file, chunk)
    if page is None or chunk.codec not in _CODECS:
        return True
    data = page.stored
    if codec := _CODECS[chunk.codec]:
        try:
            data = pa.decompress(data, page.size, codec)
        except (OSError, pa.ArrowException):
            return True
    return not entries_fit(frozen(np.frombuffer(data, np.uint8)), page.entries, most_bytes)


@plain_kernel
def entries_fit(data: Any, entries: int, most_bytes: int) -> bool:
    """Each entry is four bytes of length, lowest first, and then the text."""
    at = 0
    for _ in range(entries):
        if at + 4 > len(data):
            return False
        length = 0
        for i in range(4):
            length |= int(data[at + i]) << 8 * i
        if length > most_bytes:
            return False
        at += 4 + length
    return True
