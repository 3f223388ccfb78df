"""Estimates what a window's distinct discovered keys take. Cells can spill, but a release needs those keys at once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from stream_dp.privacy.bounding.texts import Texts

_ONE_IN = 256
# What a release takes for each key beside its text: its hash, its place in an index, its sums and their noise.
_KEY_BYTES = 128


class KeySample:
    """Keys are chosen by their hash, so every shard picks the same ones, and a key that recurs counts once."""

    def __init__(self) -> None:
        # For each (metric, window), the length of each chosen key by its hash.
        self._lengths: defaultdict[tuple[str, int], dict[int, int]] = defaultdict(dict)

    def add(self, metric: str, windows: Iterable[int], texts: Texts) -> None:
        chosen = np.flatnonzero(texts.hashes % np.uint64(_ONE_IN) == 0)
        lengths = dict(zip(texts.hashes[chosen].tolist(), np.diff(texts.offsets)[chosen].tolist(), strict=True))
        for window in windows:
            self._lengths[metric, window] |= lengths

    def merge(self, other: KeySample) -> None:
        for place, lengths in other._lengths.items():
            self._lengths[place] |= lengths

    def largest(self) -> tuple[int, str]:
        """The bytes of the window whose keys take most, and its metric."""
        sizes = (
            (_ONE_IN * (sum(lengths.values()) + _KEY_BYTES * len(lengths)), metric)
            for (metric, _), lengths in self._lengths.items()
        )
        return max(sizes, default=(0, ""))
