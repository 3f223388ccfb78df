"""Decompresses the body of a protocol that has to be read whole."""

from __future__ import annotations

import zlib

from stream_dp.errors import InputError, UnsupportedFormatError
from stream_dp.ingest.allowance import BodyAllowance
from stream_dp.ingest.pieces import blaming
from stream_dp.ingest.streams import body_inputs


def decompressed(body: bytes, content_encoding: str | None, limit: int) -> bytes:
    """Of at most `limit` bytes."""
    compression = (content_encoding or "identity").strip().lower()
    with blaming("request body"):
        # The OpenTelemetry Collector has both names for this one format.
        if compression in ("deflate", "zlib"):
            inflater = zlib.decompressobj()
            data = inflater.decompress(body, limit + 1)
            BodyAllowance(limit).spend("unpacked", len(data))
            if not inflater.eof:
                raise InputError("request body: is cut short")
            return data
        if compression in ("gzip", "x-gzip", "zstd"):
            return b"".join(source.stream.read() for source in body_inputs(body, limit))
    if compression not in ("identity", "none"):
        raise UnsupportedFormatError(f"Content-Encoding {compression[:40]!a} is not read: use gzip, zstd or zlib")
    BodyAllowance(limit).spend("sent", len(body))
    return body
