"""Exact bounded sums. They never leave the trusted processes: only `Noiser` turns them into a release."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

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

    @staticmethod
    def merge(totals: Sequence[Totals]) -> Totals:
        """Add up the totals of disjoint sets of users."""
        if len(totals) == 1:
            return totals[0]
        index = TextIndex()
        rows = [slice(None) if each.texts is None else index.add(each.texts) for each in totals]
        listed = totals[0].texts is None
        keys, width = totals[0].sums.shape
        sums = np.zeros((keys if listed else len(index.texts), width), np.int64)
        for each, at in zip(totals, rows, strict=True):
            sums[at] = np.clip(sums[at] + each.sums, -TOTAL_LIMIT, TOTAL_LIMIT)
        coarser = tuple(map(Totals.merge, zip(*(each.coarser for each in totals), strict=True)))
        offered, kept = sum(each.offered for each in totals), sum(each.kept for each in totals)
        return Totals(sums, None if listed else index.texts, coarser, offered, kept)
