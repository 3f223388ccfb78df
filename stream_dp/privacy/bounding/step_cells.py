"""The cells of one step of a rolling window, packed into a byte or two each.

A cell is known here by the number of its (user, slot) pair, and has a row of amounts: its events, then its measures.
"""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]


class Cells(NamedTuple):
    pairs: Integers
    amounts: Integers


def combined(parts: Sequence[Cells], merging: np.ufunc) -> Cells:
    """One cell for each pair, in order."""
    pairs = np.concatenate([part.pairs for part in parts])
    order = np.argsort(pairs, kind="stable")
    pairs, amounts = pairs[order], np.concatenate([part.amounts for part in parts])[order]
    starts = np.flatnonzero(np.diff(pairs, prepend=-1))
    events, measures = np.add.reduceat(amounts[:, :1], starts), merging.reduceat(amounts[:, 1:], starts)
    return Cells(pairs[starts], np.hstack([events, measures]))


class Packed(NamedTuple):
    """Each column is cut into eight planes of bytes. Planes of zeros are left out, and the others compressed."""

    size: int
    data: bytes

    @classmethod
    def of(cls, cells: Cells) -> Packed:
        """Of at least one cell, with pairs in order."""
        columns = np.vstack([np.diff(cells.pairs, prepend=0), cells.amounts.T])
        # The sign moves to the lowest bit, so that small numbers of either sign have high bytes of zero.
        folded = np.ascontiguousarray((columns << 1) ^ (columns >> 63), "<i8")
        planes = folded.view(np.uint8).reshape(len(columns), -1, 8).transpose(0, 2, 1)
        used = planes.any(axis=2)
        return cls(len(cells.pairs), zlib.compress(used.tobytes() + planes[used].tobytes(), 1))

    def unpack(self, width: int) -> Cells:
        """`width` is how many amounts a cell has."""
        data, header = np.frombuffer(zlib.decompress(self.data), np.uint8), 8 * (width + 1)
        folded = np.zeros((width + 1, self.size), "<u8")
        planes = folded.view(np.uint8).reshape(width + 1, -1, 8).transpose(0, 2, 1)
        planes[data[:header].reshape(-1, 8) > 0] = data[header:].reshape(-1, self.size)
        columns = (folded >> np.uint64(1)).astype(np.int64) ^ -(folded & np.uint64(1)).astype(np.int64)
        return Cells(np.cumsum(columns[0]), columns[1:].T)
