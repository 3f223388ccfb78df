"""What the shards of `run` and of `serve` both do: give a window's totals, and hold their users' carried state."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import TypeVar

import numpy as np

from stream_dp.errors import ShardsRecoveringError, blamed_on
from stream_dp.privacy.bounding.totals import Totals
from stream_dp.privacy.bounding.window_state import Bounder, Layout, bound_by_window
from stream_dp.privacy.noise.noisy import Record
from stream_dp.privacy.spending import spending_for
from stream_dp.privacy.spending.state import Carried, Close, Owner, State, States
from stream_dp.spec.revisions import metric_of
from stream_dp.store.ledger.journal_records import Partitions

R = TypeVar("R")
# The token that names a copy's state before a change, and the one that names it after.
Tokens = tuple[str, str]


class Shard(ABC):
    """Metrics go by the labels of their revisions. A change is refused unless the copy is as the caller believes."""

    def __init__(self, layouts: Mapping[str, Layout], own: Collection[int], partitions: int) -> None:
        self._layouts = layouts
        self._users = Partitions(partitions, tuple(own))
        self._copies: dict[str, tuple[str, dict[Carried, State]]] = {}

    @abstractmethod
    def _totals(self, metric: str, window: int, bound: Bounder) -> Totals:
        """The window's totals. Its cells are kept, in case they are asked for again."""

    def _holding(self, metric: str, window: int) -> AbstractContextManager[None]:
        """Meanwhile the shard has all of the window's events. A fault in getting them is not one metric's."""
        return nullcontext()

    def totals(self, windows: Sequence[tuple[str, int]]) -> list[Totals]:
        """For each (metric, window), of metrics whose windows stand alone."""
        assert not any(spending_for(self._layouts[label].metric).carries for label in {label for label, _ in windows})
        found = []
        for label, window in windows:
            with self._holding(label, window), blamed_on(label):
                found.append(self._totals(label, window, bound_by_window))
        return found

    def start(self, label: str, tokens: Tokens, windows: int) -> None:
        """Begin with empty states, for a period of so many windows."""
        spending = spending_for(self._layouts[label].metric)
        with blamed_on(label):
            states = {one: spending.new_state(one, windows) for one in spending.carries if one.owner == Owner.SHARDS}
        self._copies[metric_of(label)] = tokens[1], states

    def load(
        self, label: str, tokens: Tokens, carried: Carried, read: Callable[[Partitions], Iterable[Record]]
    ) -> None:
        """Records may be from other shards than today's, so only this one's users are taken from them."""
        is_own = np.isin(np.arange(self._users.total), self._users.own)
        with self._changing(label, tokens) as states:
            for record in read(self._users):
                rows = record["rows"]
                states[carried].apply({"rows": rows[is_own[rows[:, 0].view(np.uint64) % np.uint64(len(is_own))]]})

    def visit(self, label: str, tokens: Tokens, window: int, action: Callable[[States, Close], R]) -> R:
        with self._holding(label, window), self._changing(label, tokens) as states:
            return action(states, partial(self._totals, label, window))

    def record(
        self, label: str, tokens: Tokens, carried: Carried, snapshot: bool, write: Callable[[Record, Partitions], R]
    ) -> tuple[list[R], int]:
        """Write the state's changes, or all of it. Also returns what a snapshot takes."""
        with self._changing(label, tokens) as states:
            state = states[carried]
            return [write(record, self._users) for record in state.take_records(snapshot)], state.snapshot_bytes

    def drop(self, label: str) -> None:
        self._copies.pop(metric_of(label), None)

    @contextmanager
    def _changing(self, label: str, tokens: Tokens) -> Iterator[dict[Carried, State]]:
        """The copy is taken out meanwhile, so that a fault halfway through a change leaves none at all."""
        held, states = self._copies.pop(metric_of(label), (None, {}))
        if held != tokens[0]:
            raise ShardsRecoveringError("a shard was replaced, and must load its users' state again")
        with blamed_on(label):
            yield states
        self._copies[metric_of(label)] = tokens[1], states
