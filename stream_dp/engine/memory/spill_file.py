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
from typing import Generic, TypeVar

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
        with open(self.file.descriptor, "rb", closefd=False) as reader:
            reader.seek(self.offset)
            value: T = pickle.load(reader)
        return value


Kept = InMemory[T] | OnDisk[T]


class SpillFile:
    """For one thread at a time. It is made by the first `put`."""

    def __init__(self, keep_if_full: bool = False) -> None:
        self._keep_if_full = keep_if_full
        self.descriptor, self._end = -1, 0

    def put(self, value: T) -> Kept[T]:
        try:
            return self._write(value)
        except OSError as error:
            fault = f"what does not fit in --memory cannot be written to {spill_folder()} ({error.strerror})"
            if not self._keep_if_full:
                raise CannotSpillError(
                    f"{fault}. Free some disk, set TMPDIR to a folder with more, or raise --memory. Nothing was spent "
                    "on unreleased windows"
                ) from None
            _warn_once(f"{fault}, so it stays in memory. Free some disk, or set TMPDIR to a folder with more")
            return InMemory(value)

    def _write(self, value: T) -> OnDisk[T]:
        if self.descriptor < 0:
            with tempfile.TemporaryFile(dir=spill_folder()) as file:
                self.descriptor = os.dup(file.fileno())
            weakref.finalize(self, os.close, self.descriptor)
        with open(self.descriptor, "wb", closefd=False) as writer:
            writer.seek(self._end)
            # From this protocol on, arrays are written and read with no copy between.
            pickle.dump(value, writer, protocol=5)
            writer.flush()
            offset, self._end = self._end, writer.tell()
        return OnDisk(self, offset)


@cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)
