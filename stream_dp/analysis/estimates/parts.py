"""One noisy part, followed over time. Arrays here have a row for each key and a column for each entry of the part."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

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
        self._kept: float | None = None
        self.rearrange(np.full(keys, -1))

    def rearrange(self, sources: Positions) -> None:
        entries = np.where(sources[:, None] < 0, -1, sources[:, None] * self._width + np.arange(self._width)).ravel()
        self._tracker.rearrange(entries)
        self._last = moved(self._last, entries)

    def total(
        self, window: Window, value: Floats, stddev: float, kept: float | None, threshold: float | None = None
    ) -> Followed:
        """A count or a sum. With a threshold, a key that is not shown is known to have been below it."""
        if kept and self._kept and kept != self._kept:
            # Bounding now keeps another fraction, or has only measured it anew.
            half = (kept / self._kept - 1) / 2
            self._tracker.disturb(1 + half, (half * self._last) ** 2)
        self._kept = kept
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
        return self._observe(predicted, value, noise, seen)

    def ratio(
        self,
        window: Window,
        top: Belief,
        bottom: Belief,
        count: Belief,
        offset: Floats | float,
        bounds: Sequence[float],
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
        followed = self._observe(predicted, value, noise, window.shown)
        mean, variance = followed.belief.mean, followed.belief.variance
        belief = Belief(np.clip(mean, bounds[0], bounds[1]), variance + (mean - guess) ** 2 * count.variance / size**2)
        return Followed(belief, followed.error, noise, followed.age)

    def _predict(self, window: Window) -> Belief:
        return self._shaped(self._tracker.predict(window.clock, window.elapsed))

    def _observe(self, predicted: Belief, value: Floats, noise: Floats, seen: Flags) -> Followed:
        age = self._tracker.age.reshape(value.shape) * seen[:, None]
        belief = self._tracker.observe(value.ravel(), noise.ravel(), np.repeat(seen, self._width))
        self._last = belief.mean
        return Followed(self._shaped(belief), Belief(value - predicted.mean, predicted.variance), noise, age)

    def _shaped(self, belief: Belief) -> Belief:
        return Belief(belief.mean.reshape(-1, self._width), belief.variance.reshape(-1, self._width))
