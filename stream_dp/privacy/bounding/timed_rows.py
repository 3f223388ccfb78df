"""What is kept about users while a window is open, where the order of their events matters: the events themselves.

A row has a user, the position of a text, a time, and marks that say which conditions the event met. Rows that can no
longer matter may be dropped at any moment, so that must leave no trace in what is made of the others.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_dp.compiled import frozen
from stream_dp.privacy.bounding import labels
from stream_dp.privacy.bounding.batch import Batch
from stream_dp.privacy.bounding.growing import Growing
from stream_dp.privacy.bounding.kernels.ordering import KEY, MARKS, TIME, USER
from stream_dp.privacy.bounding.texts import TextIndex, Texts
from stream_dp.privacy.bounding.window_state import Snapshot

Flags = NDArray[np.bool_]
# Says which rows can still matter, whatever rows are yet to come.
Needed = Callable[[Snapshot], Flags]

# The one text of events that have no key fields.
_NO_TEXT = Texts(np.zeros(2, np.int64), np.empty(0, np.uint8), np.zeros(1, np.uint64))
_FEWEST_TO_SHED = 1024


def texts_for_kernel(window: Snapshot) -> tuple[Any, Any]:
    assert window.texts is not None
    return frozen(window.texts.offsets), frozen(window.texts.data)


def only_rows(window: Snapshot, kept: Flags) -> Snapshot:
    """Some rows, and the texts that they use."""
    assert window.texts is not None
    rows = window.cells[kept]
    texts, rows[:, KEY] = window.texts.only(rows[:, KEY].astype(np.int32))
    return Snapshot(rows, texts)


class TimedRows:
    """With `sheds_often`, few of a user's rows are needed, and the others go each time that the table has doubled."""

    _WIDTH = MARKS + 1

    def __init__(self, needed: Needed, snapshot: Snapshot | None = None, sheds_often: bool = False) -> None:
        self._needed, self._sheds_often = needed, sheds_often
        self._hold(snapshot or Snapshot(np.empty((0, self._WIDTH), np.int64), None))
        self._shed_at = 0

    def _hold(self, snapshot: Snapshot) -> None:
        # There is no spare room, so these rows are never written to.
        self._memory, self._size, self._keys = Growing(snapshot.cells), len(snapshot.cells), TextIndex()
        if snapshot.texts is not None:
            self._keys.add(snapshot.texts)

    @property
    def _rows(self) -> NDArray[np.int64]:
        return self._memory.array

    @property
    def weight(self) -> int:
        """In cells of 32 bytes."""
        return self._size * self._WIDTH // 4 + self._keys.bytes // 32

    @property
    def held_bytes(self) -> int:
        """Keys count twice, since a release gathers a copy of them."""
        return self._memory.held_bytes(self._size) + 2 * self._keys.held_bytes

    @property
    def texts(self) -> Texts:
        return self._keys.texts

    def snapshot(self) -> Snapshot:
        """A view that is valid until the next `add`."""
        return Snapshot(frozen(self._rows[: self._size]), self._keys.texts)

    def add(self, batch: Batch) -> None:
        """An event's one value is its marks."""
        self._append(batch)
        if self._sheds_often and self._size > max(2 * self._shed_at, _FEWEST_TO_SHED):
            self.shed()

    def _append(self, batch: Batch) -> NDArray[np.int64]:
        assert batch.time is not None
        self._memory.make_room(self._size, self._size + len(batch))
        new = self._rows[self._size : self._size + len(batch)]
        new[:, USER], new[:, TIME], new[:, MARKS] = batch.user.view(np.int64), batch.time, batch.value[:, 0]
        new[:, KEY] = self._keys.add(_NO_TEXT if batch.texts is None else batch.texts)[batch.key]
        self._size += len(batch)
        return new

    def absorb(self, other: Snapshot) -> None:
        """Add the rows that another state kept of other events of this window."""
        assert other.texts is not None
        self._memory.make_room(self._size, self._size + len(other.cells))
        if len(other.cells):
            new = self._rows[self._size : self._size + len(other.cells)]
            new[:], new[:, KEY] = other.cells, self._keys.add(other.texts)[other.cells[:, KEY]]
            self._size += len(new)

    def shed(self) -> None:
        if self._size != self._shed_at:
            self._keep(self._needed_rows())
            self._shed_at = self._size

    def _needed_rows(self) -> Flags:
        return self._needed(self.snapshot())

    def _keep(self, kept: Flags) -> None:
        if not kept.all():
            self._hold(only_rows(self.snapshot(), kept))


class RollingRows(TimedRows):
    """The rows of all of a metric's overlapping windows. A last column has each one's label (see `labels`)."""

    _WIDTH = TimedRows._WIDTH + 1

    def __init__(self, needed: Needed, steps: int, snapshot: Snapshot | None = None) -> None:
        super().__init__(needed, snapshot)
        self._steps = steps
        self._labels: set[int] = set(np.unique(self._rows[:, -1]).tolist())

    @property
    def is_empty(self) -> bool:
        return not self._labels

    def add(self, batch: Batch) -> None:
        """Events that have one label."""
        self._append(batch)[:, -1] = batch.window
        self._labels.add(int(batch.window[0]))

    def _with(self, wanted: list[int]) -> Flags:
        return np.isin(self._rows[: self._size, -1], wanted)

    def _part(self, rows: Flags) -> Snapshot:
        return Snapshot(frozen(self._rows[: self._size][rows, :-1]), self._keys.texts)

    def window(self, window: int) -> Snapshot:
        return self._part(self._with([each for each in self._labels if window in labels.windows_of(each, self._steps)]))

    def by_label(self) -> Iterator[tuple[int, Snapshot]]:
        """Each label's rows, in the form of a window's, with only their own texts."""
        for label in self._labels:
            own = only_rows(self.snapshot(), self._with([label]))
            yield label, Snapshot(np.ascontiguousarray(own.cells[:, :-1]), own.texts)

    def forget_before(self, window: int) -> bool:
        """Drop the events that count in no window from this one on. Returns whether there were any."""
        past = [label for label in self._labels if labels.windows_of(label, self._steps).stop <= window]
        if past:
            self._labels.difference_update(past)
            self._keep(~self._with(past))
        return bool(past)

    def _needed_rows(self) -> Flags:
        """A row that cannot matter beside those of its own label can matter in no window."""
        needed = np.zeros(self._size, np.bool_)
        for label in self._labels:
            rows = self._with([label])
            needed[rows] = self._needed(self._part(rows))
        return needed
