"""A shard's copy of what one metric carries about its users.

It is one set of states while that is small. A large copy is divided into groups of users, each with states of its own,
and the groups that have no room in memory wait on disk. A state holds each user apart from the others, and its records
say all of it. So a copy is divided by taking its records and applying each user's rows to the states of their group.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeVar

import numpy as np

from stream_dp.engine.memory.room import Room
from stream_dp.engine.memory.spill_file import InMemory, Kept, SpillFile
from stream_dp.privacy.bounding.cell_table import Integers
from stream_dp.privacy.bounding.kernels.grouping import Labels, remainders
from stream_dp.privacy.bounding.kernels.grouping import group as sorted_by
from stream_dp.privacy.bounding.slices import EVERYONE, Slice, bits_to_fit, slice_numbers
from stream_dp.privacy.noise.noisy import Record
from stream_dp.privacy.spending.state import Carried, States
from stream_dp.store.ledger.journal_records import Partitions

R = TypeVar("R")

# At most about this much state comes of each cell of a window, and of each byte of a record.
_BYTES_A_CELL, _TIMES_RECORD = 48, 2
# States that take less than this part of the room for them are not worth a file.
_LEAST_SPILLED = 1 / 1024


class Group(NamedTuple):
    """A slice of the users of one partition, or of all the shard's partitions."""

    partition: int | None
    users: Slice


WHOLE = Group(None, EVERYONE)


class Copy:
    def __init__(self, new_states: Callable[[], States], users: Partitions, room: Room) -> None:
        self._new_states, self._users, self._room = new_states, users, room
        self._groups: dict[Group, Kept[States]] = {WHOLE: InMemory(new_states())}
        self._sizes, self._claim = {WHOLE: 0}, room.carried.claim()
        # A partition has 2**bits groups, unless the copy is whole.
        self.bits = 0
        self._window: int | None = None
        # Loaded records that are yet to be applied, since the copy must be divided first.
        self._unapplied: list[tuple[Carried, Kept[Record]]] = []
        self._unapplied_bytes = 0
        # Changes from before the copy was divided, which its groups know nothing of.
        self._unrecorded: defaultdict[Carried, list[Kept[Record]]] = defaultdict(list)

    @property
    def groups(self) -> int:
        return len(self._groups)

    def read(self, partition: int, users: Slice) -> States:
        """The states that hold this slice, which has at least `bits`. Changes to them may be lost."""
        return self._groups[WHOLE if WHOLE in self._groups else Group(partition, users.at(self.bits))].get()

    def change(self, action: Callable[[Group, States], R]) -> list[R]:
        """One group at a time. After a fault, the copy must be dropped."""
        answers, file = [], self._room.new_file()
        for group in list(self._groups):
            states = self._take(group)
            answers.append(action(group, states))
            self._keep(group, states, file)
        return answers

    def _take(self, group: Group) -> States:
        kept, size = self._groups.pop(group), self._sizes.pop(group)
        self._claim.size -= size * isinstance(kept, InMemory)
        return kept.get()

    def _keep(self, group: Group, states: States, file: SpillFile) -> None:
        pool, size = self._room.carried, sum(state.held_bytes for state in states.values())
        kept = InMemory(states) if size <= pool.size * _LEAST_SPILLED or size <= pool.free else file.put(states)
        self._groups[group], self._sizes[group] = kept, size
        self._claim.size += size * isinstance(kept, InMemory)

    def load(self, carried: Carried, records: Iterable[Record]) -> None:
        """Before the first window. Records may be from other shards than today's, so only own users are taken."""
        is_own = np.isin(np.arange(self._users.total), self._users.own)
        states, file = self._take(WHOLE), self._room.new_file()
        for record in records:
            record = {**record, "rows": record["rows"][is_own[self._partitions(record["rows"])]]}
            size = _TIMES_RECORD * sum(array.nbytes for array in record.values())
            if self._unapplied or states[carried].held_bytes + size > self._room.group_bytes:
                self._unapplied.append((carried, file.put(record)))
                self._unapplied_bytes += size
            else:
                states[carried].apply(record)
        self._keep(WHOLE, states, file)

    def _partitions(self, rows: Integers) -> Labels:
        return remainders(rows[:, 0].view(np.uint64), self._users.total)

    def make_room_for(self, window: int, cells: Callable[[], int]) -> None:
        """Call it before each change for a window. Only the first may divide, as a state can take back a later try."""
        if window == self._window:
            return
        self._window = window
        size = sum(self._sizes.values()) + self._unapplied_bytes + _BYTES_A_CELL * cells()
        bits = bits_to_fit(size / len(self._users.own), self._room.group_bytes)
        if self._unapplied or bits > self.bits or (WHOLE in self._groups and size > self._room.group_bytes):
            self._divide(bits)

    def _divide(self, bits: int) -> None:
        scratch, file = self._room.new_file(), self._room.new_file()
        shares: defaultdict[Group, list[tuple[Carried, Kept[Record], Kept[Integers]]]] = defaultdict(list)
        for carried, record in self._emptied():
            rest: Kept[Record] = scratch.put({name: array for name, array in record.items() if name != "rows"})
            for group, rows in self._by_group(record["rows"], bits):
                shares[group].append((carried, rest, scratch.put(rows)))
        self.bits = bits
        for group in (Group(partition, users) for partition in self._users.own for users in EVERYONE.split(bits)):
            states = self._new_states()
            for carried, rest, own in shares.pop(group, ()):
                states[carried].apply({**rest.get(), "rows": own.get()})
            self._keep(group, states, file)

    def _emptied(self) -> Iterator[tuple[Carried, Record]]:
        """Records of all that the copy has, in the order in which to apply them."""
        file = self._room.new_file()
        for group in list(self._groups):
            for carried, state in self._take(group).items():
                changes = (record for record in state.take_records(snapshot=False) if len(record["rows"]))
                self._unrecorded[carried] += map(file.put, changes)
                yield from ((carried, record) for record in state.take_records(snapshot=True))
        unapplied, self._unapplied, self._unapplied_bytes = self._unapplied, [], 0
        yield from ((carried, kept.get()) for carried, kept in unapplied)

    def _by_group(self, rows: Integers, bits: int) -> Iterator[tuple[Group, Integers]]:
        numbers = self._partitions(rows) << bits | slice_numbers(rows[:, 0], bits)
        [ordered], starts = sorted_by(numbers, self._users.total << bits, rows)
        for number in np.flatnonzero(np.diff(starts)).tolist():
            partition, own = divmod(number, 1 << bits)
            yield Group(partition, Slice(bits, own)), ordered[starts[number] : starts[number + 1]]

    def record(self, carried: Carried, snapshot: bool, write: Callable[[Record], R]) -> tuple[list[R], int]:
        """Write the state's changes, or all of it. Also returns what a snapshot takes."""
        assert not self._unapplied
        earlier = self._unrecorded.pop(carried, [])
        written = [] if snapshot else [write(kept.get()) for kept in earlier]

        def write_group(_: Group, states: States) -> int:
            written.extend(map(write, states[carried].take_records(snapshot)))
            return int(states[carried].snapshot_bytes)

        size = sum(self.change(write_group))
        return written, size
