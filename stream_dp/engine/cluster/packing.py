"""A small call to a Ray actor, and its answer, each as one string of bytes.

Ray serialises every argument apart, and slowly. That is half of what a call costs, and `serve` makes one for each shard
and window. A value with large arrays is left to Ray, which passes those on without copying them.
"""

from __future__ import annotations

import pickle
from concurrent.futures import Future
from typing import Any

_LARGE_BYTES = 2**16

# Pickled, or else as it was, alone in a list.
Packed = bytes | list[Any]


def pack(value: object) -> Packed:
    large: list[pickle.PickleBuffer] = []

    def is_small(buffer: pickle.PickleBuffer) -> bool:
        if memoryview(buffer).nbytes > _LARGE_BYTES:
            large.append(buffer)
        return not large

    try:
        pickled = pickle.dumps(value, protocol=5, buffer_callback=is_small)
    except (pickle.PicklingError, AttributeError):
        # Only Ray's own pickler takes a function that has no name in a module.
        return [value]
    return [value] if large else pickled


def unpack(packed: Packed) -> Any:
    return pickle.loads(packed) if isinstance(packed, bytes) else packed[0]


def unpacking(call: Future[Packed]) -> Future[Any]:
    """The call's answer, unpacked. An error that came in its place stays as it is."""
    answer: Future[Any] = Future()

    def pass_on(done: Future[Packed]) -> None:
        # Naming `call` here would make a cycle, and keep the answer's memory until the next collection of garbage.
        try:
            packed = done.result()
            answer.set_result(packed if isinstance(packed, Exception) else unpack(packed))
        except Exception as error:
            answer.set_exception(error)

    call.add_done_callback(pass_on)
    return answer
