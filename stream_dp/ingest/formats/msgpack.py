"""MessagePack: a sequence of maps, or of arrays of maps."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import date
from decimal import Decimal
from functools import partial
from typing import Any

import msgpack
import numpy as np

from stream_dp.errors import InputError, InputTooLargeError
from stream_dp.ingest.allowance import BodyAllowance
from stream_dp.ingest.fields.names import record_names
from stream_dp.ingest.fields.paths import inner_name, outer_names
from stream_dp.ingest.fields.values import Instant, plain
from stream_dp.ingest.formats import records
from stream_dp.ingest.formats.json import SAMPLE
from stream_dp.ingest.formats.lines import MAX_LINE, TOO_LONG
from stream_dp.ingest.pieces import Piece
from stream_dp.ingest.raw_rows import RawRows
from stream_dp.ingest.streams import Input
from stream_dp.ingest.wanted import Wanted

CONTENT_TYPE = "application/msgpack"
_ARRAY_STARTS = bytes([*range(0x90, 0xA0), 0xDC, 0xDD])
MAP_STARTS = bytes([*range(0x80, 0x90), 0xDE, 0xDF])
STARTS = tuple(bytes([first]) for first in _ARRAY_STARTS + MAP_STARTS)

# A run of events is decoded by one call. One that fails costs a second reading of its run.
_RUN = 512
_FAULTS = (ValueError, TypeError, OverflowError, msgpack.UnpackException)

# Extension types for the Python values that msgpack lacks, so that a table is read the same once sent.
# Each holds its value as text.
_LOCAL_TIME, _DATE, _DECIMAL, _SINGLE, _INTEGER, _UNKNOWN = range(100, 106)
_EXTENSIONS: dict[int, Callable[[str], object]] = {
    _LOCAL_TIME: lambda text: Instant(int(text), local=True),
    _DATE: date.fromisoformat,
    _DECIMAL: Decimal,
    _SINGLE: lambda text: np.frombuffer(bytes.fromhex(text), "<f4", 1)[0],
    _INTEGER: int,
}

Run = tuple[int, bytes]


def pieces(source: Input, wanted: Wanted) -> Iterator[Piece]:
    line = 1
    for runs in _runs(source):
        yield Piece(source.name, source.progress.advance(), partial(_find_cells, runs, line, source.allowance))
        line += sum(count for count, _ in runs)


def names(source: Input, encoding: str) -> list[str]:
    return record_names(_decode(next(_runs(source), []))[:SAMPLE])


def as_array(count: int, elements: bytes) -> bytes:
    return struct.pack(">BI", 0xDD, count) + elements


def packable(cell: Any) -> Any:
    """A stand-in for a value that msgpack cannot pack."""
    if isinstance(cell, np.float32):
        return msgpack.ExtType(_SINGLE, struct.pack("<f", cell).hex().encode())
    value = plain(cell)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Instant):
        if value.local:
            return msgpack.ExtType(_LOCAL_TIME, b"%d" % value.nanoseconds)
        return msgpack.Timestamp.from_unix_nano(value.nanoseconds)
    if isinstance(value, date | Decimal):
        return msgpack.ExtType(_DATE if isinstance(value, date) else _DECIMAL, str(value).encode())
    if isinstance(value, int) and not -(2**63) <= value < 2**64:
        return msgpack.ExtType(_INTEGER, b"%d" % value)
    return msgpack.ExtType(_UNKNOWN, b"") if value is cell else value


def _extension(code: int, data: bytes) -> object:
    try:
        return _EXTENSIONS[code](data.decode())
    except (KeyError, ValueError, ArithmeticError):
        return object()


_unpack = partial(msgpack.unpackb, strict_map_key=False, unicode_errors="surrogateescape", ext_hook=_extension)


def unpacked(data: bytes, path: str | None = None, allowance: BodyAllowance | None = None) -> Any:
    """None unless `data` is one whole value. In an envelope, an event that cannot be decoded spoils no other."""
    with suppress(*_FAULTS):
        return _unpack(data)
    with suppress(*_FAULTS):
        return _salvaged(data, path, allowance) if path else None
    return None


def _salvaged(data: bytes, path: str, allowance: BodyAllowance | None) -> Any:
    """A map or array with only what `path` may lead to, and with None for each event there that cannot be decoded."""
    reader = msgpack.Unpacker(max_buffer_size=len(data), max_array_len=2**32 - 1)
    reader.feed(data)

    def next_values(count: int) -> bytes:
        start = reader.tell()
        for _ in range(count):
            reader.skip()
        return data[start : reader.tell()]

    def inside(value: bytes, outer: str) -> Any:
        return _salvaged(value, inner_name(path, outer), allowance) if value.startswith(STARTS) else None

    found: Any
    if data[0] in MAP_STARTS:
        members = [(next_values(1), next_values(1)) for _ in range(reader.read_map_header())]
        named = {name: value for key, value in members if (name := unpacked(key)) in (path, *outer_names(path))}
        found = {name: inside(value, name) for name, value in named.items() if path}
    elif path:
        index = path[: path.find("]") + 1]
        elements = [next_values(1) for _ in range(reader.read_array_header())]
        found = [inside(element, index) for element in elements if index]
    else:
        total = reader.read_array_header()
        counts = (min(_RUN, total - done) for done in range(0, total, _RUN))
        found = _decode([(count, next_values(count)) for count in counts], allowance)
    if reader.tell() < len(data):
        raise ValueError("more follows the value")
    return found


def _runs(source: Input) -> Iterator[list[Run]]:
    """For each read, the events that it completes. They are skipped over, and nothing is decoded."""
    in_arrays = source.stream.head[:1] in _ARRAY_STARTS
    too_long = InputTooLargeError(f"{source.name}: an event {TOO_LONG}, or the msgpack is damaged")
    held, left = b"", 0
    for chunk in source.chunks():
        held += chunk
        unpacker = msgpack.Unpacker(max_buffer_size=len(held), max_array_len=2**32 - 1)
        unpacker.feed(held)
        runs: list[Run] = []
        start = end = count = 0
        try:
            while True:
                if in_arrays and not left:
                    left = unpacker.read_array_header()
                    start = end = unpacker.tell()
                    continue
                unpacker.skip()
                before, end, count, left = end, unpacker.tell(), count + 1, left - 1
                if end - before > MAX_LINE:
                    raise too_long
                if count == _RUN or not left:
                    runs.append((count, held[start:end]))
                    start, count = end, 0
        except msgpack.OutOfData:
            runs += [(count, held[start:end])] if count else []
        except _FAULTS:
            raise InputError(f"{source.name}: is not valid msgpack, or is nested too deep") from None
        held = held[end:]
        if len(held) > MAX_LINE:
            raise too_long
        if runs:
            yield runs
    if held or left > 0:
        raise InputError(f"{source.name}: the msgpack is cut short")


def _decode(runs: list[Run], allowance: BodyAllowance | None = None, path: str | None = None) -> list[Any]:
    """With a `path`, each value is an envelope."""
    events: list[Any] = []
    for count, data in runs:
        run = unpacked(as_array(count, data)) or [unpacked(each, path, allowance) for each in _singly(count, data)]
        if allowance:
            allowance.malformed(records.NOT_AN_OBJECT, count - list(map(type, run)).count(dict))
        events += run
    return events


def _singly(count: int, data: bytes) -> Iterator[bytes]:
    unpacker = msgpack.Unpacker(max_buffer_size=len(data))
    unpacker.feed(data)
    for _ in range(count):
        start = unpacker.tell()
        unpacker.skip()
        yield data[start : unpacker.tell()]


def _find_cells(runs: list[Run], first_line: int, allowance: BodyAllowance | None, wanted: Wanted) -> RawRows:
    return records.find_cells(_decode(runs, allowance, wanted.records), wanted, first_line)
