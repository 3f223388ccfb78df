"""A file for what does not fit in memory. That is exact data about users, so the file never has a name.

Only its owner may read it, and the system removes it once nothing in it is referred to, or the process ends in any way.
"""

from __future__ import annotations

import logging
import os
import pickle
import tempfile
import weakref
from dataclasses import dataclass
from functools import cache
from typing import Any, Generic, TypeVar

from stream_dp.errors import ServiceError

log = logging.getLogger(__name__)

T = TypeVar("T")


class CannotSpillError(ServiceError):
    """The disk is full, or the folder cannot be used."""


def spill_folder() -> str:
    """/tmp is often in memory itself."""
    return os.environ.get("TMPDIR") or "/var/tmp"


@dataclass(frozen=True, repr=False)
class InMemory(Generic[T]):
    value: T

    def get(self) -> T:
        return self.value


@dataclass(frozen=True, repr=False)
class OnDisk(Generic[T]):
    file: SpillFile
    offset: int

    def get(self) -> T:
        """A new copy each time."""
        value: T = self.file.read(self.offset)
        return value


Kept = InMemory[T] | OnDisk[T]


class SpillFile:
    """For one thread at a time. It is made by the first write."""

    def __init__(self, keep_if_full: bool = False) -> None:
        self._keep_if_full = keep_if_full
        self._descriptor, self._end = -1, 0

    def put(self, value: T) -> Kept[T]:
        try:
            return OnDisk(self, self.write(value))
        except CannotSpillError as error:
            if not self._keep_if_full:
                raise
            _warn_once(f"{error}. Until then it stays in memory")
            return InMemory(value)

    def read(self, offset: int) -> Any:
        with open(self._descriptor, "rb", closefd=False) as reader:
            reader.seek(offset)
            return pickle.load(reader)

    def write(self, value: object) -> int:
        """Returns the offset to `read` it from."""
        try:
            return self._write(value)
        except OSError as error:
            raise CannotSpillError(
                f"what does not fit in --memory cannot be written to {spill_folder()} ({error.strerror}). Nothing was "
                "spent on unreleased windows. Free some disk, set TMPDIR to a folder with more, or raise --memory"
            ) from None

    def _write(self, value: object) -> int:
        if self._descriptor < 0:
            with tempfile.TemporaryFile(dir=spill_folder()) as file:
                self._descriptor = os.dup(file.fileno())
            weakref.finalize(self, os.close, self._descriptor)
        with open(self._descriptor, "wb", closefd=False) as writer:
            writer.seek(self._end)
            # From this protocol on, arrays are written and read with no copy between.
            pickle.dump(value, writer, protocol=5)
            writer.flush()
            offset, self._end = self._end, writer.tell()
        return offset


@cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)
