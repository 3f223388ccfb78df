"""Divides a window's cells among slices of its users, so that bounding one slice at a time needs little memory.

A user is always whole in one slice, and is bounded alone. So how a window is divided leaves no trace in its totals.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_dp.privacy.bounding.cell_table import Integers
from stream_dp.privacy.bounding.kernels.cells import USER
from stream_dp.privacy.bounding.kernels.grouping import group
from stream_dp.privacy.bounding.timed_rows import only_rows
from stream_dp.privacy.bounding.window_state import Layout, Snapshot, only_cells

_MOST_BITS = 12
# Multiplying by this carries every bit of a user's hash into the highest ones. No hash table may use the same
# number, or a slice's users would crowd into one corner of it.
_SPREAD = np.uint64(0xD6E8FEB86659FD93)
# At its peak, bounding one level takes about so many bytes for each byte of the cells, and of their discovered keys.
_TIMES_CELLS, _TIMES_KEYS = 6, 3
# Cells of up to so many bytes are sorted into their slices in one pass. More are picked out a slice at a time.
_COPIED_AT_ONCE = 32 * 2**20


class Slice(NamedTuple):
    """The users who have this `number` among 2**`bits` slices."""

    bits: int
    number: int

    def split(self, bits: int) -> list[Slice]:
        """Its parts among 2**`bits` slices, or itself if it is as fine already."""
        more = max(bits - self.bits, 0)
        return [Slice(self.bits + more, self.number << more | low) for low in range(1 << more)]

    def at(self, bits: int) -> Slice:
        """The slice among 2**`bits` that it is part of, or itself if it is as coarse already."""
        fewer = max(self.bits - bits, 0)
        return Slice(self.bits - fewer, self.number >> fewer)


EVERYONE = Slice(0, 0)


def slice_numbers(users: Integers, bits: int) -> NDArray[np.uint16]:
    spread = users.view(np.uint64) * _SPREAD
    spread >>= np.uint64(64 - _MOST_BITS)
    return spread.astype(np.uint16) >> np.uint16(_MOST_BITS - bits)


def bits_to_fit(size: float, most: float) -> int:
    """Among 2**bits slices, each has at most `most` of this size."""
    return min(math.ceil(math.log2(max(size / most, 1))), _MOST_BITS)


def bytes_to_close(layout: Layout, held: Snapshot) -> int:
    keys = 0 if held.texts is None else held.texts.data.nbytes + layout.bytes_a_key * len(held.texts)
    return (_TIMES_CELLS * held.cells.nbytes + _TIMES_KEYS * keys) * (1 + len(layout.coarser))


def in_slices(layout: Layout, held: Snapshot, users: Slice, bits: int) -> Iterator[tuple[Slice, Snapshot]]:
    """What an open window holds of each part of `users`, among 2**`bits` slices."""
    slices = users.split(bits)
    if slices == [EVERYONE]:
        yield EVERYONE, held
        return
    numbers = slice_numbers(held.cells[:, USER], slices[0].bits)
    if len(slices) > 1 and held.texts is None and held.cells.nbytes <= _COPIED_AT_ONCE:
        [cells], starts = group(numbers, 1 << slices[0].bits, held.cells)
        yield from ((each, Snapshot(cells[starts[each.number] : starts[each.number + 1]], None)) for each in slices)
        return
    for each in slices:
        yield each, _only(layout, held, numbers == each.number)


def _only(layout: Layout, held: Snapshot, kept: NDArray[np.bool_]) -> Snapshot:
    if held.texts is None:
        return Snapshot(np.compress(kept, held.cells, axis=0), None)
    if layout.holds_timed_rows:
        return only_rows(held, kept)
    return Snapshot(*only_cells(layout.while_open, held, kept))
