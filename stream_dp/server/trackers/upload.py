"""A tracking client's request, cut into events whose fields stay as they were written.

Only the few fields that a protocol needs are decoded. So a value that cannot be read harms its own event, and no other.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec

from stream_dp.errors import InputError, InputTooLargeError
from stream_dp.ingest.formats.envelopes import elements_of, members_of

_MOST_EVENTS = 100_000
_TEXT, _OBJECT = msgspec.json.Decoder(str), msgspec.json.Decoder(dict[str, msgspec.Raw])

# An object's fields, each as JSON text. Anything else stays one text, and becomes a rejected row.
Event = dict[str, msgspec.Raw] | bytes


@dataclass(frozen=True)
class Upload:
    """`key` is the write key in the body. `sent_at` is when the request left, by the client's own clock.

    `events` is lazy, so that it costs nothing before the key is checked. It leaves out calls such as `identify`.
    """

    key: object
    sent_at: object
    events: Iterator[Event]
    is_batch: bool = True


def fields_of(text: Any) -> dict[str, msgspec.Raw]:
    """Raises ValueError unless the text is a JSON object."""
    try:
        return _OBJECT.decode(text)
    except (msgspec.DecodeError, RecursionError):
        # One value that is not valid JSON must not spoil the others.
        return {name: msgspec.Raw(bytes(value)) for name, value in members_of(text).items()}


def events_in(array: Any) -> Iterator[Event]:
    elements = elements_of(array)
    if len(elements) > _MOST_EVENTS:
        raise InputTooLargeError(f"the request has more than {_MOST_EVENTS:,} events: send smaller batches")
    yield from map(as_event, elements)


def as_event(text: Any) -> Event:
    try:
        return fields_of(text)
    except (ValueError, InputError):
        return bytes(text)


def value_of(event: Event, name: str) -> object:
    """None if the field is missing or unreadable."""
    if not isinstance(event, dict) or name not in event:
        return None
    try:
        # Nearly all are text. The standard library is several times slower, but refuses less.
        return _TEXT.decode(event[name])
    except (msgspec.DecodeError, ValueError):
        with suppress(ValueError, RecursionError):
            return json.loads(bytes(event[name]))
    return None


def as_json(value: object) -> msgspec.Raw:
    return msgspec.Raw(json.dumps(value).encode())


def as_line(event: Event) -> bytes:
    return (_as_object(event) if isinstance(event, dict) else event).replace(b"\n", b"\t")


def _as_object(fields: dict[str, msgspec.Raw]) -> bytes:
    try:
        return msgspec.json.encode(fields)
    except UnicodeEncodeError:
        # A name has half a surrogate pair, which only an escape can write.
        return b"{%s}" % b",".join(b"%s:%s" % (as_json(name), value) for name, value in fields.items())
