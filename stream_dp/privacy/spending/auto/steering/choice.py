"""Chooses each block's noise, from what is known of the users and of the keys.

The noise is that at which users of some length just fit their credit: regular users at the period's pace, and a user
who comes once in the credit so far. Longer users lose a part of their events, so the choice is the one with the least
(clipping)² + (noise)²/3. The third is there because estimates over time remove noise and not clipping. A user has one
weight for counts and one for values, so all blocks of one kind aim to keep the same fraction.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stream_dp.privacy.accounting.cost import Cost
from stream_dp.privacy.accounting.mechanism import Mechanism
from stream_dp.privacy.accounting.rules import Rule
from stream_dp.privacy.bounding.parts import STEP, Kind, value_scale
from stream_dp.privacy.noise.noisy import Floats
from stream_dp.privacy.spending.auto.steering.knowledge import Knowledge, Signal
from stream_dp.privacy.spending.auto.steering.profile import KEPT_CHOICES, Users, users_in
from stream_dp.privacy.spending.auto.terms import Block
from stream_dp.spec.metric import Metric

# What noise counts for against clipping. With discovery it also hides the keys under about six times its size.
_NOISE_WEIGHT, _DISCOVERY_NOISE_WEIGHT = 0.33, 9.0
# What the keys that stand clear of the noise count for, where they are a few among many.
_CLEAR_WEIGHT = 0.05
# Whatever that gives, the largest key loses at most this part of itself, or so many standard deviations of a count or
# of values. An interval allows for what counts are known to lose, but nobody knows which way values were pulled.
_MOST_LOST, _MOST_LOST_IN_NOISE = 0.08, {True: 2.0, False: 1.3}
# The keys that a metric with discovery is taken to have, before its first release.
_DISCOVERED_KEYS = 100
# Less noise than this part of a typical key's sum is worth nothing, so values get a wider bound instead.
_FINE_ENOUGH = 0.005
# A 95% margin is twice the noise, and the noise of the count adds to that of the values.
_MARGIN_IN_NOISE = 3
# A user who comes now and then is taken to have this part of the credit left.
_UNSPENT = 0.9


@dataclass(frozen=True)
class _Limit:
    """Some users of one block, and the noise at which one of length 1 just fits."""

    users: Users
    noise: float


class NoiseChoice:
    """`pace` and `credit` are in units of the budget. `stddevs` are in each block's own units."""

    def __init__(
        self,
        metric: Metric,
        blocks: Sequence[Block],
        listed_keys: int,
        knowledge: Knowledge,
        rule: Rule,
        pace: float,
        credit: int,
    ) -> None:
        self._metric, self._blocks, self._listed_keys, self._knowledge = metric, blocks, listed_keys, knowledge
        self._regular, once = (
            Mechanism(rule, "gaussian", Cost(max(int(units), 1)), len(blocks)).scale(STEP) / STEP
            for units in (pace, max(pace, _UNSPENT * credit))
        )
        self._limits = [
            [
                _Limit(users_in(histogram), noise * 2 ** (block.lowest / 2))
                for histogram, noise in ((known.lengths, once), (known.activity, self._regular))
                if histogram
            ]
            for block, known in zip(blocks, knowledge.blocks, strict=True)
        ]
        self._kinds = [[n for n, block in enumerate(blocks) if block.counts == counts] for counts in (True, False)]
        self._expected_checks: dict[tuple[int, bool], float] = {}
        # With nothing to go on, a user has one event in a window, of the largest value that the spec allows.
        self.stddevs = [self._regular] * len(blocks)
        for numbers in self._kinds:
            self._balance([number for number in numbers if self._limits[number]])
        for number in self._kinds[1]:
            self._fit_to_values(number)

    @property
    def is_profiled(self) -> bool:
        """Beside counts, values need no profile: at worst their bound is what `range` allows those counts."""
        return all(self._limits[number] for number in self._kinds[0] or self._kinds[1])

    @property
    def kept(self) -> float | None:
        """The fraction of the events that should be kept."""
        numbers = self._kinds[0] or self._kinds[1]
        each = [limit.users.kept(self.stddevs[n] / limit.noise) for n in numbers for limit in self._limits[n]]
        return min(each) if self.is_profiled else None

    @property
    def active_users(self) -> float:
        return max((float(limits[0].users.numbers.sum()) for limits in self._limits if limits), default=0)

    def expected_check(self, power: int, counts_only: bool = False) -> float:
        if (power, counts_only) not in self._expected_checks:
            self._expected_checks[power, counts_only] = self._scaled_down(power, counts_only)
        return self._expected_checks[power, counts_only]

    def _scaled_down(self, power: int, counts_only: bool) -> float:
        """Of the users who have used up their credit, only some are in any one window."""

        def of_block(number: int) -> float:
            limits = self._limits[number]
            present = [min(2 * limits[0].users.numbers.sum() / limit.users.numbers.sum(), 1) for limit in limits]
            found = (limit.users.scaled_down(self.stddevs[number] / limit.noise, power) for limit in limits)
            return max(map(operator.mul, present, found), default=0)

        return sum(max(map(of_block, numbers), default=0) for numbers in self._kinds[: 1 if counts_only else 2])

    def distance_from_centre(self) -> float:
        """How far a typical value is from the centre that it was profiled around. Infinite if that is unknown."""
        number = next(n for n, block in enumerate(self._blocks) if block.part.kind == Kind.CENTRED_SUM)
        return self._per_event(number) * self._blocks[number].unit or math.inf

    def _balance(self, numbers: list[int]) -> None:
        if not numbers:
            return
        weight = _DISCOVERY_NOISE_WEIGHT if self._metric.discover else _NOISE_WEIGHT
        lost, loss, is_allowed = 1 - KEPT_CHOICES, np.zeros(len(KEPT_CHOICES)), np.ones(len(KEPT_CHOICES), np.bool_)
        stddevs: dict[int, Floats] = {}
        for number in numbers:
            limits = self._limits[number]
            stddev = stddevs[number] = np.max([limit.users.bounds * limit.noise for limit in limits], axis=0)
            mean_square, largest, whole = self._at_stake(number)
            loss += np.log(lost**2 * mean_square + weight * stddev**2)
            in_noise = _MOST_LOST_IN_NOISE[not self._blocks[number].part.kind.is_centred] * stddev
            is_allowed &= lost * largest <= np.maximum(_MOST_LOST * whole, in_noise)
        least_kept = min([0.9, *(limit.users.least_kept for number in numbers for limit in self._limits[number])])
        is_allowed &= least_kept <= KEPT_CHOICES
        is_allowed[-1] = True
        choice = int(np.argmin(np.where(is_allowed, loss, np.inf)))
        for number in numbers:
            self.stddevs[number] = float(stddevs[number][choice])

    def _total_length(self, number: int) -> float:
        return float(self._limits[number][0].users.total_length * 2 ** (self._blocks[number].lowest / 2))

    def _count_beside(self, number: int) -> int | None:
        """For a block of centred values, that of their count."""
        block = self._blocks[number]
        places = (n for n, other in enumerate(self._blocks) if (other.level, other.part.kind) == (block.level, "count"))
        return next(places) if block.part.kind.is_centred else None

    def _per_event(self, number: int) -> float:
        """The mean size of a centred block's entry for one event, or 0 if that is unknown."""
        count = self._count_beside(number)
        is_known = count is not None and self._limits[count] and self._limits[number]
        return self._total_length(number) / self._total_length(count) if count is not None and is_known else 0

    def _at_stake(self, number: int) -> tuple[float, float, float]:
        """What clipping takes its fraction of: as a mean square over keys, and in the largest key.

        The third figure is that key's whole total, which is more than is at stake where values are centred.
        """
        block, signal = self._blocks[number], self._knowledge.blocks[number].signal
        level, length = self._metric.levels[block.level], self._total_length(number)
        keys = (_DISCOVERED_KEYS if level.discover else level.key_count or self._listed_keys) * block.part.width
        if signal is None:
            mean_square, largest = length**2 / keys**1.5, length / keys**0.25
        else:
            # A few noisy releases can show no signal at all. This is about the least that these users would give.
            least = 0 if level.discover else (length / keys) ** 2
            mean_square, largest = max(signal.all_keys, _CLEAR_WEIGHT * signal.clear_keys, least), signal.largest
        if (count := self._count_beside(number)) is None or not self._limits[count]:
            return mean_square, largest, largest
        # A centred sum is near zero, but the users whom it cuts off are mostly on one side of the centre.
        (count_square, events, _), each = self._at_stake(count), self._per_event(number)
        whole = abs(self._knowledge.mean) / block.unit if block.part.kind == Kind.CENTRED_SUM else each
        return max(mean_square, count_square * each**2 / 4), max(largest, events * each), events * whole

    def _fit_to_values(self, number: int) -> None:
        """Widen a value's bound where that is cheap or prudent, but never past what the spec's own limits imply."""
        metric, block, signal = self._metric, self._blocks[number], self._knowledge.blocks[number].signal
        kind, stddev = block.part.kind, self.stddevs[number]
        if kind == Kind.VECTOR:
            self.stddevs[number] = min(stddev, self._regular)
            return
        if signal and not metric.per_user and "variance" not in metric.stats:
            stddev = max(stddev, min(_FINE_ENOUGH * signal.typical, self._within_margin(block, signal)))
        if (count := self._count_beside(number)) is not None and metric.value_range:
            (low, high), centre, unit = metric.value_range, self._knowledge.mean, value_scale(metric)[1]
            least, most = abs(centre) / unit, max(high - centre, centre - low) / unit
            if kind == Kind.CENTRED_SQUARES:
                least, most = (least / 8) ** 2, most**2
            # The squares follow the sums: if those found nobody, the squares found only the users with no value.
            is_known = self._limits[number] and self._limits[number - (kind == Kind.CENTRED_SQUARES)]
            stddev = self.stddevs[count] * min(max(stddev / self.stddevs[count], least) if is_known else most, most)
        self.stddevs[number] = stddev

    def _within_margin(self, block: Block, signal: Signal) -> float:
        """The most noise in a block of values that the metric's `margin` allows."""
        margin, stat = self._metric.margin, self._metric.stats[0]
        if margin is None or stat not in ("sum", "mean"):
            return math.inf
        in_units = 1 / block.unit if stat == "sum" else signal.typical / (abs(self._knowledge.mean) or math.inf)
        return margin / _MARGIN_IN_NOISE * in_units

    def at_least(self, earlier: NoiseChoice) -> None:
        """Once a check has found the bounds too tight, no profile may tighten them."""
        self.stddevs = list(map(max, self.stddevs, earlier.stddevs))
        self._expected_checks = {}
