"""What the shards of `run` and of `serve` both do: give a window's totals, and hold their users' carried state."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import NamedTuple, TypeVar

from stream_dp.engine.memory.copies import WHOLE, Copy, Group
from stream_dp.engine.memory.held_back import Parts
from stream_dp.engine.memory.room import Room
from stream_dp.errors import ShardsRecoveringError, blamed_on
from stream_dp.privacy.bounding.keying import StandingOf
from stream_dp.privacy.bounding.open_windows import OpenWindows, totals_of
from stream_dp.privacy.bounding.sightings import Sightings
from stream_dp.privacy.bounding.slices import Slice
from stream_dp.privacy.bounding.totals import ShardTotals, Totals
from stream_dp.privacy.bounding.window_state import Bounder, Layout, bound_by_window
from stream_dp.privacy.entries.state import ENTRIES, Entries, Moment
from stream_dp.privacy.noise.noisy import Record
from stream_dp.privacy.spending import spending_for
from stream_dp.privacy.spending.state import Carried, Close, Owner, States
from stream_dp.spec.revisions import metric_of, sightings_label
from stream_dp.store.ledger.journal_records import Partitions

R = TypeVar("R")

_REPLACED = "a shard was replaced, and must load its users' state again"


class Turn(NamedTuple):
    """Which copy is changed, the token that names its state before the change, and the one that names it after."""

    copy: str
    was: str
    now: str


class Shard(ABC):
    """Metrics go by the labels of their revisions. A change is refused unless the copy is as the caller believes."""

    def __init__(
        self, layouts: Mapping[str, Layout], own: Collection[int], partitions: int, room: Room | None = None
    ) -> None:
        self._layouts, self._room = layouts, room or Room()
        self._users = Partitions(partitions, tuple(own))
        self._copies: dict[str, tuple[str, Copy]] = {}
        self._parts = Parts(self._room)

    @abstractmethod
    def _open_windows(self, metric: str, window: int) -> Sequence[OpenWindows]:
        """What holds the window's events, for each of the shard's partitions in turn."""

    def _holding(self, metric: str, window: int) -> AbstractContextManager[None]:
        """Meanwhile the shard has all of the window's events. A fault in getting them is not one metric's."""
        return nullcontext()

    def _slices(self, label: str, window: int, group: Group, bits: int) -> Iterator[tuple[int, Slice, OpenWindows]]:
        """The group's partitions, in at least 2**`bits` slices each. Those without events add nothing to a window."""
        partitions = zip(self._users.own, self._open_windows(label, window), strict=True)
        own = [each for each in partitions if group.partition in (None, each[0])]
        # If all are empty, one gives the totals their shape.
        for partition, windows in [each for each in own if each[1].holds(label, window)] or own[:1]:
            yield from ((partition, users, windows) for users in group.users.split(bits))

    def _bounded(self, label: str, window: int, group: Group, bound: Bounder) -> Iterator[Totals]:
        layout = self._layouts[label]
        _, entries = self._copies.get(sightings_label(metric_of(label)), (None, None))
        for partition, users, windows in self._slices(label, window, group, entries.bits if entries else 0):
            standing_of = _standing(entries, partition, users, window) if layout.metric.entry else None
            for held in windows.in_slices(label, window, users, self._room.slice_bytes):
                yield totals_of(layout, window, held, bound, standing_of)

    def _totals(self, label: str, window: int, group: Group, groups: int, bound: Bounder) -> ShardTotals:
        """Of one of so many groups. The window's cells are kept, in case they are asked for again."""
        return self._parts.gather(metric_of(label), self._bounded(label, window, group, bound), groups)

    def totals(self, windows: Sequence[tuple[str, int]]) -> list[ShardTotals]:
        """For each (metric, window), of metrics whose way of spending carries nothing."""
        for label in {label for label, _ in windows}:
            assert not spending_for(self._layouts[label].metric).carries
            self._parts.begin(metric_of(label))
        found = []
        for label, window in windows:
            with self._holding(label, window), blamed_on(label):
                found.append(self._totals(label, window, WHOLE, 1, bound_by_window))
        return found

    def hand_over(self, metric: str, name: str) -> Totals | None:
        """A part of totals that were held back, if it was by this shard."""
        return self._parts.hand_over(metric, name)

    def start(self, label: str, turn: Turn, windows: int) -> None:
        """Begin with empty states, for a period of so many windows."""
        spending = spending_for(self._layouts[label].metric)
        own = [carried for carried in spending.carries if carried.owner == Owner.SHARDS]
        with blamed_on(label):
            self._start(turn, lambda: {carried: spending.new_state(carried, windows) for carried in own})

    def start_entries(self, label: str, turn: Turn) -> None:
        metric = self._layouts[label].metric
        self._start(turn, lambda: {ENTRIES: Entries(metric)})

    def _start(self, turn: Turn, new_states: Callable[[], States]) -> None:
        self._copies[turn.copy] = turn.now, Copy(new_states, self._users, self._room)

    def load(self, label: str, turn: Turn, carried: Carried, read: Callable[[Partitions], Iterable[Record]]) -> None:
        with self._changing(label, turn) as copy:
            copy.load(carried, read(self._users))

    def take_in_sightings(self, label: str, turn: Turn, moment: Moment) -> None:
        """This comes before the window's totals."""
        window, seen = moment.window, sightings_label(label)

        def take_in(group: Group, states: States) -> None:
            sightings = (
                Sightings.of(held)
                for _, users, windows in self._slices(seen, window, group, 0)
                for held in windows.in_slices(seen, window, users, self._room.slice_bytes)
            )
            states[ENTRIES].take_in(moment, sightings)

        with self._holding(label, window), self._changing(label, turn) as copy:
            copy.make_room_for(window, partial(self._cells_in, seen, window))
            copy.change(take_in)

    def visit(self, label: str, turn: Turn, window: int, action: Callable[[States, Close], R]) -> list[R]:
        """An answer for each group of users."""
        with self._holding(label, window), self._changing(label, turn) as copy:
            self._parts.begin(metric_of(label))
            copy.make_room_for(window, partial(self._cells_in, label, window))
            groups = copy.groups
            return copy.change(
                lambda group, states: action(states, partial(self._totals, label, window, group, groups))
            )

    def _cells_in(self, label: str, window: int) -> int:
        return sum(windows.cells_in(label, window) for windows in self._open_windows(label, window))

    def record(
        self, label: str, turn: Turn, carried: Carried, snapshot: bool, write: Callable[[Record, Partitions], R]
    ) -> tuple[list[R], int]:
        """Write the state's changes, or all of it. Also returns what a snapshot takes."""
        with self._changing(label, turn) as copy:
            return copy.record(carried, snapshot, lambda record: write(record, self._users))

    def drop(self, copy: str) -> None:
        self._copies.pop(copy, None)

    @contextmanager
    def _changing(self, label: str, turn: Turn) -> Iterator[Copy]:
        """The copy is taken out meanwhile, so that a fault halfway through a change leaves none at all."""
        held, copy = self._copies.pop(turn.copy, (None, None))
        if copy is None or held != turn.was:
            raise ShardsRecoveringError(_REPLACED)
        with blamed_on(label):
            yield copy
        self._copies[turn.copy] = turn.now, copy


def _standing(copy: Copy | None, partition: int, users: Slice, window: int) -> StandingOf:
    entries: Entries | None = copy.read(partition, users)[ENTRIES] if copy else None
    if entries is None or entries.moment is None or entries.moment.window != window:
        raise ShardsRecoveringError(_REPLACED)
    return entries.standing
