"""Exact bounded sums. They never leave the trusted processes: only `Noiser` turns them into a release."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from stream_dp.privacy.bounding.growing import Growing
from stream_dp.privacy.bounding.parts import TOTAL_LIMIT
from stream_dp.privacy.bounding.texts import TextIndex, Texts


@dataclass(frozen=True, repr=False)
class Totals:
    """A row of steps for each listed key, or for each of `texts` if keys are discovered.

    `coarser` has the same for each level of the metric's `totals`. `offered` and `kept` are the events before and
    after fixed bounds, for the operator alone.
    """

    sums: NDArray[np.int64]
    texts: Texts | None = None
    coarser: tuple[Totals, ...] = ()
    offered: float = 0.0
    kept: float = 0.0

    @property
    def levels(self) -> tuple[Totals, ...]:
        return self, *self.coarser

    @property
    def held_bytes(self) -> int:
        return sum(
            level.sums.nbytes + (0 if level.texts is None else level.texts.data.nbytes + 16 * len(level.texts))
            for level in self.levels
        )

    def part(self, number: int, count: int) -> Totals:
        """One of so many that merge into these. Each has some of the discovered keys, and the first has all else."""
        coarser, is_first = tuple(level.part(number, count) for level in self.coarser), number == 0
        offered, kept = self.offered * is_first, self.kept * is_first
        if self.texts is None:
            return Totals(self.sums * is_first, None, coarser, offered, kept)
        rows = np.arange(len(self.texts) * number // count, len(self.texts) * (number + 1) // count)
        return Totals(self.sums[rows], self.texts.take(rows), coarser, offered, kept)

    @staticmethod
    def merge(totals: Iterable[Totals], also: Sequence[Texts | None] = ()) -> Totals:
        """Add up the totals of disjoint sets of users, of which there is at least one.

        `also` is empty, or has for each level the discovered keys that get a row even if nobody has them.
        """
        merged = Merged()
        for each in totals:
            merged.add(each)
        if also:
            finest, *coarser = map(_zeros_for, merged.totals.levels, also)
            merged.add(replace(finest, coarser=tuple(coarser)))
        return merged.totals


def _zeros_for(level: Totals, keys: Texts | None) -> Totals:
    return Totals(np.zeros((len(level.sums if keys is None else keys), level.sums.shape[1]), np.int64), keys)


@dataclass(frozen=True)
class HeldBack:
    """Stands for a shard's totals that are too large to hand over at once. It keeps their parts under these names."""

    names: tuple[str, ...]


ShardTotals = Totals | HeldBack


class Merged:
    """The sum of totals that come one at a time. None is changed, and the first is copied only if a second comes."""

    def __init__(self) -> None:
        self._first: Totals | None = None
        self._levels: list[_MergedLevel] = []
        self._offered = self._kept = 0.0

    @property
    def is_empty(self) -> bool:
        return self._first is None and not self._levels

    def add(self, totals: Totals) -> None:
        self._offered, self._kept = self._offered + totals.offered, self._kept + totals.kept
        if self.is_empty:
            self._first = totals
            return
        if self._first is not None:
            self._levels, self._first = list(map(_MergedLevel, self._first.levels)), None
        for level, more in zip(self._levels, totals.levels, strict=True):
            level.add(more)

    @property
    def totals(self) -> Totals:
        """A view that is valid until the next `add`."""
        if self._first is not None:
            return self._first
        finest, *coarser = (level.totals for level in self._levels)
        return Totals(finest.sums, finest.texts, tuple(coarser), self._offered, self._kept)


class _MergedLevel:
    def __init__(self, first: Totals) -> None:
        self._index = None if first.texts is None else TextIndex()
        self._keys = len(first.sums) if first.texts is None else 0
        self._sums = Growing(np.zeros((self._keys, first.sums.shape[1]), np.int64))
        self.add(first)

    def add(self, more: Totals) -> None:
        rows: NDArray[np.int32] | slice = slice(self._keys)
        if self._index is not None and more.texts is not None:
            rows = self._index.add(more.texts)
            before, self._keys = self._keys, self._index.size
            self._sums.make_room(before, self._keys)
        self._sums.array[rows] = np.clip(self._sums.array[rows] + more.sums, -TOTAL_LIMIT, TOTAL_LIMIT)

    @property
    def totals(self) -> Totals:
        return Totals(self._sums.array[: self._keys], self._index.texts if self._index else None)
