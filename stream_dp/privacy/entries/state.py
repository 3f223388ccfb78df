"""When a user enters, what they then are in each window, and when they are forgotten."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from stream_dp.privacy.bounding.cell_table import Integers
from stream_dp.privacy.bounding.keying import Standing
from stream_dp.privacy.bounding.sightings import Sightings
from stream_dp.privacy.bounding.texts import TextIndex, Texts
from stream_dp.privacy.entries.table import ABSENT, EntryTable
from stream_dp.privacy.noise.noisy import Record
from stream_dp.privacy.schedule import Schedule
from stream_dp.privacy.spending.state import Carried, Lifetime, Owner
from stream_dp.spec.metric import Metric
from stream_dp.spec.metric.entry import STATUSES

ENTRIES = Carried("entries", Owner.SHARDS, Lifetime.METRIC)

# A row is a user, the time of their last sighting, and one packed word.
_USER, _LAST_TIME, _PACKED = range(3)
# From its lowest bit, that word says: whether the user was active in the window of that sighting, and in the window
# before it; the window in which they entered, of which ages need only the low bits; and their remembered text.
_ACTIVE, _ACTIVE_BEFORE, _ENTERED_SHIFT, _TEXT_SHIFT = 1, 2, 2, 32
_WINDOW_MASK, _BELOW_TEXT = 2**30 - 1, 2**32 - 1
_NEW, _RETURNING, _RESURRECTED = map(STATUSES.index, ("new", "returning", "resurrected"))
_ROWS_A_RECORD = 2**18


@dataclass(frozen=True)
class Moment:
    """A window's number and times, and the start of the window before it."""

    window: int
    previous_start: int
    start: int
    end: int

    @classmethod
    def of(cls, schedule: Schedule, window: int) -> Moment:
        return cls(window, *map(schedule.windows.start, (window - 1, window, window + 1)))


class Entries:
    """One shard's users. A record has the whole row of each user who was seen, and replaces their earlier one."""

    def __init__(self, metric: Metric) -> None:
        self._memory = metric.memory
        self._table, self._texts = EntryTable(_PACKED + 1), TextIndex()
        # The window that was taken in last, by this copy.
        self.moment: Moment | None = None
        # The places of the rows that have changed since the last records, in the windows from `_changed_from` on.
        self._changed: list[Integers] = []
        self._changed_from: int | None = None

    @property
    def snapshot_bytes(self) -> int:
        return 8 * (_PACKED + 1) * self._table.size + self._texts.bytes

    @property
    def held_bytes(self) -> int:
        return self._table.held_bytes + self._texts.held_bytes + sum(places.nbytes for places in self._changed)

    def take_in(self, moment: Moment, sightings: Iterable[Sightings]) -> None:
        """A window that is later than any before. No user is in two of `sightings`."""
        self.moment = moment
        self._changed_from = moment.start if self._changed_from is None else self._changed_from
        for seen in sightings:
            places = self._table.find(seen.users)
            rows = self._table.read(places)
            stays = (places != ABSENT) & (seen.first_time - rows[:, _LAST_TIME] < self._memory)
            enters = seen.can_enter & ~stays
            is_unrecorded = (places != ABSENT) & (rows[:, _LAST_TIME] >= self._changed_from)

            was_active = (rows[:, _LAST_TIME] >= moment.previous_start) & (rows[:, _PACKED] & _ACTIVE > 0)
            packed = rows[:, _PACKED] & ~(_ACTIVE | _ACTIVE_BEFORE)
            packed |= seen.is_read * _ACTIVE | was_active * _ACTIVE_BEFORE
            entered = (moment.window & _WINDOW_MASK) << _ENTERED_SHIFT
            packed[enters] = _numbered(self._texts, seen.texts, seen.remembered[enters]) | entered | _ACTIVE

            # A user who is forgotten and does not enter keeps their old row, and so stays forgotten.
            inside = stays | enters
            places = self._table.write(places[inside], np.column_stack([seen.users, seen.last_time, packed])[inside])
            self._changed.append(places[~is_unrecorded[inside]])

    def standing(self, users: Integers) -> Standing:
        """In the window that was taken in last, for users who have rows that pass the metric's `where`."""
        assert self.moment is not None
        places = self._table.find(users)
        rows = self._table.read(places)
        packed, has_entered = rows[:, _PACKED], (places != ABSENT) & (rows[:, _LAST_TIME] >= self.moment.start)
        age = (self.moment.window - (packed >> _ENTERED_SHIFT)) & _WINDOW_MASK
        status = np.where(age == 0, _NEW, np.where(packed & _ACTIVE_BEFORE, _RETURNING, _RESURRECTED))
        return Standing(has_entered, age, status, packed >> _TEXT_SHIFT, self._texts.texts)

    def apply(self, record: Record) -> None:
        texts = Texts(record["offsets"], record["data"], record["hashes"])
        rows = _moved(record["rows"], texts, self._texts)
        self._table.write(self._table.find(rows[:, _USER]), rows)

    def take_records(self, snapshot: bool) -> Iterator[Record]:
        """One at a time, so that a snapshot needs little memory. There is always at least one."""
        changed, self._changed, self._changed_from = np.concatenate([np.empty(0, np.int64), *self._changed]), [], None
        if snapshot and self.moment:
            self._drop_the_forgotten(self.moment)
        count = self._table.size if snapshot else len(changed)
        for first in range(0, max(count, 1), _ROWS_A_RECORD):
            stop, index = min(first + _ROWS_A_RECORD, count), TextIndex()
            rows = self._table.read(np.arange(first, stop) if snapshot else changed[first:stop])
            rows, texts = _moved(rows, self._texts.texts, index), index.texts
            yield {"rows": rows, "offsets": texts.offsets, "data": texts.data, "hashes": texts.hashes}

    def _drop_the_forgotten(self, moment: Moment) -> None:
        """Whatever such a user sends next is at least `forget_after` later, so their row can no longer matter."""
        index, size = TextIndex(), 0
        for first in range(0, self._table.size, _ROWS_A_RECORD):
            rows = self._table.read(np.arange(first, min(first + _ROWS_A_RECORD, self._table.size)))
            rows = rows[moment.end - rows[:, _LAST_TIME] < self._memory]
            self._table.overwrite(size, _moved(rows, self._texts.texts, index))
            size += len(rows)
        self._table.cut_to(size)
        self._texts = index


def _numbered(index: TextIndex, texts: Texts, positions: Integers) -> Integers:
    """Add just these texts to the index. Returns their numbers there, in their place in a packed word."""
    used, among_used = texts.only(positions.astype(np.int32))
    numbers: Integers = index.add(used).astype(np.int64)[among_used] << _TEXT_SHIFT
    return numbers


def _moved(rows: Integers, texts: Texts, index: TextIndex) -> Integers:
    """A copy of rows that point into `texts`, which points into the index instead."""
    moved, packed = rows.copy(), rows[:, _PACKED]
    moved[:, _PACKED] = _numbered(index, texts, packed >> _TEXT_SHIFT) | packed & _BELOW_TEXT
    return moved
