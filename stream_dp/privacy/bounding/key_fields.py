"""Cuts keys into their fields, and joins fields into other keys, without decoding either."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_dp.privacy.bounding.texts import Texts, gathered
from stream_dp.spec.text import KEY_SEPARATOR

_SEPARATOR = np.uint8(ord(KEY_SEPARATOR))


class KeyFields(NamedTuple):
    """Field j of key i is data[starts[i, j]:ends[i, j]]."""

    data: NDArray[np.uint8]
    starts: NDArray[np.int64]
    ends: NDArray[np.int64]

    @classmethod
    def of(cls, keys: Texts, width: int) -> KeyFields:
        """No field holds the separator, so every key has exactly one between each two of its fields."""
        data = keys.data[: keys.offsets[-1]]
        separators = np.flatnonzero(data == _SEPARATOR).reshape(len(keys), width - 1)
        starts = np.column_stack([keys.offsets[:-1], separators + 1])
        return cls(data, starts, np.column_stack([separators, keys.offsets[1:]]))

    @classmethod
    def side_by_side(cls, parts: Sequence[KeyFields]) -> KeyFields:
        shifts = np.cumsum([0, *(len(part.data) for part in parts[:-1])])
        return cls(
            np.concatenate([part.data for part in parts]),
            np.hstack([part.starts + shift for part, shift in zip(parts, shifts, strict=True)]),
            np.hstack([part.ends + shift for part, shift in zip(parts, shifts, strict=True)]),
        )

    def joined(self, columns: Sequence[int], secret: bytes) -> Texts:
        """The keys that have only these fields."""
        data = np.append(self.data, _SEPARATOR)
        # The pieces of a key are its fields, with the separator at the end of `data` between them.
        starts = np.full((len(self.starts), 2 * len(columns) - 1), len(data) - 1, np.int64)
        ends = starts + 1
        starts[:, ::2], ends[:, ::2] = self.starts[:, columns], self.ends[:, columns]
        offsets, content = gathered(data, starts.reshape(-1), ends.reshape(-1))
        return Texts.hashed(secret, offsets[:: starts.shape[1]].copy(), content)
