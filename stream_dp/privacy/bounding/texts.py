"""Keys as columns of bytes, and an index that numbers them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_dp.compiled import frozen
from stream_dp.privacy.bounding.growing import Growing
from stream_dp.privacy.bounding.kernels import texts as kernels
from stream_dp.privacy.bounding.kernels.siphash import siphash


@dataclass(frozen=True)
class Texts:
    """Text i is the UTF-8 in data[offsets[i]:offsets[i + 1]]. `hashes` are under the stream's secret."""

    offsets: NDArray[np.int64]
    data: NDArray[np.uint8]
    hashes: NDArray[np.uint64]

    @classmethod
    def hashed(cls, secret: bytes, offsets: NDArray[np.int64], data: NDArray[np.uint8]) -> Texts:
        return cls(offsets, data, siphash(secret, offsets, data))

    @classmethod
    def of(cls, secret: bytes, texts: Sequence[str]) -> Texts:
        encoded = [text.encode() for text in texts]
        offsets = _offsets(np.fromiter(map(len, encoded), np.int64, len(encoded)))
        return cls.hashed(secret, offsets, np.frombuffer(b"".join(encoded), np.uint8))

    def __len__(self) -> int:
        return len(self.hashes)

    def take(self, positions: NDArray[np.integer[Any]]) -> Texts:
        offsets, data = gathered(self.data, self.offsets[positions], self.offsets[positions + 1])
        return Texts(offsets, data, self.hashes[positions])

    def only(self, positions: NDArray[np.int32]) -> tuple[Texts, NDArray[np.int32]]:
        """The texts that `positions` names, and its positions among those. A position of -1 names none, and stays."""
        used: NDArray[Any]
        if len(self) > 16 * positions.size:
            used = np.unique(positions[positions >= 0])
            renumbered = np.where(positions < 0, -1, np.searchsorted(used, positions))
        else:
            present = np.bincount(positions.ravel() + 1, minlength=len(self) + 1)[1:] > 0
            used, renumbered = np.flatnonzero(present), np.append(np.cumsum(present) - 1, -1)[positions]
        return self.take(used), renumbered.astype(np.int32)

    def decode(self) -> list[str]:
        data, offsets = self.data.tobytes(), self.offsets.tolist()
        return [data[offsets[i] : offsets[i + 1]].decode() for i in range(len(self))]

    @staticmethod
    def concatenate(columns: Sequence[Texts]) -> Texts:
        return Texts(
            _offsets(np.concatenate([np.diff(texts.offsets) for texts in columns])),
            np.concatenate([texts.data[texts.offsets[0] : texts.offsets[-1]] for texts in columns]),
            np.concatenate([texts.hashes for texts in columns]),
        )


def _offsets(lengths: NDArray[np.int64]) -> NDArray[np.int64]:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def gathered(
    data: NDArray[np.uint8], starts: NDArray[np.int64], ends: NDArray[np.int64]
) -> tuple[NDArray[np.int64], NDArray[np.uint8]]:
    """Each data[starts[i]:ends[i]], laid end to end: their offsets, and their bytes."""
    offsets = _offsets(ends - starts)
    content = np.empty(offsets[-1], np.uint8)
    kernels.gather(frozen(data), starts, offsets, content)
    return offsets, content


def grown(array: NDArray[Any], used: int, needed: int) -> NDArray[Any]:
    if needed <= len(array):
        return array
    larger = np.empty((max(needed, 2 * len(array)), *array.shape[1:]), array.dtype)
    larger[:used] = array[:used]
    return larger


class TextIndex:
    """Numbers distinct texts in the order in which they first come."""

    def __init__(self) -> None:
        self._table = np.zeros(2, np.uint32)
        self._offsets = np.zeros(1, np.int64)
        self._data = Growing(np.empty(0, np.uint8))
        self._hashes = np.empty(0, np.uint64)
        self._size = 0

    @property
    def texts(self) -> Texts:
        offsets = self._offsets[: self._size + 1]
        return Texts(offsets, self._data.array[: offsets[-1]], self._hashes[: self._size])

    @property
    def size(self) -> int:
        return self._size

    @property
    def bytes(self) -> int:
        return int(self._offsets[self._size])

    @property
    def held_bytes(self) -> int:
        return self._data.held_bytes(self.bytes) + 16 * self._size + self._table.nbytes

    def find(self, texts: Texts) -> NDArray[np.int32]:
        """Each text's number, or -1."""
        return self._look_up(texts, add=False)

    def add(self, texts: Texts) -> NDArray[np.int32]:
        most, used = self._size + len(texts), self.bytes
        self._offsets = grown(self._offsets, self._size + 1, most + 1)
        self._hashes = grown(self._hashes, self._size, most)
        self._data.make_room(used, used + int(texts.offsets[-1] - texts.offsets[0]))
        if 2 * most > len(self._table):
            self._table = np.zeros(1 << (2 * most).bit_length(), np.uint32)
            kernels.index_hashes(self._table, self._hashes, self._size)
        return self._look_up(texts, add=True)

    def _look_up(self, texts: Texts, add: bool) -> NDArray[np.int32]:
        found = np.empty(len(texts), np.int32)
        known = (self._offsets, self._data.array, self._hashes)
        asked = (frozen(texts.offsets), frozen(texts.data), frozen(texts.hashes))
        self._size = kernels.look_up(self._table, known, self._size, asked, add, found)
        return found
