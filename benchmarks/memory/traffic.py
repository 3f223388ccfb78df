"""Counts the bytes that this process exchanges with Ray, Redis and a storage folder.

The system's own counters cannot: Ray passes large values through shared memory.
"""

from __future__ import annotations

import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

from stream_dp.store.storage.backends import Folder


@contextmanager
def counting_traffic() -> Iterator[list[int]]:
    """Yields a list that gets the size of each message, in either direction."""
    # Ray must be imported only once it is confined.
    from ray._private.serialization import SerializationContext

    sizes: list[int] = []

    def counted(method: Callable[..., Any], size: Callable[[tuple[Any, ...], Any], int]) -> Callable[..., Any]:
        def call(self: object, *args: Any, **kwargs: Any) -> Any:
            sizes.append(size(args, result := method(self, *args, **kwargs)))
            return result

        return call

    # Each gives a message's size from a call's arguments and result. Only Redis is reached through Python's sockets.
    measures: dict[tuple[type, str], Callable[[tuple[Any, ...], Any], int]] = {
        (SerializationContext, "serialize"): lambda _, packed: packed.total_bytes,
        (SerializationContext, "deserialize_objects"): lambda args, _: sum(len(data or b"") for data, *_ in args[0]),
        (socket.socket, "sendall"): lambda args, _: len(args[0]),
        (socket.socket, "recv"): lambda _, data: len(data),
        (socket.socket, "recv_into"): lambda _, count: count,
        (Folder, "write"): lambda args, _: len(args[1]),
        (Folder, "read"): lambda _, data: len(data),
    }
    with ExitStack() as stack:
        for (owner, name), size in measures.items():
            stack.enter_context(patch.object(owner, name, counted(getattr(owner, name), size)))
        yield sizes
