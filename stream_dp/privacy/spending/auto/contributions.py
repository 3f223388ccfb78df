"""What each user would add to each part of a window, before any scaling. It depends on their own cells alone."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from stream_dp.compiled import frozen
from stream_dp.privacy.bounding.cell_table import Integers
from stream_dp.privacy.bounding.kernels.cells import MEASURES
from stream_dp.privacy.bounding.kernels.grouping import Owners
from stream_dp.privacy.bounding.parts import Kind, value_scale
from stream_dp.privacy.bounding.window_state import Layout, Tally, moved_cells
from stream_dp.privacy.noise.noisy import Floats
from stream_dp.privacy.spending.auto import kernels

_SCALARS = {
    Kind.COUNT: kernels.COUNT,
    Kind.SUM: kernels.SUM,
    Kind.CENTRED_SUM: kernels.SUM,
    Kind.CENTRED_SQUARES: kernels.SQUARES,
}
_FORMULAS = _SCALARS | {
    Kind.HISTOGRAM: kernels.COUNT,
    Kind.FURTHEST: kernels.COUNT,
    Kind.USERS: kernels.ONE,
    Kind.VECTOR: kernels.VECTOR,
}


@dataclass(frozen=True, repr=False)
class Contributions:
    """One block: the values that `formula` makes of each cell go to the cell's key in `tally`.

    No user has two cells for one number, so `lengths` has the squared length of all that each user adds. A
    profile goes by `profiled`, which leaves out the users whose values are all zero: a few buyers among many visitors
    must set the bound, or else be too few to find, so that `range` sets it.
    """

    tally: Tally
    cells: Integers
    owners: Owners
    formula: kernels.Formula
    # What each user's vectors are divided by. For other parts it is empty.
    divisors: Floats
    lengths: Floats
    profiled: Floats

    def add(self, weights: Floats, steps: float, spent: Integers) -> float:
        """A value of 1 adds so many `steps`, times its user's weight. Returns the events kept, for the operator."""
        values, tally = (self.cells, self.owners.numbers, self.formula, self.divisors), self.tally
        return kernels.add_scaled(*values, weights, float(steps), (tally.sums, tally.touched), spent)


def contributions_to(tally: Tally, centre: float) -> Iterator[Contributions]:
    """For each part of one level, in the units of its `Block`."""
    window, layout = tally.window, tally.window.layout
    by_bucket = window.cells, window.owners
    if layout.bounds.cap and not (kept := window.within_cap()).all():
        by_bucket = frozen(window.cells[kept]), replace(window.owners, numbers=frozen(window.owners.numbers[kept]))
    by_key = by_bucket
    if layout.bounds.buckets > 1 and len(layout.parts) > 1:
        merged, owners = moved_cells(*by_bucket, np.arange(len(tally.sums)).repeat(layout.bounds.buckets))
        by_key = frozen(merged), owners

    about, summed = _centre(layout, centre), [_FORMULAS[kind] for kind in layout.parts if kind in _SCALARS]
    scalars, has_value = _scalar_lengths(*by_key, about, max(summed, default=-1) + 1)
    for kind, part in layout.parts.items():
        (cells, owners), divisors = by_bucket if kind.has_buckets else by_key, np.empty(0)
        formula = kernels.Formula(_FORMULAS[kind], part.offset, part.width if kind.has_buckets else 1, about)
        if kind.has_buckets:
            lengths = _scalar_lengths(cells, owners, about, 1)[0][:, kernels.COUNT]
        elif kind == Kind.USERS:
            kernels.count_cells(owners.numbers, lengths := np.zeros(len(owners.users)))
        elif kind == Kind.VECTOR:
            # `max_norm` stays the outer limit of a user's vectors.
            divisors = np.sqrt(np.maximum(_vector_lengths(cells, owners, np.ones(len(owners.users))), 1))
            lengths = _vector_lengths(cells, owners, divisors)
        else:
            lengths = scalars[:, formula.kind]
        profiled = lengths * has_value if kind == Kind.CENTRED_SUM else lengths
        yield Contributions(tally, cells, owners, formula, divisors, frozen(lengths), frozen(profiled))


def _centre(layout: Layout, centre: float) -> kernels.Centre:
    if Kind.CENTRED_SUM not in layout.parts:
        return kernels.Centre(0.0, 0.0)
    origin, unit = value_scale(layout.metric)
    shift = float(centre - origin) / unit
    return kernels.Centre(shift, shift**2)


def _scalar_lengths(
    cells: Integers, owners: Owners, centre: kernels.Centre, kinds: int
) -> tuple[Floats, NDArray[np.bool_]]:
    """A column for each of the first so many kinds of value, and whether each user has a value that is not zero."""
    # The kernel does not check its indices. Each kind after the count has two columns.
    assert cells.shape[1] >= MEASURES + 2 * (kinds - 1)
    lengths, has_value = np.zeros((len(owners.users), kinds)), np.zeros(len(owners.users), np.bool_)
    if kinds:
        kernels.scalar_lengths(cells, owners.numbers, centre, lengths, np.zeros(lengths.shape, np.int64), has_value)
    return lengths, has_value


def _vector_lengths(cells: Integers, owners: Owners, divisors: Floats) -> Floats:
    lengths = np.zeros(len(owners.users))
    kernels.vector_lengths(cells, owners.numbers, divisors, lengths, np.zeros(len(lengths), np.int64))
    return lengths
