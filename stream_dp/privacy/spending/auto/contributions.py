"""What each user would add to each part of a window, before any scaling. It depends on their own cells alone."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from stream_dp.compiled import frozen
from stream_dp.privacy.bounding import lattice
from stream_dp.privacy.bounding.cell_table import CellTable, Integers
from stream_dp.privacy.bounding.kernels.cells import EVENTS, MEASURES, SLOT, USER
from stream_dp.privacy.bounding.parts import STEP, Kind, value_scale
from stream_dp.privacy.bounding.window_state import Tally
from stream_dp.privacy.noise.noisy import Floats
from stream_dp.privacy.spending.auto import kernels


@dataclass(frozen=True, repr=False)
class Contributions:
    """One block's entries: user owners[i] adds values[i] to the row keys[i] of `tally`, from columns[i] on.

    No user has two entries for one number, so `lengths` has the squared length of all that each user adds. A
    profile goes by `profiled`, which leaves out the users whose values are all zero: a few buyers among many visitors
    must set the bound, or else be too few to find, so that `range` sets it.
    """

    tally: Tally
    owners: Integers
    keys: Integers
    columns: Integers
    values: Floats
    lengths: Floats
    profiled: Floats
    # For the operator: what each entry counts as, if it is kept whole.
    events: Integers

    def events_kept(self, weights: Floats) -> float:
        return float(weights[self.owners] @ self.events)

    def add(self, scales: Floats, spent: Integers) -> None:
        kernels.add_scaled(self.owners, self.keys, self.columns, self.values, scales, self.tally.sums, spent)
        self.tally.touched[self.keys] = True


def contributions_to(tally: Tally, centre: float) -> Iterator[Contributions]:
    """For each part of one level, in the units of its `Block`."""
    window, layout = tally.window, tally.window.layout
    users, buckets = len(window.starts) - 1, layout.bounds.buckets
    owners = np.empty(len(window.cells), np.int64)
    owners[window.order] = np.repeat(np.arange(users), np.diff(window.starts))
    cells = window.cells
    if layout.bounds.cap:
        kept = window.within_cap()
        cells, owners = cells[kept], owners[kept]
    by_key, key_owners = cells, owners
    if buckets > 1:
        table = CellTable(layout.bounds.measures)
        table.merge(owners, cells[:, SLOT] // buckets, cells[:, EVENTS:])
        by_key, key_owners = table.rows, table.rows[:, USER]

    whose, keys = frozen(key_owners), frozen(by_key[:, SLOT])
    for name, part in layout.parts.items():
        if name.has_buckets:
            key, bucket = np.divmod(cells[:, SLOT], buckets)
            place, values = (frozen(owners), frozen(key), part.offset + bucket), cells[:, EVENTS, None].astype(float)
        else:
            place, values = (whose, keys, np.full(len(keys), part.offset)), _values(tally, name, by_key, centre)
        if name == Kind.VECTOR:
            # `max_norm` stays the outer limit of a user's vectors.
            values /= np.sqrt(np.maximum(kernels.squared_lengths(whose, frozen(values), users), 1))[whose, None]
        values = frozen(values)
        profiled = lengths = kernels.squared_lengths(place[0], values, users)
        if name == Kind.CENTRED_SUM:
            has_value = np.zeros(users, np.bool_)
            has_value[whose[(by_key[:, MEASURES] | by_key[:, MEASURES + 1]) != 0]] = True
            profiled = lengths * has_value
        events = (cells if name.has_buckets else by_key)[:, EVENTS]
        yield Contributions(tally, *place, values, lengths, profiled, events)


def _values(tally: Tally, part: Kind, cells: Integers, centre: float) -> Floats:
    events = cells[:, EVENTS, None].astype(np.float64)
    if part in (Kind.COUNT, Kind.USERS):
        return events if part == Kind.COUNT else np.ones_like(events)
    if part == Kind.VECTOR:
        return cells[:, MEASURES:] / STEP
    sums = lattice.fine_sums(cells[:, MEASURES:])
    if part == Kind.SUM:
        return sums
    origin, unit = value_scale(tally.window.layout.metric)
    shift = (centre - origin) / unit
    if part == Kind.CENTRED_SUM:
        return sums[:, :1] - shift * events
    return sums[:, 1:] - 2 * shift * sums[:, :1] + shift**2 * events
