"""Scales each user to the credit that they have left, and debits them the squared length of what they added.

Every block gets the same noise in steps, so that squared length, over all blocks, is the user's privacy loss in this
window. It is summed from the very integers that go into the totals. Floats only choose the weight, which is shrunk
by far more than their rounding error.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from stream_dp.privacy.bounding.cell_table import Integers
from stream_dp.privacy.bounding.window_state import Tally
from stream_dp.privacy.noise.noisy import Record
from stream_dp.privacy.spending.auto.contributions import Contributions, contributions_to
from stream_dp.privacy.spending.auto.terms import BUCKETS, SQUARED_STEPS_A_UNIT, Terms, Yardstick, blocks_of
from stream_dp.privacy.spending.auto.users import USER, UserRows, UserTable
from stream_dp.spec.metric import Metric

_MARGIN = 1 + 2.0**-20
# A step after every real one.
_NEVER = 2**31 - 1


class AutoDebits:
    """A record has the whole row of each user who had events, and replaces their earlier one."""

    def __init__(self, metric: Metric) -> None:
        self._blocks = blocks_of(metric)
        self._users = UserTable(len(self._blocks))
        self._changed_from = _NEVER
        # Nobody has any credit until a window's terms are set.
        self._terms = Terms(Yardstick(1, 0.0, (1,) * len(self._blocks), 1), 0, (1.0,) * len(self._blocks))

    @property
    def snapshot_bytes(self) -> int:
        return self._users.rows.words.nbytes

    def follow(self, terms: Terms) -> None:
        self._terms = terms

    def observe(self, yardstick: Yardstick, tallies: Sequence[Tally]) -> None:
        """Add the window to its users' activity, and nothing to the totals."""
        places, rows, _ = self._measure(yardstick, tallies)
        self._users.write(places, rows)

    def _measure(
        self, yardstick: Yardstick, tallies: Sequence[Tally]
    ) -> tuple[Integers, UserRows, list[Contributions]]:
        """The users' places, new rows and entries. A window counts once in their activity, even if it was observed."""
        blocks = [each for tally in tallies for each in contributions_to(tally, yardstick.centre)]
        places = self._users.places(tallies[0].window.users)
        rows = self._users.read(places)
        last = rows.last_step.copy()
        for number, (block, since) in enumerate(zip(blocks, yardstick.since, strict=True)):
            activity = rows.activity(number)
            activity[last < since] = 0
            activity += block.lengths * (last < yardstick.step)
        rows.last_step[:], self._changed_from = yardstick.step, min(self._changed_from, yardstick.step)
        return places, rows, blocks

    def profile(self, yardstick: Yardstick) -> Integers:
        """Exact histograms of the recent users' activity in a window, a row a block. A user adds at most 1 to each."""
        rows, histograms = self._users.rows, np.zeros((len(self._blocks), BUCKETS), np.int64)
        for number, (block, since) in enumerate(zip(self._blocks, yardstick.since, strict=True)):
            activity = rows.activity(number)[rows.last_step >= max(yardstick.recent, since)]
            powers = np.ceil(np.log2(activity[activity > 0].astype(np.float64) / (yardstick.step - since + 1)))
            buckets = np.clip(powers - block.lowest, 0, BUCKETS - 1).astype(np.int64)
            histograms[number] = np.bincount(buckets, minlength=BUCKETS)
        return histograms

    def bound(self, tallies: Sequence[Tally]) -> None:
        terms = self._terms
        places, rows, blocks = self._measure(terms.yardstick, tallies)
        spent = rows.spent.copy()
        left = np.maximum(terms.credit * SQUARED_STEPS_A_UNIT - spent, 0)
        wanted = _MARGIN * sum(block.lengths * steps**2 for block, steps in zip(blocks, terms.steps, strict=True))
        weights = np.sqrt(np.divide(left, wanted, out=np.ones(len(places)), where=wanted > left))
        for block, steps in zip(blocks, terms.steps, strict=True):
            block.add(weights * steps, spent)
        rows.spent[:] = spent
        self._users.write(places, rows)

    def apply(self, record: Record) -> None:
        rows = record["rows"]
        self._users.write(self._users.places(rows[:, USER]), UserRows(rows))

    def take_records(self, snapshot: bool) -> list[Record]:
        rows, first, self._changed_from = self._users.rows, self._changed_from, _NEVER
        return [{"rows": rows.words.copy() if snapshot else rows.words[rows.last_step >= first]}]
