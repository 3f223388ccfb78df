"""`stream.records`: takes the events out of the envelopes that hold them in an array.

JSON is cut at its brackets and never decoded here, so an envelope has no limit of its own, and each element is then
read just as a line is.
"""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any

from stream_dp.errors import InputError
from stream_dp.ingest.columns import Fields
from stream_dp.ingest.fields.paths import as_object, members, pluck
from stream_dp.ingest.formats.json_blocks import STEP, Scanner

_KEY_BYTES = 1024
_LAST_KEY = re.compile(rb'(?:\A|,)\s*+"([^"\\]*+)"\s*+:\s*+\Z')


def _no_array(source: str, path: str) -> InputError:
    return InputError(f"{source}: holds something other than an object with the array {path!r} (stream.records)")


class Envelopes(Scanner):
    """Takes objects one after another, or an array of them. `path` may be dotted."""

    def __init__(self, source: str, path: str) -> None:
        super().__init__(source)
        self._path = path
        # For each open object on the way to the array, the start of the path that leads to its members.
        self._prefixes: list[str] = []
        self._found = False
        # The depth at which the array, or the value that is being passed over, ends.
        self._until: int | None = None
        self._in_array = False
        # The end of the text since the last bracket.
        self._text = b""

    def lines(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        """The elements, one a line. Raises InputError if an envelope cannot be split."""
        for chunk in chunks:
            yield b"".join(self._elements(chunk))
        self.finish()

    def _elements(self, chunk: bytes) -> Iterator[bytes]:
        data, places, depths = self.scan(chunk)
        steps, text = STEP[data[places]], data.tobytes()
        brackets = places[steps != 0].tolist()

        @cache
        def closing(depth: int) -> list[int]:
            return [*places[(depths == depth) & (steps < 0)].tolist(), len(text)]

        @cache
        def in_lines(depth: int) -> bytes:
            lines = data.copy()
            lines[places[(depths == depth + 1) & (steps == 0)]] = ord("\n")
            return lines.tobytes()

        at, after = 0, depths[steps != 0].tolist()
        while at < len(text):
            if self._until is not None:
                end = closing(self._until)[bisect_left(closing(self._until), at)]
                if self._in_array:
                    yield in_lines(self._until)[at:end] + b"\n" * (end < len(text))
                self._until = None if end < len(text) else self._until
            else:
                number = bisect_left(brackets, at)
                end = brackets[number] if number < len(brackets) else len(text)
                if not self._prefixes and text[at:end].strip(b" \t\r,"):
                    raise _no_array(self.source, self._path)
                self._text = (self._text + text[at:end])[-_KEY_BYTES:]
                if end < len(text):
                    self._bracket(text[end : end + 1], after[number])
            at = end + 1

    def _bracket(self, bracket: bytes, depth: int) -> None:
        before, self._text = self._text, b""
        if not self._prefixes:
            if bracket == b"{":
                self._prefixes, self._found = [""], False
            elif depth > 1:
                raise _no_array(self.source, self._path)
        elif bracket in b"]}":
            self._prefixes.pop()
            if not self._prefixes and not self._found:
                raise _no_array(self.source, self._path)
        else:
            key = _LAST_KEY.search(before)
            path = self._prefixes[-1] + (key[1].decode(errors="replace") if key else "")
            if bracket == b"{" and self._path.startswith(f"{path}."):
                self._prefixes.append(f"{path}.")
            else:
                self._until, self._in_array = depth - 1, bracket == b"[" and path == self._path
                self._found |= self._in_array


def opened(envelopes: Sequence[object], path: str, source: str) -> list[object]:
    """The events of envelopes that are decoded already."""
    objects = [envelope if isinstance(envelope, Mapping) else None for envelope in envelopes]
    lists = pluck(partial(members, objects), path)
    if not all(isinstance(events, list | tuple) or getattr(events, "ndim", 0) == 1 for events in lists):
        raise _no_array(source, path)
    return [event for events in lists for event in events]


def envelope_cause(record: object, fields: Fields) -> str | None:
    """For a row that has no user: what to do, if the users are in an array inside it."""
    for path, first in _arrays(record, "", 3):
        advice = (
            f'has no user, but its array {path[:80]!a} holds events: set stream.records = "{ascii(path[:80])[1:-1]}"'
        )
        if _has_user(partial(members, [first]), fields):
            return advice
        for key, value in first.items():
            if _has_user(partial(members, [as_object(value)]), fields):
                return f"{advice}, and put {f'{key}.'[:80]!a} before the name of each field"
    return None


def _arrays(record: object, prefix: str, levels: int) -> Iterator[tuple[str, Mapping[Any, Any]]]:
    """The path and the first element of each array of objects."""
    for key, value in record.items() if isinstance(record, Mapping) and levels else ():
        if isinstance(value, list) and value and isinstance(value[0], Mapping):
            yield f"{prefix}{key}", value[0]
        elif isinstance(value, Mapping):
            yield from _arrays(value, f"{prefix}{key}.", levels - 1)


def _has_user(column: Callable[[str], list[Any]], fields: Fields) -> bool:
    names = fields.program.fields_of("user", fields.user) or [fields.user]
    return any(pluck(column, name)[0] is not None for name in names)
