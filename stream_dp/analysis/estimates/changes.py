"""Flags the windows in which a release departs from what was predicted for it."""

from __future__ import annotations

import math
from statistics import NormalDist

import numpy as np

from stream_dp.analysis.estimates.columns import Belief, Positions, moved
from stream_dp.privacy.accounting.cost import Noise
from stream_dp.privacy.noise.noisy import Floats

# How often noise alone would trip each of the two tests, were predictions no better than they claim.
_FALSE_RATE = 5e-4
# A key is not judged until it has been seen in this many windows.
_FEWEST_WINDOWS = 4


def _limit(noise: Noise, rate: float) -> float:
    """In standard deviations."""
    return -NormalDist().inv_cdf(rate / 2) if noise == "gaussian" else -math.log(rate) / math.sqrt(2)


def scores(error: Belief, noise: Floats, age: Floats) -> Floats:
    """Prediction errors in standard deviations. `error` holds the prediction's variance, and `noise` the release's.

    The first of those is learned from few windows, so it gets the allowance that Student's t would give it.
    """
    total = error.variance + noise
    windows = np.clip(age - 1, 1, 24)
    allowance = 1 + (error.variance / total) ** 2 * (7.5 / windows + 60 / windows**2)
    return np.where(age >= _FEWEST_WINDOWS, error.mean / (np.sqrt(total) * allowance), 0)


def largest(entries: Floats, noise: Noise) -> Floats:
    """For each row of scores, the one furthest from zero, scaled down to allow for how many there were to pick from."""
    furthest: Floats = entries[np.arange(len(entries)), np.abs(entries).argmax(axis=1)]
    return furthest * (_limit(noise, _FALSE_RATE) / _limit(noise, _FALSE_RATE / entries.shape[1]))


def reshaped(errors: Floats) -> Floats:
    """For each row of a histogram's errors, in standard deviations: how clearly its buckets have moved together.

    Mass may have moved from one side of an edge to the other, or come to or left a run of buckets.
    """
    buckets, sums = errors.shape[1], np.cumsum(np.pad(errors, ((0, 0), (1, 0))), axis=1)
    below = np.arange(1, buckets)
    tests = [(sums[:, 1:-1] - sums[:, -1:] * below / buckets) / np.sqrt(below * (1 - below / buckets))]
    lengths = {min(2**power, buckets) for power in range(1, buckets.bit_length() + 1)}
    tests += [(sums[:, length:] - sums[:, :-length]) / math.sqrt(length) for length in lengths]
    clearest: Floats = np.max([np.abs(test).max(axis=1) for test in tests], axis=0)
    return clearest


class Changes:
    """One statistic's flags: a score that is far from zero, or two in a row that are so together."""

    def __init__(self, noise: Noise, keys: int) -> None:
        self._alone = _limit(noise, _FALSE_RATE)
        # The sum of two Laplace variables has a lighter tail than one.
        self._together = math.sqrt(2) * self._alone * (1 if noise == "gaussian" else 0.87)
        self._last = np.zeros(keys)

    def rearrange(self, sources: Positions) -> None:
        self._last = moved(self._last, sources)

    def judge(self, score: Floats) -> Positions:
        flagged = (np.abs(score) > self._alone) | (np.abs(score + self._last) > self._together)
        self._last = np.where(flagged, 0, score)
        return (np.sign(score) * flagged).astype(np.int64)
