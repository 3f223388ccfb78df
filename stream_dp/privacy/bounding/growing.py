"""An array that gains rows, without ever being held twice once it is large."""

from __future__ import annotations

import math
import mmap
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

_MAPPED_BYTES = 2**18
_HUGE_PAGE_BYTES, _ONE_HUGE_PAGE = 2**22, 2**21


class Growing:
    """A large `array` is mapped memory: rows cost nothing until they are written, and leave no hole in the heap."""

    def __init__(self, array: NDArray[Any]) -> None:
        self.array = array
        self._pages: mmap.mmap | None = None

    def __reduce__(self) -> tuple[type[Growing], tuple[NDArray[Any]]]:
        return Growing, (self.array,)

    @property
    def is_mapped(self) -> bool:
        return self._pages is not None

    def held_bytes(self, used: int) -> int:
        """With so many rows written."""
        size = self.array[:used].nbytes
        has_huge_pages = self._pages is not None and len(self._pages) >= _HUGE_PAGE_BYTES
        return size + (-size % _ONE_HUGE_PAGE if has_huge_pages else 0)

    def make_room(self, used: int, needed: int) -> None:
        """The first `used` rows are kept, and rows never written are zeros. Views from before are out of date."""
        if needed <= len(self.array):
            return
        dtype, row_shape = self.array.dtype, self.array.shape[1:]
        rows, row_bytes = max(needed, used + used // 4), dtype.itemsize * math.prod(row_shape)

        def over(memory: mmap.mmap | bytearray) -> NDArray[Any]:
            whole_rows = min(rows, len(memory) // row_bytes)
            return np.frombuffer(memory, dtype, whole_rows * math.prod(row_shape)).reshape(-1, *row_shape)

        mapped = rows * row_bytes >= _MAPPED_BYTES
        size = row_bytes * max(rows, 2 * used if mapped else 0)
        if size >= _HUGE_PAGE_BYTES:
            # Only then does the system align the mapping, so that huge pages stay whole when it moves.
            size += -size % _ONE_HUGE_PAGE
        if self._pages is not None:
            del self.array
            try:
                # Moves pages without copying them, unless something holds a view or the system lacks mremap.
                with suppress(BufferError, SystemError, AttributeError):
                    if len(self._pages) < rows * row_bytes:
                        self._pages.resize(size)
            finally:
                self.array = over(self._pages)
        if len(self.array) < rows:
            pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE) if mapped else None
            larger = over(pages or bytearray(size))
            larger[:used] = self.array[:used]
            self._pages, self.array = pages, larger
        if self._pages is not None and len(self._pages) >= _HUGE_PAGE_BYTES:
            with suppress(AttributeError, OSError):
                self._pages.madvise(mmap.MADV_HUGEPAGE)
