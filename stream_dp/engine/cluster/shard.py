"""What the shards of `run` and of `serve` both do: give a window's totals, and debit their users for it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from stream_dp.privacy.bounding.totals import Totals
from stream_dp.privacy.bounding.window_state import Bounder, Layout, bound_by_window
from stream_dp.privacy.spending import spending_for
from stream_dp.privacy.spending.auto.debits import AutoDebits
from stream_dp.privacy.spending.auto.terms import Terms, Watch
from stream_dp.privacy.spending.debits import Debits


@dataclass(frozen=True, repr=False)
class Debited:
    """A window's totals and its debits, or all debits so far. `size` is how many rows that would be."""

    totals: Totals
    rows: NDArray[np.int64]
    size: int


class Shard(ABC):
    """A shard holds a copy of its users' debits. A token names the copy's state, and every change replaces it.

    If a window is debited here and its release then fails, the journal's token no longer matches, and the copy
    is loaded again. So nobody is debited twice, and no debit is forgotten.
    """

    def __init__(self, layouts: Mapping[str, Layout], own: Collection[int], partitions: int) -> None:
        self._layouts = layouts
        self._spending = {name: spending_for(layout.metric) for name, layout in layouts.items()}
        self._is_own = np.isin(np.arange(partitions), list(own))
        self._debits: dict[str, tuple[str, Debits]] = {}

    @abstractmethod
    def _totals(self, metric: str, window: int, bound: Bounder) -> Totals:
        """The window's totals. Its cells are kept, in case they are asked for again."""

    def totals(self, windows: Sequence[tuple[str, int]]) -> list[Totals]:
        """For each (metric, window), of metrics whose windows stand alone."""
        assert not any(self._spending[metric].carries for metric, _ in windows)
        return [self._totals(metric, window, bound_by_window) for metric, window in windows]

    def load_debits(self, metric: str, was: str | None, token: str, rows: NDArray[np.int64]) -> bool:
        """Apply one record of the journal: to the state named `was`, or with None to an empty one."""
        debits = self._spending[metric].new_debits() if was is None else self._take(metric, was)
        if debits is not None:
            debits.apply(rows[self._is_own[rows[:, 0].view(np.uint64) % np.uint64(len(self._is_own))]])
            self._debits[metric] = token, debits
        return debits is not None

    def survey(self, metric: str, window: int, was: str, token: str, watch: Watch) -> NDArray[np.int64] | None:
        """With automatic bounds: exact histograms for a profile that takes in this window. None is as for `debit`."""
        debits = self._take(metric, was)
        if not isinstance(debits, AutoDebits):
            return None
        self._totals(metric, window, partial(debits.observe, watch))
        self._debits[metric] = token, debits
        return debits.profile(watch)

    def debit(
        self, metric: str, window: int, was: str, token: str, snapshot: bool, terms: Terms | None = None
    ) -> Debited | None:
        """None if this copy is not in the state named `was`. Automatic bounds need the window's `terms`."""
        debits = self._take(metric, was)
        if debits is None:
            return None
        if isinstance(debits, AutoDebits):
            assert terms is not None
            debits.follow(terms)
        totals = self._totals(metric, window, debits.bound)
        self._debits[metric] = token, debits
        return Debited(totals, debits.take_record(snapshot), debits.size)

    def drop_debits(self, metric: str) -> None:
        self._debits.pop(metric, None)

    def _take(self, metric: str, token: str) -> Debits | None:
        """Removes it, so that a fault halfway through a change leaves no copy at all."""
        held, debits = self._debits.pop(metric, (None, None))
        return debits if held == token else None
