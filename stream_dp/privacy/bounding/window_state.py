"""What is kept about users while a window is open: one cell for each (user, key, bucket) that has events."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_dp.compiled import frozen
from stream_dp.privacy.bounding import lattice
from stream_dp.privacy.bounding.accumulators import Accumulator, accumulator_for
from stream_dp.privacy.bounding.batch import Batch
from stream_dp.privacy.bounding.cell_table import CellTable
from stream_dp.privacy.bounding.kernels import bounding, cells
from stream_dp.privacy.bounding.kernels.grouping import Owners
from stream_dp.privacy.bounding.keying import Keying
from stream_dp.privacy.bounding.parts import STEP, Gate, Kind, Part, old_cap, parts_of, total_width
from stream_dp.privacy.bounding.projection import Projection
from stream_dp.privacy.bounding.texts import TextIndex, Texts
from stream_dp.privacy.bounding.totals import Totals
from stream_dp.spec.metric import Level, Metric
from stream_dp.spec.model import Spec
from stream_dp.spec.revisions import metric_of

Integers = NDArray[np.int64]


@dataclass(frozen=True)
class Layout:
    """What follows from a metric's definition, worked out once for all its windows.

    `coarser` has each level of its `totals`, and the way from the metric's keys to that level's.
    """

    level: Level
    keys: int
    parts: dict[Kind, Part]
    edges: NDArray[np.float64]
    bounds: bounding.Bounds
    accumulator: Accumulator
    coarser: tuple[tuple[Layout, Projection], ...] = ()
    # Of a coarser level: whether it counts a row once, though `each` makes several events of it.
    by_row: bool = False
    # The windows before this one keep `old_cap`.
    old_cap_before: int = 0
    # With `steps` or `entry`, cells get their keys only when the window closes.
    keying: Keying | None = None
    # Whether this stands for the metric's `sightings`, and not for the events that it counts.
    of_sightings: bool = False

    @property
    def metric(self) -> Metric:
        return self.level.metric

    @classmethod
    def with_totals(cls, spec: Spec, name: str, secret: bytes) -> Layout:
        metric = spec.metrics[name]
        listed, coarser = spec.listed_keys(name) if metric.totals else (), []
        for level, by_row in zip(metric.levels[1:], spec.levels_by_row(name), strict=True):
            keys = level.keys_among(listed)
            coarser.append((replace(cls.of(level, len(keys)), by_row=by_row), Projection(level, listed, keys, secret)))
        keying = Keying(spec, name, secret) if metric.funnel or metric.entry else None
        finest = replace(cls.of(metric.finest, spec.key_count(name)), keying=keying)
        return replace(finest, coarser=tuple(coarser), old_cap_before=spec.old_cap_before.get(metric_of(name), 0))

    @classmethod
    def of(cls, level: Level, keys: int) -> Layout:
        """One level alone."""
        metric, parts, (spread, each) = level.metric, parts_of(level), level.event_limits
        offsets = {name: part.offset for name, part in parts.items()}
        bucketed = next((part for kind, part in parts.items() if kind.has_buckets), None)
        bounds = bounding.Bounds(
            l2=metric.noise == "gaussian",
            max_keys=level.max_keys,
            limit=spread * each * (each if metric.noise == "gaussian" else 1),
            cap=Gate.of(level, parts).cap if level.discover else 0,
            buckets=bucketed.width if bucketed else 1,
            measures=lattice.measure_count(metric, parts),
            counts=offsets.get(Kind.COUNT, -1),
            users=offsets.get(Kind.USERS, -1),
            sums=offsets.get(Kind.SUM, offsets.get(Kind.CENTRED_SUM, -1)),
            vector=offsets.get(Kind.VECTOR, -1),
            histogram=bucketed.offset if bucketed else -1,
        )
        return cls(level, keys, parts, np.array(metric.edges, np.float64), bounds, accumulator_for(metric, parts))

    def closing(self, window: int) -> Layout:
        """The layout that bounds this window.

        An older version may have shed a user's cells past its cap, and whether it did depends on other users. So in
        a window that was open then, those cells never count. The threshold for the larger cap holds for it too.
        """
        return self._with_old_cap() if window < self.old_cap_before else self

    def _with_old_cap(self) -> Layout:
        bounds = self.bounds._replace(cap=min(self.bounds.cap, old_cap(self.level)))
        return replace(self, bounds=bounds, coarser=tuple((each._with_old_cap(), way) for each, way in self.coarser))

    @property
    def before_keying(self) -> Layout:
        """The same cells, under the fields of their own rows alone."""
        if self.keying is None:
            return self
        level = self.metric.level_by(self.metric.own_by)
        bounds = self.bounds._replace(cap=self.bounds.cap if level.discover else 0)
        return replace(self, level=level, keys=len(self.keying.own_keys), bounds=bounds, keying=None)

    @property
    def while_open(self) -> Layout:
        """The shape of an open window's cells. Under `per_user` a value, and so its bucket, is not yet known."""
        bounds = self.bounds._replace(measures=self.accumulator.width)
        if self.accumulator.makes_one_event:
            bounds = bounds._replace(buckets=1)
        if self.marks_first:
            bounds = bounds._replace(measures=2 * bounds.measures + 1)
        return replace(self, bounds=bounds)

    @cached_property
    def bytes_a_key(self) -> int:
        """Of a key's row of totals."""
        return 8 * total_width(self.parts)

    @cached_property
    def discovers_keys(self) -> bool:
        return bool(self.metric.discover) and not self.of_sightings

    @property
    def holds_timed_rows(self) -> bool:
        """Whether an open window has those in place of cells."""
        return self.of_sightings or bool(self.metric.funnel)

    @property
    def marks_first(self) -> bool:
        """If so, an open cell has its events and measures twice: of all elements, then of each row's first alone."""
        return any(level.by_row for level, _ in self.coarser)

    def slots(self, keys: Integers, value: NDArray[np.float64]) -> Integers:
        buckets = self.bounds.buckets
        return keys if buckets == 1 else keys * buckets + lattice.buckets(self.edges, value)


@dataclass(frozen=True, repr=False)
class Snapshot:
    """A window's state, to be stored and restored."""

    cells: NDArray[np.int64]
    texts: Texts | None


@dataclass(frozen=True, repr=False)
class UserCells:
    """A closing window. A hash stands for each key."""

    layout: Layout
    cells: NDArray[np.int64]
    owners: Owners
    key_hashes: NDArray[np.uint64]

    @classmethod
    def of(cls, layout: Layout, rows: Integers, texts: Texts | None, owners: Owners | None = None) -> UserCells:
        hashes = np.empty(0, np.uint64) if texts is None else texts.hashes
        return cls(layout, frozen(rows), owners or Owners.of(rows), frozen(hashes))

    @property
    def for_kernel(self) -> tuple[Any, Any, Any, Any, bounding.Bounds]:
        return self.cells, *self.owners.grouped, self.key_hashes, self.layout.bounds

    @property
    def users(self) -> NDArray[np.int64]:
        return self.owners.users

    def within_cap(self) -> NDArray[np.bool_]:
        kept = np.ones(len(self.cells), np.bool_)
        if self.layout.bounds.cap:
            bounding.mark_past_cap(*self.for_kernel, kept)
        return kept


@dataclass(repr=False)
class Tally:
    """One level of a closing window. A bounder adds users to `sums`, and marks the keys that got anything.

    It also notes how many events it `kept`, unless it only looks at the users.
    """

    window: UserCells
    texts: Texts | None
    sums: Integers
    touched: NDArray[np.bool_]
    kept: float | None = None
    # What a user who is kept whole adds to a key's `users`.
    steps_a_user: float = STEP

    @classmethod
    def empty(cls, window: UserCells, texts: Texts | None) -> Tally:
        keys = window.layout.keys if texts is None else len(texts)
        sums = np.zeros((keys, total_width(window.layout.parts)), np.int64)
        return cls(window, texts, sums, np.zeros(keys, np.bool_))

    def offered_and_kept(self) -> tuple[float, float]:
        """Events, or where only `users` depends on the bounds, a user's keys. Vectors are meant to be clipped."""
        rows, parts = self.window.cells, self.window.layout.parts
        if self.kept is None:
            return 0, 0
        if parts.keys() - {Kind.USERS, Kind.VECTOR}:
            return float(rows[:, cells.EVENTS].sum()), self.kept
        if Kind.USERS in parts:
            return len(rows), float(self.sums[:, parts[Kind.USERS].offset].sum(dtype=np.float64)) / self.steps_a_user
        return 0, 0

    def totals(self) -> Totals:
        if self.texts is None:
            return Totals(self.sums)
        # A key that every user's cap cut away must not get a draw at the threshold.
        candidates = np.flatnonzero(self.touched)
        return Totals(self.sums[candidates], self.texts.take(candidates))


# Bounds each user at every level, finest first. All levels have the same users, in the same order.
Bounder = Callable[[Sequence[Tally]], None]


def bound_by_window(tallies: Sequence[Tally]) -> None:
    for tally in tallies:
        tally.kept = bounding.add_users(*tally.window.for_kernel, np.empty(0), tally.sums, tally.touched)


class WindowState:
    """One metric's cells in one window, for any set of users. Order and batching leave no trace in totals."""

    def __init__(self, layout: Layout, snapshot: Snapshot | None = None) -> None:
        self._closed, self._layout = layout, layout.while_open
        self._keys = TextIndex() if layout.level.discover else None
        self._table = CellTable(self._layout.bounds.measures, snapshot.cells.copy() if snapshot else None)
        self._shed_at = 0
        if self._keys is not None and snapshot is not None and snapshot.texts is not None:
            self._keys.add(snapshot.texts)

    @property
    def size(self) -> int:
        return self._table.size

    @property
    def weight(self) -> int:
        """Cells, where a vector's counts once more for every four dimensions, and a key for every 32 bytes."""
        texts = self._keys.bytes // 32 if self._keys else 0
        return self.size * (1 + self._layout.bounds.measures // 4) + texts

    @property
    def held_bytes(self) -> int:
        """Keys count twice, since a release gathers a copy of them."""
        return self._table.held_bytes + (2 * self._keys.held_bytes if self._keys else 0)

    @property
    def texts(self) -> Texts | None:
        return self._keys.texts if self._keys else None

    def snapshot(self) -> Snapshot:
        """A view that is valid until the next `add`."""
        return Snapshot(self._table.rows, self.texts)

    def add(self, batch: Batch) -> None:
        users, (slots, measures) = batch.user.view(np.int64), slots_and_measures(self._layout, self._keys, batch)
        self._table.add(users, slots, measures, self._layout.accumulator.merging)

    def expect(self, more_cells: int) -> None:
        self._table.make_room(more_cells)

    def absorb(self, other: Snapshot) -> None:
        """Add the cells that another state made of other events of this window."""
        rows, slots, buckets = other.cells, other.cells[:, cells.SLOT], self._layout.bounds.buckets
        if self._keys is not None and other.texts is not None:
            slots = self._keys.add(other.texts).astype(np.int64)[slots // buckets] * buckets + slots % buckets
        self._table.merge(rows[:, cells.USER], slots, rows[:, cells.EVENTS :], self._layout.accumulator.merging)

    def shed(self) -> None:
        """Drop the cells that are past their user's cap. More events could only push them further out."""
        if self._keys is None or self.size == self._shed_at:
            return
        kept = UserCells.of(self._layout, self._table.rows, self._keys.texts).within_cap()
        if not kept.all():
            rows, texts = only_cells(self._layout, self.snapshot(), kept)
            self._keys, self._table = TextIndex(), CellTable(self._layout.bounds.measures, rows)
            self._keys.add(texts)
        self._shed_at = self.size

    def totals(self, bound: Bounder = bound_by_window) -> Totals:
        return close_window(self._closed, self.snapshot(), bound)


def slots_and_measures(layout: Layout, discovered: TextIndex | None, batch: Batch) -> tuple[Integers, Integers]:
    """Which of its user's cells each event goes to, and what it brings. New keys are added to `discovered`."""
    if discovered is not None and batch.texts is not None:
        keys = discovered.add(batch.texts)[batch.key].astype(np.int64)
    else:
        keys = batch.key.astype(np.int64)
        assert len(batch) == 0 or 0 <= keys.min() <= keys.max() < layout.keys
    value = batch.value[:, :-1] if layout.marks_first else batch.value
    measures = layout.accumulator.lift(value)
    if layout.marks_first:
        first = batch.value[:, -1:].astype(np.int64)
        measures = np.hstack([measures, first, first * measures])
    return layout.slots(keys, value), measures


def close_window(layout: Layout, window: Snapshot, bound: Bounder) -> Totals:
    """Bound every user of a window at each level."""
    tallies = tallies_of(layout, window)
    if len(window.cells):
        bound(tallies)
    finest, *coarser = (tally.totals() for tally in tallies)
    offered, kept = tallies[0].offered_and_kept()
    return replace(finest, coarser=tuple(coarser), offered=offered, kept=kept)


def tallies_of(layout: Layout, window: Snapshot) -> list[Tally]:
    rows, found = window.cells, window.texts
    if layout.coarser and found is not None:
        # Cells past a user's cap may have been shed already, which depends on other users. So they never count.
        rows, found = only_cells(layout.while_open, window, UserCells.of(layout.while_open, rows, found).within_cap())
    firsts = rows
    if layout.marks_first:
        places, own, first = np.hsplit(rows, [cells.EVENTS, rows.shape[1] // 2 + 1])
        rows, firsts = np.hstack([places, own]), np.hstack([places, first])
    owners = Owners.of(rows)
    levels = [(layout, rows, owners, found)]
    for level, projection in layout.coarser:
        keys, texts = projection(found)
        levels.append((level, *_coarsened(level, firsts if level.by_row else rows, owners, keys), texts))
    return [
        Tally.empty(UserCells.of(level, _as_events(level, held), texts, whose), texts)
        for level, held, whose, texts in levels
    ]


def only_cells(layout: Layout, window: Snapshot, kept: NDArray[np.bool_]) -> tuple[Integers, Texts]:
    """Some cells, and the discovered keys that they use."""
    assert window.texts is not None
    rows, buckets = window.cells[kept], layout.bounds.buckets
    texts, keys = window.texts.only((rows[:, cells.SLOT] // buckets).astype(np.int32))
    rows[:, cells.SLOT] = keys.astype(np.int64) * buckets + rows[:, cells.SLOT] % buckets
    return rows, texts


def moved_cells(rows: Integers, owners: Owners, slots: Integers, merging: np.ufunc = np.add) -> tuple[Integers, Owners]:
    """Each cell goes to slots[its slot], where it merges with any of the same user. Users keep their numbers."""
    merged, numbers = np.empty(rows.shape, np.int64), np.empty(len(rows), np.uint32)
    latest, largest = np.zeros(slots.max(initial=0) + 1, np.uint32), merging is np.maximum
    size = cells.coarsen(
        frozen(rows), owners.numbers, owners.grouped[0], frozen(slots), largest, latest, merged, numbers
    )
    return merged[:size], Owners(owners.users, frozen(numbers[:size]))


def _coarsened(layout: Layout, rows: Integers, owners: Owners, keys: NDArray[np.int32]) -> tuple[Integers, Owners]:
    """A user's cells, merged where their keys are one at this level."""
    level, buckets = layout.level, layout.while_open.bounds.buckets
    slots = (keys.astype(np.int64)[:, None] * buckets + np.arange(buckets)).ravel()
    merged, owners = moved_cells(rows, owners, slots, layout.accumulator.merging)
    if level.max_norm and level.metric.max_norm:
        # A vector is counted in steps of its level's own `max_norm`.
        merged[:, cells.MEASURES :] = merged[:, cells.MEASURES :] * (level.metric.max_norm / level.max_norm)
    return merged, owners


def _as_events(layout: Layout, rows: Integers) -> Integers:
    """Under `per_user`, each cell becomes that of a single event."""
    if not layout.accumulator.makes_one_event:
        return rows
    value = layout.accumulator.finish(rows)
    slots, measures = layout.slots(rows[:, cells.SLOT], value), lattice.measures(layout.metric, layout.parts, value)
    return np.column_stack([rows[:, cells.USER], slots, np.ones(len(rows), np.int64), measures])
