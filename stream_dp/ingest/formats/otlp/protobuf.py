"""OTLP in binary protobuf. The library decodes each record, but the request is cut into records here.

The library cannot stop at our limit on a request's parts: even as bare bytes, 64 MiB of empty parts take it 1.1 GB.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsPartialSuccess, ExportLogsServiceResponse
from opentelemetry.proto.common.v1.common_pb2 import InstrumentationScope
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord
from opentelemetry.proto.resource.v1.resource_pb2 import Resource

from stream_dp.errors import InputError, InputTooLargeError
from stream_dp.ingest.formats.otlp.encoding import COMPOUND, MAX_VALUES, Part, Resources, Scopes

CONTENT_TYPE = "application/x-protobuf"

_PARTS: dict[Part, Any] = {"resource": Resource, "scope": InstrumentationScope, "record": LogRecord}
_SCALARS = ("string_value", "bool_value", "int_value", "double_value", "bytes_value")
_DAMAGED = "the body is not an ExportLogsServiceRequest in protobuf, or is cut short"
_VARINT, _DELIMITED, _FIXED_SIZES = 0, 2, {1: 8, 5: 4}
# `ResourceLogs` and `ScopeLogs` both have their description in the first field, and their content in the second.
_RESOURCE_LOGS, _DESCRIPTION, _CONTENT = 1, 1, 2


class _Wire:
    """Walks the envelope."""

    def __init__(self, body: bytes) -> None:
        self._body = body
        self._left = MAX_VALUES

    def resources(self) -> Resources:
        for span in self._spans(_RESOURCE_LOGS, 0, len(self._body)):
            yield self._description(*span), self._scopes(*span)

    def _scopes(self, start: int, end: int) -> Scopes:
        for span in self._spans(_CONTENT, start, end):
            yield self._description(*span), (self._body[a:b] for a, b in self._spans(_CONTENT, *span))

    def _description(self, start: int, end: int) -> bytes:
        """It may come after the content, and in several parts, which protobuf merges as if they were one."""
        merged = bytearray()
        for a, b in self._spans(_DESCRIPTION, start, end):
            merged += self._body[a:b]
        return bytes(merged)

    def _spans(self, field: int, at: int, end: int) -> Iterator[tuple[int, int]]:
        """Where each value of one field lies, in the message between `at` and `end`."""
        while at < end:
            self._left -= 1
            if self._left < 0:
                raise InputTooLargeError("the request has too many parts: export smaller batches")
            tag, at = self._varint(at, end)
            size = _FIXED_SIZES.get(tag & 7)
            if tag & 7 == _DELIMITED:
                size, at = self._varint(at, end)
            elif tag & 7 == _VARINT:
                size, at = 0, self._varint(at, end)[1]
            if size is None or tag < 8 or at + size > end:
                raise InputError(_DAMAGED)
            if tag == field << 3 | _DELIMITED:
                yield at, at + size
            at += size

    def _varint(self, at: int, end: int) -> tuple[int, int]:
        number = shift = 0
        while at < end and shift < 64:
            byte = self._body[at]
            number, shift, at = number | (byte & 0x7F) << shift, shift + 7, at + 1
            if byte < 0x80:
                return number, at
        raise InputError(_DAMAGED)


def cut(body: bytes) -> Resources:
    return _Wire(body).resources()


def decode(part: Part, data: bytes) -> Any:
    try:
        return _PARTS[part].FromString(data)
    except (DecodeError, UnicodeError):
        return None


def cell(value: Any) -> Any:
    kind = value.WhichOneof("value")
    if kind in _SCALARS:
        return getattr(value, kind)
    if kind == "array_value":
        return [COMPOUND if item.HasField(kind) else cell(item) for item in value.array_value.values]
    return COMPOUND if kind == "kvlist_value" else None


def members(value: Any) -> Mapping[str, Any]:
    return {pair.key: pair.value for pair in value.kvlist_value.values} if value.HasField("kvlist_value") else {}


def response(rejected: int, message: str) -> bytes:
    partial = ExportLogsPartialSuccess(rejected_log_records=rejected, error_message=message) if message else None
    encoded: bytes = ExportLogsServiceResponse(partial_success=partial).SerializeToString()
    return encoded


def status(message: str) -> bytes:
    # `Status.message` is a string in field 2, as this one is, and the protocol lets `Status.code` be left out.
    encoded: bytes = ExportLogsPartialSuccess(error_message=message).SerializeToString()
    return encoded
