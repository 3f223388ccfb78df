"""Finds the fields of a spec in a log record.

The nearest place wins: the record's attributes, its own fields, the keys of its body, its scope, its resource.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from stream_dp.ingest.fields.paths import outer_names
from stream_dp.ingest.fields.values import Instant
from stream_dp.ingest.formats.otlp.encoding import Encoding

_LEVELS = ("TRACE", "DEBUG", "INFO", "WARN", "ERROR", "FATAL")


def _instant(nanoseconds: int | None) -> Instant | None:
    return Instant(nanoseconds, local=False) if nanoseconds else None


def _severity(record: Any) -> str | None:
    """Each level has four numbers, from 1."""
    level = ((record.severity_number or 0) - 1) // 4
    return record.severity_text or (_LEVELS[level] if 0 <= level < len(_LEVELS) else None)


def _hex(identifier: bytes | str | None) -> str | None:
    return (identifier.hex() if isinstance(identifier, bytes) else (identifier or "").lower()) or None


# The record's own fields, by their usual names without case or punctuation.
_READERS: dict[str, Callable[[Any], Any]] = {
    "time timestamp ts datetime eventtime eventtimestamp timeunixnano": lambda record: _instant(
        record.time_unix_nano or record.observed_time_unix_nano
    ),
    "observedtime observedtimestamp observedtimeunixnano": lambda record: _instant(record.observed_time_unix_nano),
    "event eventname": lambda record: record.event_name or None,
    "severity severitytext level loglevel": _severity,
    "severitynumber": lambda record: record.severity_number or None,
    "traceid": lambda record: _hex(record.trace_id),
    "spanid": lambda record: _hex(record.span_id),
}
_OWN = {name: read for names, read in _READERS.items() for name in names.split()}
_BODY = ("body", "message")


def _keys(name: str, *prefixes: str) -> list[str]:
    """What a field may be called in one place: its whole name, or what follows a prefix that names the place."""
    return [name, *(name.removeprefix(prefix) for prefix in prefixes if name.startswith(prefix))]


def _attributes(part: Any) -> dict[str, Any]:
    return {pair.key: pair.value for pair in part.attributes or ()}


class Lookup:
    """Each method gives one cell for each of `names`, with None for a field that is not there."""

    def __init__(self, names: Sequence[str], lists: Sequence[str], encoding: Encoding) -> None:
        self.names = names
        self._encoding = encoding
        # A vector or a list is not inherited: each record would need its own copy.
        self._inherits = [name not in lists for name in self.names]
        self._in_resource = [_keys(name, "resource.", "resource.attributes.") for name in self.names]
        self._in_scope = [_keys(name, "scope.", "scope.attributes.") for name in self.names]
        self._in_record = [_keys(name, "attributes.") for name in self.names]
        self._in_body = [_keys(name, "body.") for name in self.names]
        self._bare = [re.sub(r"[@._ -]", "", name.lower()) for name in self.names]

    def resource(self, resource: Any) -> list[Any]:
        attributes = _attributes(resource)
        places = zip(self._in_resource, self._inherits, strict=True)
        return [self._find(attributes, keys) if inherits else None for keys, inherits in places]

    def scope(self, scope: Any, inherited: list[Any]) -> list[Any]:
        attributes, own = _attributes(scope), {"scopename": scope.name, "scopeversion": scope.version}
        cells = list(inherited)
        for place, keys in enumerate(self._in_scope):
            cell = own.get(self._bare[place]) or self._find(attributes, keys)
            if cell is not None and self._inherits[place]:
                cells[place] = cell
        return cells

    def record(self, record: Any, inherited: list[Any]) -> list[Any]:
        attributes, body = _attributes(record), None
        cells = list(inherited)
        for place, bare in enumerate(self._bare):
            cell = self._find(attributes, self._in_record[place])
            if cell is None and bare in _OWN:
                cell = _OWN[bare](record)
            if cell is None:
                body = self._encoding.members(record.body) if body is None else body
                if body:
                    cell = self._find(body, self._in_body[place])
                elif bare in _BODY:
                    cell = self._encoding.cell(record.body)
            if cell is not None:
                cells[place] = cell
        return cells

    def _find(self, values: Mapping[str, Any], keys: Sequence[str]) -> Any:
        """As in JSON, a literal key goes before one that is nested in a map."""
        for key in keys:
            if key in values and (cell := self._encoding.cell(values[key])) is not None:
                return cell
            for outer in outer_names(key) if "." in key else ():
                if outer in values:
                    cell = self._find(self._encoding.members(values[outer]), [key[len(outer) + 1 :]])
                    if cell is not None:
                        return cell
        return None


# Making one takes longer than reading a small export.
lookup_for: Callable[..., Lookup] = lru_cache(256)(Lookup)
