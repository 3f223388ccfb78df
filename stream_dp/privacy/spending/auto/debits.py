"""Scales each user to the credit that they have left, and debits them the squared length of what they added.

Every block gets the same noise in steps, so that squared length, over all blocks, is the user's privacy loss in this
window. It is summed from the very integers that go into the totals. Floats only choose the weights, which are shrunk
by far more than their rounding error.

A user has two weights. The first scales every block. The second scales values further, which pulls them toward the
centre, so that an unusual value does not take its user out of the counts.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from stream_dp.compiled import frozen
from stream_dp.privacy.bounding.cell_table import Integers
from stream_dp.privacy.bounding.parts import Kind
from stream_dp.privacy.bounding.totals import ShardTotals
from stream_dp.privacy.bounding.window_state import Tally
from stream_dp.privacy.noise.noisy import Floats, Record
from stream_dp.privacy.spending.auto import kernels
from stream_dp.privacy.spending.auto.contributions import Contributions, contributions_to
from stream_dp.privacy.spending.auto.terms import (
    BUCKETS,
    SQUARED_STEPS_A_UNIT,
    STEPS_A_USER,
    Terms,
    Yardstick,
    blocks_of,
)
from stream_dp.privacy.spending.auto.users import USER, UserRows, UserTable
from stream_dp.privacy.spending.state import Close
from stream_dp.spec.metric import Metric

_MARGIN = 1 + 2.0**-20
# A step after every real one.
_NEVER = 2**31 - 1
# Whatever a user's values are, their counts may take this many times their blocks' part of what the user has left.
_FOR_COUNTS = 1.2
# Values that cost more than the user's counts take at most this part of the rest, and leave some for later counts.
_FOR_UNUSUAL_VALUES = 0.75


def _weights(allowed: Floats, wanted: Floats) -> Floats:
    """The largest, up to 1, at which each user's squared length is within what is allowed."""
    wanted = wanted * _MARGIN
    weights: Floats = np.sqrt(np.divide(allowed, wanted, out=np.ones(len(wanted)), where=wanted > allowed))
    return weights


def count_powers(squares: Floats, lowest: int, histogram: Integers) -> None:
    kernels.count_powers(frozen(squares), frozen(squares).view(np.int64), lowest, histogram)


class AutoDebits:
    """A record has the whole row of each user who had events, and replaces their earlier one."""

    def __init__(self, metric: Metric) -> None:
        self._blocks = blocks_of(metric)
        self._counting = [number for number, block in enumerate(self._blocks) if block.counts]
        self._summing = [number for number, block in enumerate(self._blocks) if not block.counts]
        self._users = UserTable(len(self._blocks))
        self._changed_from = _NEVER
        # The step that was bounded last, and the places and spends of its users as they were before.
        self._tried_step = 0
        self._before_try: list[tuple[Integers, Integers]] = []

    @property
    def snapshot_bytes(self) -> int:
        return self._users.rows.words.nbytes

    @property
    def held_bytes(self) -> int:
        return self._users.held_bytes + sum(2 * places.nbytes for places, _ in self._before_try)

    def _measure(
        self, yardstick: Yardstick, tallies: Sequence[Tally]
    ) -> tuple[Integers, UserRows, list[Contributions]]:
        """The users' places, new rows and entries. A window counts once in their activity, however often it is seen."""
        blocks = [each for tally in tallies for each in contributions_to(tally, yardstick.centre)]
        places = self._users.places(tallies[0].window.users)
        rows = self._users.read(places)
        for number, block in enumerate(blocks):
            kernels.note_activity(
                rows.activity(number), rows.last_step, block.profiled, yardstick.since, yardstick.step
            )
        rows.last_step[:], self._changed_from = yardstick.step, min(self._changed_from, yardstick.step)
        return places, rows, blocks

    def profile(self, yardstick: Yardstick, alone: bool, close: Close) -> Integers:
        """Exact histograms, a row a block, to each of which a user adds at most 1.

        They are of the users' squared lengths in this window `alone`, or of their activity: the mean since `since`.
        """
        histograms = np.zeros((len(self._blocks), BUCKETS), np.int64)

        def count(number: int, squares: Floats) -> None:
            count_powers(squares, self._blocks[number].lowest, histograms[number])

        def observe(tallies: Sequence[Tally]) -> None:
            places, rows, blocks = self._measure(yardstick, tallies)
            self._users.write(places, rows)
            for number, block in enumerate(blocks if alone else ()):
                count(number, block.profiled)

        close(observe)
        rows, windows = self._users.rows, yardstick.step - yardstick.since + 1
        for number in range(0 if alone else len(self._blocks)):
            count(number, rows.activity(number)[rows.last_step >= yardstick.since].astype(np.float64) / windows)
        return histograms

    def bound(self, terms: Terms, close: Close) -> tuple[ShardTotals, Integers]:
        """The totals, and the check's sums in steps: by both weights, and by the first alone.

        A second call for one step takes back the debits of the first, whose totals must then be dropped.
        """
        for places, spent in self._before_try if self._tried_step == terms.yardstick.step else ():
            self._users.rows.spent[places] = spent
        self._tried_step, self._before_try, scaled_down = terms.yardstick.step, [], np.zeros(2, np.int64)
        return close(partial(self.bound_partition, terms, scaled_down)), scaled_down

    def bound_partition(self, terms: Terms, scaled_down: Integers, tallies: Sequence[Tally]) -> None:
        """Debit one partition's users, add them to its tallies, and add to the check's sums."""
        places, rows, blocks = self._measure(terms.yardstick, tallies)
        self._before_try.append((places, rows.spent.copy()))
        spent, nothing = rows.spent.copy(), np.zeros(len(places))

        def wanted(numbers: list[int]) -> Floats:
            return sum((blocks[number].lengths * terms.steps[number] ** 2 for number in numbers), nothing)

        def left() -> Floats:
            return np.maximum(terms.credit * SQUARED_STEPS_A_UNIT - spent, 0).astype(np.float64)

        counts, values = wanted(self._counting), wanted(self._summing)
        first = both = _weights(left(), counts + values)
        if self._counting and self._summing:
            part = len(self._counting) / len(blocks)
            first = np.maximum(first, _weights(left() * min(_FOR_COUNTS * part, 1), counts))
        kept = {number: blocks[number].add(first, terms.steps[number], spent) for number in self._counting}
        if self._counting and self._summing:
            in_proportion = first**2 * counts * (1 / part - 1)
            both = first * _weights(np.clip(in_proportion, _FOR_UNUSUAL_VALUES * left(), left()), first**2 * values)
        kept |= {number: blocks[number].add(both, terms.steps[number], spent) for number in self._summing}
        rows.spent[:] = spent
        self._users.write(places, rows)
        for row, weights in enumerate((both, first)):
            scaled_down[row] += ((1 - weights[weights < 1]) ** terms.power * STEPS_A_USER).astype(np.int64).sum()
        tallies[0].kept = kept[min(self._counting, default=0)]
        for block, steps in zip(self._blocks, terms.steps, strict=True):
            if block.part.kind == Kind.USERS:
                tallies[block.level].steps_a_user = steps

    def apply(self, record: Record) -> None:
        rows = record["rows"]
        self._users.write(self._users.places(rows[:, USER]), UserRows(rows))

    def take_records(self, snapshot: bool) -> list[Record]:
        rows, first, self._changed_from = self._users.rows, self._changed_from, _NEVER
        self._before_try = []
        return [{"rows": rows.words.copy() if snapshot else rows.words[rows.last_step >= first]}]
