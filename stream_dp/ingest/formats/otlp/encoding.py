"""What the two encodings of OTLP have in common.

A request is resources that hold scopes that hold records. Each is cut out as bytes and decoded by itself, so
that a damaged record spoils no other, and a request is never held decoded as a whole.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal, Protocol

Part = Literal["resource", "scope", "record"]
Scopes = Iterator[tuple[bytes, Iterable[bytes]]]
Resources = Iterator[tuple[bytes, Scopes]]

# How many values may be passed over to cut a request. One of real records, at the size limit, has fewer.
MAX_VALUES = 4_000_000

# The cell for a map, or for a list inside a list. No kind of field takes it.
COMPOUND = object()


class Encoding(Protocol):
    """What the module of an encoding provides. Decoded parts have the protocol's field names."""

    CONTENT_TYPE: str

    def cut(self, body: bytes) -> Resources:
        """Raises InputError if the envelope is damaged."""

    def decode(self, part: Part, data: bytes) -> Any:
        """None if it is damaged."""

    def cell(self, value: Any) -> Any:
        """An `AnyValue` as a Python value."""

    def members(self, value: Any) -> Mapping[str, Any]:
        """The entries of an `AnyValue` that is a map, and none for any other."""

    def response(self, rejected: int, message: str) -> bytes:
        """An `ExportLogsServiceResponse`: a full success if there is no message."""

    def status(self, message: str) -> bytes:
        """A `google.rpc.Status`."""
