"""A bank of Kalman filters for each series, which differ in how much they expect the true value to move.

Each filter takes the true value to be a level that drifts, plus a scatter that lasts one window. Filters are
weighted by how well they have predicted. An observation that none explains is a jump: it is believed at once,
and the next window decides whether the level moved with it (a step) or not (a spike).
"""

from __future__ import annotations

import math

import numpy as np

from stream_dp.analysis.estimates.columns import Belief, Flags, Positions, mixed, moved, pooled
from stream_dp.privacy.accounting.cost import Noise
from stream_dp.privacy.noise.noisy import Floats

# Each filter's drift and scatter, as fractions of the variance of the series' prediction errors, and its prior weight.
_DRIFT, _SCATTER, _PRIOR = np.array(
    [
        (0.0, 0.0, 0.60),
        (0.002, 0.02, 0.15),
        (0.02, 0.0, 0.06),
        (0.15, 0.0, 0.03),
        (1.0, 0.0, 0.03),
        (0.001, 0.25, 0.05),
        (0.04, 0.3, 0.03),
        (0.003, 0.8, 0.025),
        (0.1, 1.5, 0.025),
    ]
).T[:, :, None]
_JUMP_RATE = 0.002
# A jump's typical size, in standard deviations of the prediction errors.
_JUMP_SIZE = 8.0
# About this many windows make the running variance of the prediction errors.
_ERROR_WINDOWS = 16


def _density(error: Floats, variance: Floats, noise: Noise) -> Floats:
    squared = np.minimum(error**2 / variance, 1000)
    exponent, constant = (squared / 2, math.tau) if noise == "gaussian" else (np.sqrt(2 * squared), 2)
    density: Floats = np.exp(-exponent) / np.sqrt(constant * variance)
    return density


class Bank:
    """Call `predict` and then `observe`, once for each window."""

    def __init__(self, noise: Noise) -> None:
        self._kind = noise
        # A row for each filter.
        self._level, self._variance, self._weight = np.zeros((3, len(_PRIOR), 0))
        self.age, self._noise, self._excess, self._last_error, self._jump, self._jump_chance = np.zeros((6, 0))

    def rearrange(self, sources: Positions) -> None:
        self._weight = moved(self._weight, sources, _PRIOR)
        self._noise = moved(self._noise, sources, 1.0)
        for name in ("_level", "_variance", "age", "_excess", "_last_error", "_jump", "_jump_chance"):
            setattr(self, name, moved(getattr(self, name), sources))

    def disturb(self, factor: float, variance: Floats) -> None:
        """The level is known to have been multiplied by `factor`, give or take this variance."""
        self._level = self._level * factor
        self._variance = self._variance * factor**2 + variance

    def predict(self, windows: int) -> Belief:
        """The true value, this many windows after the last."""
        overall = mixed(self._weight, self._level, self._variance)
        self._weight, borrowed = pooled(self._weight, _PRIOR, self.age)
        # Weight that a filter borrows comes with the others' level, so a filter that fell behind can catch up.
        gap, self._spread = overall.mean - self._level, self._noise + np.maximum(self._excess, 0)
        self._level += borrowed * gap
        self._variance += borrowed * (overall.variance - self._variance + (1 - borrowed) * gap**2)
        self._variance += windows * _DRIFT * self._spread
        self._scatter = _SCATTER * self._spread
        self._predicted = mixed(self._weight, self._level, self._variance + self._scatter)
        return self._predicted

    def observe(
        self, value: Floats, noise: Floats, seen: Flags, scale: Floats | float = 1.0, doubt: Floats | float = 0.0
    ) -> tuple[Belief, Floats]:
        """The belief in the true value, and the likelihood of `value`.

        `value` is `scale` times what was predicted, give or take the variance `doubt`, plus noise of variance `noise`.
        """
        first = seen & (self.age == 0)
        if first.any():
            safe = np.maximum(scale, 0.05)
            self._level = np.where(first, value / safe, self._level)
            self._variance = np.where(first, (noise + doubt) / safe**2, self._variance)
        known, outside = seen & ~first, noise + doubt
        surprise = value - scale * self._predicted.mean
        width = _JUMP_SIZE * np.sqrt(scale**2 * self._spread + outside)
        as_jump = _JUMP_RATE * width / (math.pi * (width**2 + surprise**2))
        surprise -= scale * self._follow_step(surprise, outside, scale, as_jump, known)

        error = value - scale * self._level
        total = scale**2 * (self._variance + self._scatter) + outside
        usual = _density(error, total, self._kind)
        either = usual + as_jump
        believed = usual / either * known
        self._weight *= np.where(known, either, 1)
        likelihood = self._weight.sum(axis=0)
        self._weight /= likelihood

        # What is taken for noise is removed from the value. A jump, or a first value, is left as it is.
        removed = noise / total
        shift = (self._weight * believed * removed * error).sum(axis=0)
        second_moment = (self._weight * believed * removed * (removed * error**2 - noise)).sum(axis=0)
        belief = Belief(value - shift, np.maximum(noise + second_moment - shift**2, noise * 1e-6))

        gain = believed * scale * self._variance / total
        self._level += gain * error
        self._variance *= 1 - gain * scale
        self._jump_chance = known * (1 - (self._weight * believed).sum(axis=0))
        self._learn_spread(surprise / np.maximum(scale, 0.25), outside / np.maximum(scale, 0.25) ** 2, known)
        self._noise = np.where(seen, noise / np.maximum(scale, 0.25) ** 2, self._noise)
        self.age = self.age + seen
        return belief, np.where(known, likelihood, 1)

    def _follow_step(
        self, surprise: Floats, outside: Floats, scale: Floats | float, as_jump: Floats, known: Flags
    ) -> Floats:
        """Move the level to where the last window jumped, as far as this window agrees. Returns the move."""
        total = scale**2 * self._predicted.variance + outside
        stayed = _density(surprise - scale * self._jump, total + scale**2 * self._spread, self._kind) + as_jump
        returned = _density(surprise, total, self._kind) + as_jump
        chance = known * self._jump_chance / 2
        chance = chance * stayed / (chance * stayed + (1 - chance) * returned)
        move: Floats = chance * self._jump
        self._level += move
        self._variance += chance * (self._spread + (1 - chance) * self._jump**2)
        return move

    def _learn_spread(self, error: Floats, outside: Floats, known: Flags) -> None:
        """One large error is a jump, and counts little. Two in a row show that the series moves that much."""
        squared = np.minimum(error**2, np.maximum(12 * (outside + np.maximum(self._excess, 0)), self._last_error))
        self._excess += known * (squared - outside - self._excess) / np.minimum(self.age + 1, _ERROR_WINDOWS)
        self._last_error, self._jump = known * error**2, known * error
