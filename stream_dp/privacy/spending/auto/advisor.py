"""Chooses when to profile, what to centre values on, and each block's noise, from what has been paid for.

The noise is that at which users of some length just fit their credit. Longer users lose a part of their events, so
the choice is the one with the least (clipping)² + (noise)²/4. The quarter is there because estimates over time
remove noise and not clipping. A user has one weight, so every block aims to keep the same fraction.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_dp.privacy.accounting.mechanism import Mechanism
from stream_dp.privacy.bounding.parts import STEP, Kind, value_scale
from stream_dp.privacy.noise.noisy import Floats, Noisy, NoisyParts, Record
from stream_dp.privacy.spending.auto import profile
from stream_dp.privacy.spending.auto.terms import BUCKETS, SAVED, Block, Yardstick, blocks_of
from stream_dp.spec.metric import Metric

# The part of a charge that goes to a profile that needs sharpening, and to profiles while they have found nobody.
_TO_SHARPEN, _TO_SEARCH = 0.5, 0.75
# Profiles that found nobody are pooled with the next, up to this many times its weight.
_MOST_POOLED = 5
_PROFILES_A_PERIOD = 6
# A profile is sharpened from the window's own charge unless it found this many times its noise in users.
_SHARP, _SHARP_EARLY = 40, 200
# What noise counts for against clipping. With discovery it also hides the keys under about six times its size.
_NOISE_WEIGHT, _DISCOVERY_NOISE_WEIGHT = 0.25, 9.0
# The keys that a metric with discovery is taken to have, before its first release.
_DISCOVERED_KEYS = 100
# Traffic this many times any seen before makes what is known of users out of date.
_SURGE = 3
_KEPT_CHOICES = 1 - np.geomspace(0.8, 1e-8, 480)


@dataclass
class _Knowledge:
    """What is carried from window to window. Arrays have an entry or a row for each block."""

    users: Floats
    # The average of the profiles so far, and its precision, until they show users in every block.
    pool: Floats
    pool_precision: float
    # The mean square of the true values over keys, or NaN, and how many releases it has been averaged over.
    signal: Floats
    averaged: int
    # The largest mean square seen in block 0. It is infinite if there was traffic of an unknown size.
    largest_signal: float
    # The mean of the values so far and its precision; the centre; and how far one event typically is from it.
    mean: float
    precision: float
    centre: float
    spread: float
    # The steps from which activity is summed, at which profiles began, and of the last and the next profile.
    since: NDArray[np.int64]
    began: int
    last_profile: int
    next_profile: int


class Advisor:
    """For the period's window number `step`. With an empty record it starts afresh."""

    def __init__(self, metric: Metric, listed_keys: int, step: int, record: Record) -> None:
        self._metric, self._step, self._blocks = metric, step, blocks_of(metric)
        self._listed_keys = listed_keys
        self._kept: float | None = None
        if record:
            stored = {each.name: record[each.name] for each in fields(_Knowledge)}
            values: dict[str, Any] = {name: each.copy() if each.ndim else each.item() for name, each in stored.items()}
            self._known = _Knowledge(**values)
            return
        count, origin = len(self._blocks), value_scale(metric)[0] if metric.value_range else 0.0
        self._known = _Knowledge(
            users=np.zeros((count, BUCKETS)),
            pool=np.zeros((count, BUCKETS)),
            pool_precision=0.0,
            signal=np.full(count, np.nan),
            averaged=0,
            largest_signal=0.0,
            mean=origin,
            precision=0.0,
            centre=origin,
            spread=0.0,
            since=np.full(count, step),
            began=step,
            last_profile=step - 1,
            next_profile=step,
        )

    def record(self) -> Record:
        return {name: np.asarray(value) for name, value in vars(self._known).items()}

    @property
    def profile_is_due(self) -> bool:
        return self._step >= self._known.next_profile

    def _is_early(self, windows: int) -> bool:
        return self._step - self._known.began < windows / _PROFILES_A_PERIOD

    def to_save(self, charge: int, windows: int) -> int:
        known = self._known
        if known.next_profile > windows:
            return 0
        return int(charge * (_TO_SEARCH if known.pool_precision and self._is_early(windows) else SAVED))

    def to_sharpen(self, drawn: Noisy, undivided: int, charge: int, windows: int) -> int:
        """The first of many windows always sharpens: heavy users whom it misses are cut off until the next profile."""
        found = min(users.sum() for users in self._believed(drawn)) / drawn.stddev
        if self._step == self._known.began and windows > 2 * _PROFILES_A_PERIOD:
            found = 0
        sharp = found >= (_SHARP_EARLY if self._is_early(windows) else _SHARP)
        return 0 if sharp else undivided - math.ceil(charge * (1 - _TO_SHARPEN))

    def _believed(self, drawn: Noisy) -> list[Floats]:
        pairs = zip(drawn.value, self._known.users, strict=True)
        return [profile.believed(noisy, drawn.stddev, before) for noisy, before in pairs]

    def yardstick(self) -> Yardstick:
        """The centre moves only with a profile. If it moves far, activity around the old one is forgotten."""
        known = self._known
        if self.profile_is_due:
            if abs(known.mean - known.centre) > known.spread / 2:
                centred = [block.part.kind.is_centred for block in self._blocks]
                known.since[centred], known.signal[centred] = self._step, np.nan
            known.centre = known.mean
        return Yardstick(self._step, known.centre, tuple(known.since.tolist()), known.last_profile + 1)

    def read_profile(self, drawn: Noisy, windows: int) -> None:
        """A histogram that shows nobody leaves the last one in force."""
        known = self._known
        weights = min(known.pool_precision, _MOST_POOLED / drawn.stddev**2), 1 / drawn.stddev**2
        pooled = Noisy(np.average([known.pool, drawn.value], axis=0, weights=weights), sum(weights) ** -0.5)
        for number, users in enumerate(self._believed(pooled)):
            if users.any():
                known.users[number] = users
        searching = not known.users.any(axis=1).all()
        known.pool, known.pool_precision = (pooled.value, sum(weights)) if searching else (0 * known.pool, 0.0)
        # Profiles come at windows 1, 2, 4, 8…, or more often during a search, and then at even gaps.
        gap = math.ceil((self._step - known.began + 1) / (4 if searching and self._is_early(windows) else 1))
        gap = min(gap, math.ceil(windows / _PROFILES_A_PERIOD))
        too_late = self._step + gap > windows - gap // 2
        known.last_profile, known.next_profile = self._step, windows + 1 if too_late else self._step + gap

    def choose_noise(self, mechanism: Mechanism, credit: int) -> tuple[list[float], float | None]:
        """Each block's standard deviation in its own units, and the fraction of events that should be kept.

        `credit` is what a user can count on for a window. It is low while profiles take much of each charge.
        """
        known, charge = self._known, mechanism.charge.loss
        # The noise at which a user of length 1 in every block spends that much.
        noise = mechanism.scale(STEP) / STEP * math.sqrt(charge / max(min((1 - SAVED) * charge, credit), 1))
        weight = _DISCOVERY_NOISE_WEIGHT if self._metric.discover else _NOISE_WEIGHT
        lengths = np.empty((len(self._blocks), len(_KEPT_CHOICES)))
        loss, least_kept = np.zeros(len(_KEPT_CHOICES)), []
        for number, (block, users) in enumerate(zip(self._blocks, known.users, strict=True)):
            if not users.any():
                lengths[number] = self._length_of_one(block)
                continue
            kept = profile.kept_by_bound(users)
            lengths[number] = 2 ** ((block.lowest + np.interp(_KEPT_CHOICES, kept, profile.LADDER)) / 2)
            if self._metric.value_range == (0, 1) and not block.part.kind.counts:
                # This is a rate, and the users with a 1 may be too few for a profile to show.
                lengths[number] = np.maximum(lengths[number], self._step**-0.5)
            loss += np.log((1 - _KEPT_CHOICES) ** 2 * self._signal(number) + weight * (noise * lengths[number]) ** 2)
            # Once most users are scaled down, less noise only shrinks the signal with it.
            least_kept.append(np.interp(profile.median_bucket(users) - 3, profile.LADDER, kept))
        choice = int(np.argmin(np.where(min([*least_kept, 0.9]) <= _KEPT_CHOICES, loss, np.inf)))
        self._kept = round(float(_KEPT_CHOICES[choice]), 4) if len(least_kept) == len(self._blocks) else None
        return (noise * lengths[:, choice]).tolist(), self._kept

    def _length_of_one(self, block: Block) -> float:
        """With nothing to go on: one event of size 1. Too little noise costs at most the values themselves."""
        return float(np.clip(1 / block.unit, 2 ** (block.lowest / 2), 1))

    def _signal(self, number: int) -> float:
        """The mean square of a block's true values, which is what clipping takes its fraction of."""
        block, users, signal = self._blocks[number], self._known.users[number], self._known.signal[number]
        length = profile.total_length(users, block.lowest)
        level = self._metric.levels[block.level]
        keys = _DISCOVERED_KEYS if level.discover else level.key_count or self._listed_keys
        if math.isnan(signal):
            signal = length**2 / (keys * block.part.width) ** 1.5
        elif not level.discover:
            # A few noisy releases can show no signal at all. This is about the least that these users would give.
            signal = max(
                signal, (length / (keys * block.part.width)) ** 2 / (self._step - self._known.since[number] + 1)
            )
        count = next(
            (n for n, b in enumerate(self._blocks) if (b.level, b.part.kind) == (block.level, Kind.COUNT)), None
        )
        if block.part.kind == Kind.CENTRED_SUM and count is not None and self._known.users[count].any():
            # A centred sum is near zero, but the users whom it cuts off are mostly on one side of the centre.
            ratio = length / profile.total_length(self._known.users[count], self._blocks[count].lowest)
            signal = max(signal, self._signal(count) * ratio**2 / 4)
        return max(float(signal), 0.0)

    def read_release(self, levels: Sequence[NoisyParts], windows: int) -> None:
        known = self._known
        parts = [levels[block.level].parts[block.part.kind] for block in self._blocks]
        squares = np.array([np.mean((part.value / part.stddev) ** 2) - 1 if part.value.size else 0 for part in parts])
        stddevs = np.array([part.stddev / block.unit for part, block in zip(parts, self._blocks, strict=True)])
        signal = squares * (stddevs / (self._kept or 1)) ** 2
        if self._kept:
            known.averaged += 1
            gain = max(2 / (known.averaged + 1), min(2 * _PROFILES_A_PERIOD / windows, 0.5))
            known.signal = np.where(np.isnan(known.signal), signal, known.signal + gain * (signal - known.signal))
        if Kind.CENTRED_SUM in levels[0].parts:
            self._follow_mean(levels[0].parts[Kind.CENTRED_SUM], levels[0].parts[Kind.COUNT], windows)
        # Noise alone passes this in one window of 20,000 at most (a chi-squared tail bound).
        tail = 10 / max(parts[0].value.size, 1)
        if squares[0] > 2 * math.sqrt(tail) + 2 * tail:
            self._look_for_a_surge(float(signal[0]))
        elif known.largest_signal < math.inf:
            known.largest_signal = max(known.largest_signal, min(float(signal[0]), stddevs[0] ** 2))

    def _look_for_a_surge(self, signal: float) -> None:
        """Restart profiling when traffic triples, since activity so far then says little of what is to come."""
        known = self._known
        if signal > _SURGE**2 * known.largest_signal and self._step > known.began:
            known.began = known.next_profile = self._step + 1
            known.since[:], known.signal[:], known.averaged, known.pool_precision = self._step + 1, np.nan, 0, 0.0
        if self._kept is None:
            known.largest_signal = math.inf
        else:
            known.largest_signal = max(signal, known.largest_signal if known.largest_signal < math.inf else 0)

    def _follow_mean(self, centred: Noisy, count: Noisy, windows: int) -> None:
        """Average the means of the keys whose counts stand clear of the noise, each by its precision."""
        known, clear = self._known, count.value > 4 * count.stddev
        if not clear.any() or self._metric.value_range is None:
            return
        events = count.value[clear]
        mean = known.centre + centred.value[clear] @ events / (events @ events)
        known.spread = centred.stddev / count.stddev
        precision = float(events @ events) / count.stddev**2 / (known.spread / value_scale(self._metric)[1]) ** 2
        known.precision = known.precision * (1 - min(_PROFILES_A_PERIOD / windows, 0.5)) + precision
        known.mean = float(
            np.clip(known.mean + precision / known.precision * (mean - known.mean), *self._metric.value_range)
        )
