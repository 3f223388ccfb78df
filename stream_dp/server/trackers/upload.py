"""A tracking client's request, cut into events whose fields stay as they were written.

Only the few fields that a protocol needs are decoded. So a value that cannot be read harms its own event, and no other.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from stream_dp.errors import InputError, InputTooLargeError
from stream_dp.ingest.formats.envelopes import elements_of, members_of

_MOST_EVENTS = 100_000

# An object's fields, each as JSON text. Anything else stays one text, and becomes a rejected row.
Event = dict[str, Any] | bytes


@dataclass(frozen=True)
class Upload:
    """`key` is the write key in the body. `sent_at` is when the request left, by the client's own clock.

    `events` is lazy, so that it costs nothing before the key is checked. It leaves out calls such as `identify`.
    """

    key: object
    sent_at: object
    events: Iterator[Event]
    is_batch: bool = True


def fields_of(text: Any) -> dict[str, Any]:
    """Raises ValueError unless the text is a JSON object."""
    return dict(members_of(text))


def events_in(array: Any) -> Iterator[Event]:
    elements = elements_of(array)
    if len(elements) > _MOST_EVENTS:
        raise InputTooLargeError(f"the request has more than {_MOST_EVENTS:,} events: send smaller batches")
    yield from map(as_event, elements)


def as_event(text: Any) -> Event:
    with suppress(ValueError, InputError):
        return fields_of(text)
    return bytes(text)


def value_of(event: Event, name: str) -> object:
    """None if the field is missing or unreadable."""
    if isinstance(event, dict) and name in event:
        with suppress(ValueError, RecursionError):
            return json.loads(bytes(event[name]))
    return None


def as_json(value: object) -> bytes:
    return json.dumps(value).encode()


def as_line(event: Event) -> bytes:
    if isinstance(event, dict):
        event = b"{%s}" % b",".join(b"%s:%s" % (as_json(name), value) for name, value in event.items())
    return event.replace(b"\n", b"\t")
