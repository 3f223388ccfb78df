"""What a window's timed rows say of each user, for `entry`: when they were there, and how they would enter."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from stream_dp.privacy.bounding.cell_table import Integers
from stream_dp.privacy.bounding.kernels.grouping import Owners
from stream_dp.privacy.bounding.kernels.ordering import ENTRY, FIRST, KEY, LAST, READ, TIME, USER, pick_sightings
from stream_dp.privacy.bounding.texts import Texts
from stream_dp.privacy.bounding.timed_rows import Flags, texts_for_kernel
from stream_dp.privacy.bounding.window_state import Snapshot


def _picked(window: Snapshot) -> Integers:
    order, starts = Owners.of(window.cells).grouped
    picked = np.empty((len(starts) - 1, READ + 1), np.int64)
    pick_sightings(window.cells, texts_for_kernel(window), order, starts, picked)
    return picked


def telling_rows(window: Snapshot) -> Flags:
    """At most four for each user. They give the same `Sightings` as all of the rows do."""
    picked, kept = _picked(window), np.zeros(len(window.cells), np.bool_)
    kept[picked[picked >= 0]] = True
    return kept


class Sightings(NamedTuple):
    """A number for each user. `is_read` says that a row of theirs passes the metric's `where`.

    Where a user `can_enter`, `remembered` is the position in `texts` of the fields of their earliest entry row.
    """

    users: Integers
    first_time: Integers
    last_time: Integers
    is_read: Flags
    can_enter: Flags
    remembered: Integers
    texts: Texts

    @classmethod
    def of(cls, window: Snapshot) -> Sightings:
        assert window.texts is not None
        rows, picked = window.cells, _picked(window)
        first, last, entry = picked[:, FIRST], picked[:, LAST], picked[:, ENTRY]
        flags = picked[:, READ] >= 0, entry >= 0
        return cls(rows[first, USER], rows[first, TIME], rows[last, TIME], *flags, rows[entry, KEY], window.texts)
