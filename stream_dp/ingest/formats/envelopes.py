"""`stream.records`: takes the events out of the envelopes that hold them in an array.

An envelope that has no such array is one rejected row. Each event is then read as if it stood alone.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec

from stream_dp.errors import InputError
from stream_dp.ingest.fields.names import LONGEST_NAME
from stream_dp.ingest.fields.paths import as_object, inner_name, members, outer_names, pluck
from stream_dp.ingest.formats.json_blocks import parts_of
from stream_dp.ingest.formats.lines import LONG_LINE, MAX_LINE
from stream_dp.ingest.wanted import Wanted

MAX_ENVELOPE = 256 << 20

# Stands in for an envelope that cannot be opened, as a line and as a record.
UNOPENED = b'"\0"unopened\0'
UNOPENED_CAUSE = f"is not an envelope of up to {MAX_ENVELOPE >> 20} MiB with the array that stream.records names"

_OBJECT, _ARRAY = msgspec.json.Decoder(dict[str, msgspec.Raw]), msgspec.json.Decoder(list[msgspec.Raw])
# msgspec refuses a whole text for one NaN or one deep value in it, and `parts_of` does not.
_REFUSALS = (msgspec.DecodeError, RecursionError)


def event_lines(envelope: bytes, path: str) -> list[bytes]:
    """The events of one line of JSON, as they are written."""
    try:
        lines = [bytes(event) for event in _array_at(envelope, path)]
    except (InputError, ValueError):
        return [UNOPENED]
    return [line if len(line) <= MAX_LINE else LONG_LINE for line in lines]


def _array_at(text: Any, path: str) -> Sequence[Any]:
    if not path:
        return elements_of(text)
    found = members_of(text)
    for outer in (path, *outer_names(path)):
        if outer in found:
            return _array_at(found[outer], inner_name(path, outer))
    raise ValueError(path)


def elements_of(text: Any) -> Sequence[Any]:
    """Of a JSON array, each as it is written. They need not be valid."""
    with suppress(*_REFUSALS):
        return _ARRAY.decode(text)
    return parts_of(bytes(text), b"[]")


def members_of(text: Any) -> Mapping[str, Any]:
    """Of a JSON object, each value as it is written. They need not be valid."""
    with suppress(*_REFUSALS):
        return _OBJECT.decode(text)
    return dict(map(_member, parts_of(bytes(text), b"{}")))


def _member(part: bytes) -> tuple[str, bytes]:
    text = part.decode(errors="surrogateescape").lstrip()
    name, end = json.JSONDecoder().raw_decode(text) if text.startswith('"') else ("", 0)
    return name, text[end:].lstrip().removeprefix(":").encode(errors="surrogateescape")


def opened(envelopes: Sequence[object], path: str) -> list[object]:
    """The events of envelopes that are decoded already."""
    objects = [envelope if isinstance(envelope, Mapping) else None for envelope in envelopes]
    return [
        event
        for events in pluck(partial(members, objects), path)
        for event in (events if isinstance(events, list | tuple) or getattr(events, "ndim", 0) == 1 else [UNOPENED])
    ]


def advice_without_user(record: object, wanted: Wanted) -> str | None:
    """For a row that has no user: what to do, if the users are in an array inside it."""
    for path, first in _arrays(record, "", 3):
        advice = (
            f'has no user, but its array {path[:80]!a} holds events: set stream.records = "{ascii(path[:80])[1:-1]}"'
        )
        if _has_user(partial(members, [first]), wanted):
            return advice
        for key, value in first.items():
            if _has_user(partial(members, [as_object(value)]), wanted):
                return f"{advice}, and put {f'{key}.'[:80]!a} before the name of each field"
    return None


def _arrays(record: object, prefix: str, levels: int) -> Iterator[tuple[str, Mapping[Any, Any]]]:
    """The path and the first element of each array of objects."""
    for key, value in record.items() if isinstance(record, Mapping) and levels and len(prefix) < LONGEST_NAME else ():
        if isinstance(value, list) and value and isinstance(value[0], Mapping):
            yield f"{prefix}{key}", value[0]
        elif isinstance(value, Mapping):
            yield from _arrays(value, f"{prefix}{key}.", levels - 1)


def _has_user(column: Callable[[str], list[Any]], wanted: Wanted) -> bool:
    return any(pluck(column, name)[0] is not None for name in wanted.user)
