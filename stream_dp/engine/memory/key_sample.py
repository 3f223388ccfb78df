"""Estimates what a window's distinct discovered keys take. Cells can spill, but a release needs those keys at once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np

from stream_dp.privacy.bounding.cell_table import Integers
from stream_dp.privacy.bounding.open_windows import OpenWindows
from stream_dp.privacy.bounding.texts import Texts
from stream_dp.privacy.bounding.window_state import Layout

_ONE_IN = 256
# What a release takes for each key beside its text and its totals: its hash, its place in an index, and its noise.
_KEY_BYTES = 96
# An estimate stands until its window's number of keys has changed by this part.
_WORTH_ESTIMATING = 1 / 32


def _chosen(texts: Texts) -> Integers:
    return np.flatnonzero(texts.hashes % np.uint64(_ONE_IN) == 0)


class KeySample:
    """Keys are chosen by their hash, so every shard picks the same ones, and a key that recurs counts once."""

    def __init__(self) -> None:
        # For each (metric, window), the bytes of each chosen key by its hash.
        self._sizes: defaultdict[tuple[str, int], dict[int, int]] = defaultdict(dict)

    def add(self, metric: str, windows: Iterable[int], texts: Texts, bytes_of_totals: int) -> None:
        chosen = _chosen(texts)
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


class TotalsEstimate:
    """The `size` of the largest totals of discovered keys that a release will make of a shard's open windows.

    With many buckets they take far more than the cells do. A key counts once, however many partitions have it.
    """

    def __init__(self, layouts: Mapping[str, Layout]) -> None:
        self._layouts = layouts
        # For each (metric, window): the keys of all partitions when it was last estimated, and the bytes found then.
        self._estimates: dict[tuple[str, int], tuple[int, int]] = {}

    @property
    def size(self) -> int:
        return max((size for _, size in self._estimates.values()), default=0)

    def update(self, partitions: Iterable[OpenWindows]) -> None:
        found: defaultdict[tuple[str, int], list[Texts]] = defaultdict(list)
        for metric, window, texts in (each for windows in partitions for each in windows.discovered_keys()):
            found[metric, window].append(texts)
        self._estimates = {place: self._estimate(place, texts) for place, texts in found.items()}

    def _estimate(self, place: tuple[str, int], by_partition: list[Texts]) -> tuple[int, int]:
        keys, (keys_before, size) = sum(map(len, by_partition)), self._estimates.get(place, (0, 0))
        if abs(keys - keys_before) <= _WORTH_ESTIMATING * keys_before:
            return keys_before, size
        sample = np.unique(np.concatenate([texts.hashes[_chosen(texts)] for texts in by_partition]))
        return keys, _ONE_IN * len(sample) * self._layouts[place[0]].bytes_a_key
