"""Estimates what a window's distinct discovered keys take. Cells can spill, but a release needs those keys at once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from stream_dp.privacy.bounding.texts import Texts

_ONE_IN = 256
# What a release takes for each key beside its text and its totals: its hash, its place in an index, and its noise.
_KEY_BYTES = 96


class KeySample:
    """Keys are chosen by their hash, so every shard picks the same ones, and a key that recurs counts once."""

    def __init__(self) -> None:
        # For each (metric, window), the bytes of each chosen key by its hash.
        self._sizes: defaultdict[tuple[str, int], dict[int, int]] = defaultdict(dict)

    def add(self, metric: str, windows: Iterable[int], texts: Texts, bytes_of_totals: int) -> None:
        chosen = np.flatnonzero(texts.hashes % np.uint64(_ONE_IN) == 0)
        each = np.diff(texts.offsets)[chosen] + bytes_of_totals + _KEY_BYTES
        sizes = dict(zip(texts.hashes[chosen].tolist(), each.tolist(), strict=True))
        for window in windows:
            self._sizes[metric, window] |= sizes

    def merge(self, other: KeySample) -> None:
        for place, sizes in other._sizes.items():
            self._sizes[place] |= sizes

    def largest(self) -> tuple[int, str]:
        """The bytes of the window whose keys take most, and its metric."""
        totals = ((_ONE_IN * sum(sizes.values()), metric) for (metric, _), sizes in self._sizes.items())
        return max(totals, default=(0, ""))
