"""Follows many series at once, under rival explanations: no pattern, a season, or a factor that all of them share."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from stream_dp.analysis.estimates.bank import Bank
from stream_dp.analysis.estimates.columns import Belief, Flags, Positions, mixed, moved, pooled
from stream_dp.analysis.estimates.season import Season
from stream_dp.privacy.accounting.cost import Noise
from stream_dp.privacy.noise.noisy import Floats

# From this many standard deviations off its prediction, a value is smoothed less, and two further on not at all.
_SURPRISING = {"gaussian": 3.5, "laplace": 6.0}
# The truth may move by too little for any filter to notice. Intervals allow this part of the noise's variance for it.
_UNSEEN = 0.04


class _Plain:
    """The series follows nothing but its own past."""

    def __init__(self, noise: Noise) -> None:
        self.bank = Bank(noise)

    def rearrange(self, sources: Positions) -> None:
        self.bank.rearrange(sources)

    def predict(self, window: int, elapsed: int) -> Belief:
        return self.bank.predict(elapsed)

    def observe(self, value: Floats, noise: Floats, seen: Flags) -> tuple[Belief, Floats]:
        return self.bank.observe(value, noise, seen)


class _Seasonal(_Plain):
    """The series has a pattern of its own."""

    def __init__(self, noise: Noise, period: int) -> None:
        super().__init__(noise)
        self._season = Season(period)

    def rearrange(self, sources: Positions) -> None:
        super().rearrange(sources)
        self._season.rearrange(sources)

    def predict(self, window: int, elapsed: int) -> Belief:
        level, self._window, self._added = self.bank.predict(elapsed), window, self._season.predict(window)
        return Belief(level.mean + self._added.mean, level.variance + self._added.variance)

    def observe(self, value: Floats, noise: Floats, seen: Flags) -> tuple[Belief, Floats]:
        rest, likelihood = self.bank.observe(value - self._added.mean, noise, seen, doubt=self._added.variance)
        self._season.observe(self._window, value, noise, seen)
        return Belief(rest.mean + self._added.mean, rest.variance), likelihood


class _Shared(_Plain):
    """The series is its own level times a factor that all share, such as how busy the day was.

    The factor is one more series, with seasons of its own. So a small key gets the pattern that large keys show.
    """

    def __init__(self, noise: Noise, periods: Sequence[int]) -> None:
        super().__init__(noise)
        self._factor = Tracker("gaussian", periods, None)
        self._factor.rearrange(np.array([-1]))

    def predict(self, window: int, elapsed: int) -> Belief:
        level, factor = self.bank.predict(elapsed), self._factor.predict(window, elapsed)
        if not self._factor.age[0]:
            factor = Belief(np.ones(1), np.full(1, 0.01))
        self._level, self._expected = level, factor
        return Belief(level.mean * factor.mean, level.variance * factor.mean**2 + level.mean**2 * factor.variance)

    def observe(self, value: Floats, noise: Floats, seen: Flags) -> tuple[Belief, Floats]:
        level, expected = self._level, self._expected
        # A series says something about the factor only if its level stands clear of zero.
        clear = seen * np.maximum(1 - 4 * level.variance / np.maximum(level.mean**2, 1e-300), 0)
        factor, total = expected.mean, noise + level.variance * np.maximum(expected.mean, 0.25) ** 2
        for _ in range(3):
            # A series that disagrees with the others counts less.
            weight = clear * level.mean / np.maximum(total, (value - factor * level.mean) ** 2 / 6)
            precisions, evidence = weight * level.mean, weight * value
            precision = precisions.sum(keepdims=True) + 1e-9
            factor = evidence.sum(keepdims=True) / precision
        self._factor.observe(factor, 1 / precision, precision > 1)

        # Each series gets the factor that the others show, so that its own noise is not counted twice.
        others = np.maximum(precision - precisions, 1e-9)
        gap = (evidence.sum() - evidence) / others - expected.mean
        doubt = np.maximum(expected.variance, gap**2 - 9 * (expected.variance + 1 / others))
        gain = doubt * others / (doubt * others + 1)
        scale = np.maximum(expected.mean + gain * gap, 0)
        return self.bank.observe(value, noise, seen, scale, level.mean**2 * doubt * (1 - gain))


class Tracker:
    """Call `predict` and then `observe`, once for each window. Explanations are weighted as a bank's filters are.

    `periods` are the lengths of the seasons that a series may have, and `shared_periods` those of the shared
    factor, or None for no such factor.
    """

    def __init__(self, noise: Noise, periods: Sequence[int], shared_periods: Sequence[int] | None) -> None:
        self._surprising = _SURPRISING[noise]
        self._rivals = [_Plain(noise), *(_Seasonal(noise, period) for period in periods)]
        if shared_periods is not None:
            self._rivals.append(_Shared(noise, shared_periods))
        self._prior = np.full((len(self._rivals), 1), 1 / len(self._rivals))
        self._weight = np.zeros((len(self._rivals), 0))

    @property
    def age(self) -> Floats:
        """How many windows each series was observed in."""
        return self._rivals[0].bank.age

    def rearrange(self, sources: Positions) -> None:
        """Keep the series at these positions, in this order. Each -1 starts a new one."""
        self._weight = moved(self._weight, sources, self._prior)
        for rival in self._rivals:
            rival.rearrange(sources)

    def disturb(self, factor: float, variance: Floats) -> None:
        for rival in self._rivals:
            rival.bank.disturb(factor, variance)

    def predict(self, window: int, elapsed: int) -> Belief:
        self._weight, _ = pooled(self._weight, self._prior, self.age)
        self._predicted = self._mixed([rival.predict(window, elapsed) for rival in self._rivals])
        return self._predicted

    def observe(self, value: Floats, noise: Floats, seen: Flags) -> Belief:
        """`noise` is the variance of each value's noise. Values that were not `seen` are ignored."""
        beliefs, likelihoods = zip(*(rival.observe(value, noise, seen) for rival in self._rivals), strict=True)
        self._weight *= likelihoods
        self._weight /= self._weight.sum(axis=0)
        belief = self._mixed(beliefs)
        surprise = np.abs(value - self._predicted.mean) / np.sqrt(self._predicted.variance + noise)
        raw = np.clip((surprise - self._surprising) / 2, 0, 1)
        variance = belief.variance + np.maximum(raw, _UNSEEN) * (noise - belief.variance)
        return Belief(belief.mean + raw * (value - belief.mean), variance)

    def _mixed(self, beliefs: Sequence[Belief]) -> Belief:
        means, variances = np.array([each.mean for each in beliefs]), np.array([each.variance for each in beliefs])
        return mixed(self._weight, means, variances)
