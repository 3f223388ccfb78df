"""What the shards of `run` and of `serve` both do: give a window's totals, and hold their users' carried state."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from stream_dp.errors import ShardsRecoveringError, blamed_on
from stream_dp.privacy.bounding.keying import StandingOf
from stream_dp.privacy.bounding.open_windows import OpenWindows
from stream_dp.privacy.bounding.totals import Totals
from stream_dp.privacy.bounding.window_state import Bounder, Layout, bound_by_window
from stream_dp.privacy.entries.state import ENTRIES, Entries, Moment
from stream_dp.privacy.noise.noisy import Record
from stream_dp.privacy.spending import spending_for
from stream_dp.privacy.spending.state import Carried, Close, Owner, States
from stream_dp.spec.revisions import metric_of, sightings_label
from stream_dp.store.ledger.journal_records import Partitions

R = TypeVar("R")

_REPLACED = "a shard was replaced, and must load its users' state again"
# Totals of listed keys that have more numbers than this are merged as they come, so that few are held at once.
_FEW_NUMBERS = 2**12


class Turn(NamedTuple):
    """Which copy is changed, the token that names its state before the change, and the one that names it after."""

    copy: str
    was: str
    now: str


class Shard(ABC):
    """Metrics go by the labels of their revisions. A change is refused unless the copy is as the caller believes."""

    def __init__(self, layouts: Mapping[str, Layout], own: Collection[int], partitions: int) -> None:
        self._layouts = layouts
        self._users = Partitions(partitions, tuple(own))
        self._copies: dict[str, tuple[str, dict[Carried, Any]]] = {}

    @abstractmethod
    def _open_windows(self, metric: str, window: int) -> Sequence[OpenWindows]:
        """What holds the window's events, for each of the shard's partitions."""

    def _holding(self, metric: str, window: int) -> AbstractContextManager[None]:
        """Meanwhile the shard has all of the window's events. A fault in getting them is not one metric's."""
        return nullcontext()

    def _totals(self, label: str, window: int, bound: Bounder) -> Totals:
        """The window's totals. Its cells are kept, in case they are asked for again."""
        standing_of, totals = self._standing(label, window), []
        partitions = self._open_windows(label, window)
        # Partitions without events add nothing. If all are empty, one gives the totals their shape.
        for windows in [each for each in partitions if each.holds(label, window)] or partitions[:1]:
            totals.append(windows.totals(label, window, bound, standing_of))
            if totals[-1].texts is None and totals[-1].sums.size > _FEW_NUMBERS:
                totals = [Totals.merge(totals)]
        return Totals.merge(totals)

    def _standing(self, label: str, window: int) -> StandingOf | None:
        if not self._layouts[label].metric.entry:
            return None
        _, states = self._copies.get(sightings_label(metric_of(label)), (None, {}))
        entries: Entries | None = states.get(ENTRIES)
        if entries is None or entries.moment is None or entries.moment.window != window:
            raise ShardsRecoveringError(_REPLACED)
        return entries.standing

    def totals(self, windows: Sequence[tuple[str, int]]) -> list[Totals]:
        """For each (metric, window), of metrics whose way of spending carries nothing."""
        assert not any(spending_for(self._layouts[label].metric).carries for label in {label for label, _ in windows})
        found = []
        for label, window in windows:
            with self._holding(label, window), blamed_on(label):
                found.append(self._totals(label, window, bound_by_window))
        return found

    def start(self, label: str, turn: Turn, windows: int) -> None:
        """Begin with empty states, for a period of so many windows."""
        spending = spending_for(self._layouts[label].metric)
        with blamed_on(label):
            states = {one: spending.new_state(one, windows) for one in spending.carries if one.owner == Owner.SHARDS}
        self._copies[turn.copy] = turn.now, states

    def start_entries(self, label: str, turn: Turn) -> None:
        self._copies[turn.copy] = turn.now, {ENTRIES: Entries(self._layouts[label].metric)}

    def load(self, label: str, turn: Turn, carried: Carried, read: Callable[[Partitions], Iterable[Record]]) -> None:
        """Records may be from other shards than today's, so only this one's users are taken from them."""
        is_own = np.isin(np.arange(self._users.total), self._users.own)
        with self._changing(label, turn) as states:
            for record in read(self._users):
                rows = record["rows"]
                own = rows[is_own[rows[:, 0].view(np.uint64) % np.uint64(len(is_own))]]
                states[carried].apply({**record, "rows": own})

    def take_in_sightings(self, label: str, turn: Turn, moment: Moment) -> None:
        """This comes before the window's totals."""
        window = moment.window
        with self._holding(label, window), self._changing(label, turn) as states:
            states[ENTRIES].take_in(
                moment, (each.sightings(label, window) for each in self._open_windows(label, window))
            )

    def visit(self, label: str, turn: Turn, window: int, action: Callable[[States, Close], R]) -> R:
        with self._holding(label, window), self._changing(label, turn) as states:
            return action(states, partial(self._totals, label, window))

    def record(
        self, label: str, turn: Turn, carried: Carried, snapshot: bool, write: Callable[[Record, Partitions], R]
    ) -> tuple[list[R], int]:
        """Write the state's changes, or all of it. Also returns what a snapshot takes."""
        with self._changing(label, turn) as states:
            state = states[carried]
            return [write(record, self._users) for record in state.take_records(snapshot)], state.snapshot_bytes

    def drop(self, copy: str) -> None:
        self._copies.pop(copy, None)

    @contextmanager
    def _changing(self, label: str, turn: Turn) -> Iterator[dict[Carried, Any]]:
        """The copy is taken out meanwhile, so that a fault halfway through a change leaves none at all."""
        held, states = self._copies.pop(turn.copy, (None, {}))
        if held != turn.was:
            raise ShardsRecoveringError(_REPLACED)
        with blamed_on(label):
            yield states
        self._copies[turn.copy] = turn.now, states
