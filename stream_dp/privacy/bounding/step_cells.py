"""The cells of one step of a rolling window, packed into a byte or two each.

A cell is known here by the number of its (user, slot) pair, and has a row of amounts: its events, then its measures.
"""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_dp.compiled import frozen
from stream_dp.privacy.bounding.kernels import planes

Integers = NDArray[np.int64]


class Cells(NamedTuple):
    pairs: Integers
    amounts: Integers


def combined(parts: Sequence[Cells], merging: np.ufunc) -> Cells:
    """One cell for each pair, in order."""
    pairs = np.concatenate([part.pairs for part in parts])
    # Sorting plain numbers is far quicker than `argsort`, so each pair carries its place in its low half.
    tagged = np.sort(pairs << 32 | np.arange(len(pairs)))
    pairs, order = tagged >> 32, tagged & (2**32 - 1)
    is_first = np.ones(len(pairs), np.bool_)
    np.not_equal(pairs[1:], pairs[:-1], out=is_first[1:])
    amounts = np.concatenate([part.amounts for part in parts]).take(order, axis=0)
    if is_first.all():
        return Cells(pairs, amounts)
    sums = Sums(amounts.shape[1], int(np.count_nonzero(is_first)), merging)
    sums.add(Cells(np.cumsum(is_first) - 1, amounts))
    return Cells(pairs.compress(is_first), sums.amounts.T)


class Sums:
    """The merged `amounts` of each of so many pairs, a column a pair."""

    def __init__(self, width: int, pairs: int, merging: np.ufunc) -> None:
        self._largest = merging is np.maximum
        self.amounts = np.zeros((width, pairs), np.int64)
        if self._largest:
            self.amounts[1:] = np.iinfo(np.int64).min

    def add(self, cells: Cells) -> None:
        # The kernel does not check its indices.
        assert cells.amounts.shape == (len(cells.pairs), len(self.amounts))
        assert cells.pairs.view(np.uint64).max(initial=0) < self.amounts.shape[1] or not len(cells.pairs)
        planes.merge_into(frozen(cells.pairs), frozen(cells.amounts.T), self._largest, self.amounts)

    def cells(self, pairs: Integers) -> Integers:
        """Of the pairs that have events. `pairs` has each one's user and slot."""
        cells = np.empty((np.count_nonzero(self.amounts[0]), 2 + len(self.amounts)), np.int64)
        planes.present_cells(frozen(pairs), self.amounts, cells)
        return cells


class Packed(NamedTuple):
    """Each column is cut into eight planes of bytes. Planes of zeros are left out, and the others compressed."""

    size: int
    data: bytes

    @classmethod
    def of(cls, cells: Cells) -> Packed:
        """Of at least one cell, with pairs in order."""
        columns = np.vstack([np.diff(cells.pairs, prepend=0), cells.amounts.T])
        data = np.empty(8 * (len(columns) + columns.size), np.uint8)
        # Planes have runs of one byte, and few longer repeats to search for.
        packer = zlib.compressobj(1, strategy=zlib.Z_RLE)
        used = planes.to_planes(frozen(columns), data)
        return cls(len(cells.pairs), packer.compress(data[:used].data) + packer.flush())

    def unpack(self, width: int) -> Cells:
        """`width` is how many amounts a cell has."""
        data, header = np.frombuffer(zlib.decompress(self.data), np.uint8), 8 * (width + 1)
        assert len(data) == header + self.size * np.count_nonzero(data[:header])
        planes.from_planes(data, columns := np.zeros((width + 1, self.size), np.int64))
        return Cells(columns[0], columns[1:].T)
