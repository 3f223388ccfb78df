"""OTLP in JSON: keys in lowerCamelCase, numbers that may be strings, ids in hex, and null for a default."""

from __future__ import annotations

import base64
import codecs
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Raw

from stream_dp.errors import InputError, InputTooLargeError
from stream_dp.ingest.formats.otlp.encoding import COMPOUND, MAX_VALUES, Part, Resources, Scopes

CONTENT_TYPE = "application/json"

_FAULTS = (msgspec.DecodeError, ValueError, RecursionError)


class _Message(msgspec.Struct, rename="camel", gc=False):
    pass


class _Value(_Message):
    string_value: str | None = None
    bool_value: bool | None = None
    int_value: int | None = None
    double_value: float | None = None
    bytes_value: str | None = None
    array_value: _Array | None = None
    kvlist_value: _Map | None = None


class _Pair(_Message):
    key: str | None = None
    value: _Value | None = None


class _Array(_Message):
    values: list[_Value] | None = None


class _Map(_Message):
    values: list[_Pair] | None = None


class _Resource(_Message):
    attributes: list[_Pair] | None = None


class _Scope(_Resource):
    name: str | None = None
    version: str | None = None


class _Record(_Resource):
    time_unix_nano: int | None = None
    observed_time_unix_nano: int | None = None
    severity_number: int | None = None
    severity_text: str | None = None
    event_name: str | None = None
    body: _Value | None = None
    trace_id: str | None = None
    span_id: str | None = None


class _ScopeLogs(_Message):
    scope: Raw = Raw(b"null")
    log_records: list[Raw] | None = None


class _ResourceLogs(_Message):
    resource: Raw = Raw(b"null")
    scope_logs: list[Raw] | None = None


class _Request(_Message):
    resource_logs: list[Raw] | None = None


_PARTS = {
    part: msgspec.json.Decoder(kind, strict=False)
    for part, kind in (("resource", _Resource), ("scope", _Scope), ("record", _Record))
}


def _envelope(data: bytes | Raw, kind: type[_Message]) -> Any:
    try:
        return msgspec.json.decode(data, type=kind)
    except _FAULTS:
        raise InputError("the body is not an ExportLogsServiceRequest in JSON, or is cut short") from None


def _description(data: Raw) -> bytes:
    return b"{}" if (text := bytes(data)) == b"null" else text


def cut(body: bytes) -> Resources:
    if body.count(b",") > MAX_VALUES:
        raise InputTooLargeError("the request has too many parts: export smaller batches")
    for data in _envelope(body.removeprefix(codecs.BOM_UTF8) or b"{}", _Request).resource_logs or ():
        logs = _envelope(data, _ResourceLogs)
        yield _description(logs.resource), _scopes(logs)


def _scopes(resource: _ResourceLogs) -> Scopes:
    for data in resource.scope_logs or ():
        logs = _envelope(data, _ScopeLogs)
        yield _description(logs.scope), map(bytes, logs.log_records or ())


def decode(part: Part, data: bytes) -> Any:
    try:
        return _PARTS[part].decode(data)
    except _FAULTS:
        return None


def cell(value: _Value | None) -> Any:
    if value is None:
        return None
    for scalar in (value.string_value, value.int_value, value.double_value, value.bool_value):
        if scalar is not None:
            return scalar
    if value.array_value is not None:
        return [COMPOUND if item.array_value else cell(item) for item in value.array_value.values or ()]
    if value.bytes_value is not None:
        return _bytes(value.bytes_value)
    return None if value.kvlist_value is None else COMPOUND


def _bytes(text: str) -> object:
    """Either alphabet of base64, with or without padding."""
    try:
        return base64.b64decode(text + "=" * (-len(text) % 4), altchars=b"-_", validate=True)
    except ValueError:
        return COMPOUND


def members(value: _Value | None) -> Mapping[str, Any]:
    pairs = value.kvlist_value.values if value and value.kvlist_value else None
    return {pair.key or "": pair.value for pair in pairs or ()}


def response(rejected: int, message: str) -> bytes:
    partial = {"rejectedLogRecords": str(rejected), "errorMessage": message}
    return msgspec.json.encode({"partialSuccess": partial} if message else {})


def status(message: str) -> bytes:
    return msgspec.json.encode({"message": message})
