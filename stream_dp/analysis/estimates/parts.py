"""One noisy part, followed over time. Arrays here have a row for each key and a column for each entry of the part."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import erfcx

from stream_dp.analysis.estimates.changes import reshaped
from stream_dp.analysis.estimates.columns import Belief, Flags, Positions, moved
from stream_dp.analysis.estimates.tracker import Tracker
from stream_dp.privacy.accounting.cost import Noise
from stream_dp.privacy.noise.noisy import Floats

# A part with more numbers than this is passed through. Each takes about a kilobyte to follow.
MAX_SERIES = 250_000
# Each number has seasons of its own only while they all fit into this many places.
_MAX_SEASON_PLACES = 2_000_000
# From this many standard deviations on, a histogram that has changed its shape starts to forget the old one.
_RESHAPED = 3.8
# A lower limit that is this many standard deviations above its prediction shows a rise, and is learned from.
_CLEARLY_ABOVE = 3
# Under a caveat the prediction stands in for the release, but only for this many releases in a row.
_LONGEST_STAND_IN = 8


@dataclass(frozen=True)
class Window:
    """`number` counts from 1 at the history's start, `elapsed` from the last release, and `shown` marks its keys.

    `clock` counts windows as the local clock does, which skips or repeats an hour when summer time begins or ends.
    """

    number: int
    clock: int
    elapsed: int
    shown: Flags


@dataclass(frozen=True)
class Followed:
    """The true values; and how far the release was from their prediction, with the variance of its noise."""

    belief: Belief
    error: Belief
    noise: Floats
    age: Floats

    @classmethod
    def raw(cls, value: Floats, noise: Floats) -> Followed:
        nothing = np.zeros_like(value)
        return cls(Belief(value, noise), Belief(nothing, nothing), noise, nothing)


class PartFilter:
    def __init__(self, noise: Noise, seasons: Sequence[int], keys: int, width: int) -> None:
        own = [period for period in seasons if period * keys * width <= _MAX_SEASON_PLACES]
        self._tracker, self._width = Tracker(noise, own, seasons), width
        self._last = np.zeros(0)
        # The latest `kept` of a release without a caveat, and how many with one have followed.
        self.kept: float | None = None
        self._caveats_in_a_row = 0
        self.rearrange(np.full(keys, -1))

    def rearrange(self, sources: Positions) -> None:
        entries = np.where(sources[:, None] < 0, -1, sources[:, None] * self._width + np.arange(self._width)).ravel()
        self._tracker.rearrange(entries)
        self._last = moved(self._last, entries)

    def total(
        self, window: Window, value: Floats, stddev: float, kept: float | None, threshold: float | None = None
    ) -> Followed:
        """A count or a sum. With a threshold, a key that is not shown is known to have been below it."""
        half = (kept / self.kept - 1) / 2 if kept and self.kept else 0
        moved_by = (half * self._last).reshape(value.shape)
        if half:
            # Bounding now keeps another fraction, or has only measured it anew.
            self._tracker.disturb(1 + half, moved_by.ravel() ** 2)
        self.kept = kept
        predicted, noise, seen = self._predict(window), np.full(value.shape, stddev**2), window.shown
        if threshold is not None:
            spread = np.sqrt(predicted.variance + noise)
            below = predicted.mean - spread * np.sqrt(2 / np.pi) / erfcx((predicted.mean - threshold) / spread / 2**0.5)
            value, seen = np.where(seen[:, None], value, below), np.ones_like(seen)
        if self._width > 1:
            # A shift of the whole distribution can be plain, though no one bucket has moved by much.
            clarity = reshaped((value - predicted.mean) / np.sqrt(predicted.variance + noise))
            loosened = seen * np.clip(clarity - _RESHAPED, 0, 1) * 9 * stddev**2
            self._tracker.disturb(1, np.repeat(loosened, self._width))
        followed = self._observe(predicted, value, noise, seen)
        return replace(followed, error=_past_either(followed.error, moved_by)) if half else followed

    def limited_total(self, window: Window, value: Floats, stddev: float, is_lower_limit: bool) -> Followed:
        """A count or a sum under a caveat."""
        noise = np.full(value.shape, stddev**2)
        return self._observe_limits(self._predict(window), value, noise, window.shown, is_lower_limit)

    def ratio(
        self,
        window: Window,
        top: Belief,
        bottom: Belief,
        count: Belief,
        offset: Floats | float,
        bounds: Sequence[float],
        has_caveat: bool,
    ) -> Followed:
        """`offset` + top/bottom, within bounds. Both are given as released, and `count` is the true bottom.

        A ratio of two noisy numbers is wild where the bottom is small. But for a good guess g at the ratio,
        top − g·bottom is only noise and the guess's error times the true bottom, so that is what is followed.
        """
        predicted, stddev = self._predict(window), np.sqrt(bottom.variance)
        is_new = self._tracker.age.reshape(top.mean.shape) == 0
        first_guess = offset + top.mean / np.maximum(bottom.mean, 2 * stddev)
        guess = np.clip(np.where(is_new, first_guess, predicted.mean), bounds[0], bounds[1])
        size = np.maximum(count.mean, stddev / 4)
        value = guess + (top.mean - (guess - offset) * bottom.mean) / size
        noise = (top.variance + (guess - offset) ** 2 * bottom.variance) / size**2
        if has_caveat:
            # Bounding pulls values toward the offset, so a ratio that is above the offset is a lower limit.
            followed = self._observe_limits(predicted, value, noise, window.shown, value > offset)
        else:
            followed = self._observe(predicted, value, noise, window.shown)
        mean, variance = followed.belief.mean, followed.belief.variance
        belief = Belief(np.clip(mean, bounds[0], bounds[1]), variance + (mean - guess) ** 2 * count.variance / size**2)
        return Followed(belief, followed.error, noise, followed.age)

    def _predict(self, window: Window) -> Belief:
        return self._shaped(self._tracker.predict(window.clock, window.elapsed))

    def _observe(self, predicted: Belief, value: Floats, noise: Floats, seen: Flags) -> Followed:
        age = self._tracker.age.reshape(value.shape) * seen[:, None]
        belief = self._tracker.observe(value.ravel(), noise.ravel(), np.repeat(seen, self._width))
        self._last, self._caveats_in_a_row = belief.mean, 0
        return Followed(self._shaped(belief), Belief(value - predicted.mean, predicted.variance), noise, age)

    def _observe_limits(
        self, predicted: Belief, value: Floats, noise: Floats, shown: Flags, is_lower_limit: Flags | bool
    ) -> Followed:
        """Only a lower limit that shows a rise is learned from, or counts as an error of the prediction."""
        age, error = self._tracker.age.reshape(value.shape) * shown[:, None], value - predicted.mean
        risen = (age > 0) & is_lower_limit & (error > _CLEARLY_ABOVE * np.sqrt(predicted.variance + noise))
        self._tracker.observe(value.ravel(), noise.ravel(), risen.ravel())
        self._caveats_in_a_row += 1
        stands_in = (age > 0) & ~(is_lower_limit & (error > 0)) & (self._caveats_in_a_row <= _LONGEST_STAND_IN)
        belief = Belief(np.where(stands_in, predicted.mean, value), noise + stands_in * predicted.variance)
        return Followed(belief, Belief(error * risen, predicted.variance), noise, age)

    def _shaped(self, belief: Belief) -> Belief:
        return Belief(belief.mean.reshape(-1, self._width), belief.variance.reshape(-1, self._width))


def _past_either(error: Belief, moved_by: Floats) -> Belief:
    """The error of a prediction that was moved halfway to where a new `kept` would put it.

    Keys lose unequally, so one may have moved much further that way. But `kept` moves none the other way, and there
    the error is the distance from the old prediction, which is as sure as it was.
    """
    other_way = (error.mean + moved_by) * moved_by < 0
    return Belief(error.mean + other_way * moved_by, np.maximum(error.variance - other_way * moved_by**2, 0))
