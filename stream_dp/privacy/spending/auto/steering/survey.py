"""Draws a profile as often as it takes to trust it, and no more often than the funds allow."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from stream_dp.privacy.noise.noisy import Floats, Noisy
from stream_dp.privacy.spending.auto.looks import Looks, pooled
from stream_dp.privacy.spending.auto.steering import profile
from stream_dp.privacy.spending.auto.steering.funds import Funds
from stream_dp.privacy.spending.auto.terms import Block, Yardstick

# In average windows' charges: what a profile costs when it matters.
FULL_PROFILE = 0.5
# A profile is drawn again, up to its full cost, until it has found this many times its noise in users. A search goes
# on past that cost until it has found the second figure.
_SHARP, _FOUND = 40, 15


class Survey:
    """Of one window's users `alone`, or of their activity. `before` has each block's last answer."""

    def __init__(
        self,
        looks: Looks,
        funds: Funds,
        yardstick: Yardstick,
        blocks: Sequence[Block],
        before: Sequence[profile.Histogram],
        alone: bool,
        is_routine: bool,
    ) -> None:
        self._looks, self._funds, self._yardstick, self._blocks = looks, funds, yardstick, blocks
        self._before, self._alone, self._is_routine = before, alone, is_routine
        self._draws: Sequence[Noisy] = ()
        self.spent = 0.0

    def users(self, cost: float, most: float) -> list[profile.Histogram] | None:
        """For each block. None if not even a small draw could be paid for."""
        if not self._draw(cost):
            return None
        while True:
            users, stddev = self._believed()
            found = min(each.sum() for each in users) / stddev
            limit = most if found < _FOUND else min(most, FULL_PROFILE) if found < _SHARP else 0
            if self.spent > 0.8 * limit or not self._draw(min(limit - self.spent, max(2 * self.spent, FULL_PROFILE))):
                break
        if (any(self._doubtful(users, stddev)) or self._has_missed_values(users, stddev)) and self._draw(self.spent):
            users, stddev = self._believed()
        for each, before, block in zip(users, self._before, self._blocks, strict=True):
            # Values that are found nowhere fall back on `range`, which is further out than any false run.
            has_other = block.counts or bool(before)
            while (run := profile.doubtful_run(each, stddev, before)) and (has_other or each[: run.start].any()):
                each[run] = 0
        return [self._completed(number, each) for number, each in enumerate(users)]

    def _has_missed_values(self, users: Sequence[Floats], stddev: float) -> bool:
        """Values spread over more buckets than counts do, so they can hide where users are few."""
        is_unknown = any(not (each.any() or before) for each, before in zip(users, self._before, strict=True))
        return is_unknown and 0 < max(each.sum() for each in users) < _SHARP * stddev

    def _completed(self, number: int, users: Floats) -> profile.Histogram:
        """With the users who are likely to be there unseen."""
        drawn, before, counts = pooled(self._draws), self._before[number], self._blocks[number].counts
        if counts and not before and not users.any():
            users = profile.faint_counts(drawn.value[number], drawn.stddev)
        if not counts:
            users = profile.without_a_faint_tail(users, drawn.stddev, before)
        heavier = profile.unrefuted(before, users, drawn.value[number], drawn.stddev)
        filled = np.maximum(profile.with_tails(users, drawn.stddev, counts), heavier)
        return tuple(filled.tolist()) if users.any() else ()

    def _draw(self, cost: float) -> bool:
        units, average = self._funds.units_for_profile(cost, self._is_routine), self._funds.average
        if is_worthwhile := units >= max(cost * average / 8, 1):
            self._draws = self._looks.profile(self._yardstick, self._alone, units)
            self.spent += units / average
        return is_worthwhile

    def _believed(self) -> tuple[list[Floats], float]:
        drawn = pooled(self._draws)
        rows = zip(drawn.value, self._before, self._blocks, strict=True)
        users = [profile.believed(noisy, drawn.stddev, before, block.counts) for noisy, before, block in rows]
        return users, drawn.stddev

    def _doubtful(self, users: Sequence[Floats], stddev: float) -> list[slice | None]:
        return [profile.doubtful_run(each, stddev, before) for each, before in zip(users, self._before, strict=True)]
