"""How far a metric's releases would be from the truth, under given bounds and the planned noise."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from stream_dp.analysis.statistics import estimate
from stream_dp.privacy.accounting.mechanism import Mechanism
from stream_dp.privacy.bounding.parts import STEP, Gate, Kind, parts_of
from stream_dp.privacy.noise.noisy import Floats, Noisy, NoisyParts, in_units
from stream_dp.privacy.spending import spending_for
from stream_dp.privacy.spending.base import Share
from stream_dp.spec.metric import Level, Metric
from stream_dp.spec.model import Budget
from stream_dp.tuning.sample import Sample, ScoredRows

# These are sums with known noise, so their error has a formula. That of the others is simulated.
_LINEAR = ("count", "users", "sum", "histogram")
# A simulation has this many keys, or as many as make this many numbers.
_DRAWS, _DRAWN_NUMBERS = 4096, 2**17
# Estimators divide by the noise, so the noiseless case keeps this fraction of it.
_NO_NOISE = 1e-6


@dataclass(frozen=True)
class Error:
    """Root mean squares. `hidden` comes from discovered keys that miss the threshold."""

    clipping: float
    noise: float
    hidden: float
    total: float


@dataclass(frozen=True)
class _Expected:
    """Some rows before noise. `shortfall` is how many standard deviations each is below the threshold."""

    rows: ScoredRows
    exact: NoisyParts
    gate: str | None
    shortfall: Floats


class Scorer:
    """`units` is the metric's share of the budget, and `scale` how many real users one in the sample stands for."""

    def __init__(self, budget: Budget, units: int, samples: Sequence[Sample], scale: float) -> None:
        """There is a sample for each of the metric's levels."""
        self._budget, self._units, self._samples, self._scale = budget, units, samples, scale

    def errors(self, metric: Metric) -> dict[str, Error] | None:
        """By statistic and level. None if these bounds need more noise than can be drawn."""
        spending = spending_for(metric, self._samples[0].keys)
        mechanism = spending.mechanism(Share.unspent(self._budget, self._samples[0].scheduled, self._units))
        if not spending.can_draw(mechanism):
            return None
        errors: dict[str, Error] = {}
        for level, sample in zip(metric.levels, self._samples, strict=True):
            suffix = "" if level.by == metric.by else f" by {', '.join(level.by)}" if level.by else " overall"
            errors |= {stat + suffix: error for stat, error in self._level_errors(level, mechanism, sample).items()}
        return errors

    def _level_errors(self, level: Level, mechanism: Mechanism, sample: Sample) -> dict[str, Error]:
        expected = [
            self._expected(level, mechanism.at_step(rows.step), rows, totals)
            for rows, totals in zip(sample.rows, sample.bounded(level), strict=True)
        ]
        pairs = sum(len(each.rows.events) + each.rows.empty for each in expected)
        events = sum(int(each.rows.events.sum()) for each in expected)
        errors = {}
        for stat in level.metric.stats:
            if stat in _LINEAR:
                squares = np.sum([_summed_squares(stat, each, self._scale) for each in expected], axis=0) / pairs
            else:
                shares = [each.rows.events.sum() / events for each in expected]
                squares = np.dot(shares, [_simulated_squares(stat, each, len(expected)) for each in expected])
            errors[stat] = Error(*np.sqrt(np.maximum(squares, 0)).tolist())
        return errors

    def _expected(self, level: Level, mechanism: Mechanism, rows: ScoredRows, totals: NDArray[np.int64]) -> _Expected:
        parts = parts_of(level)
        steps = {part: totals[:, part.columns].astype(np.float64) * self._scale for part in parts.values()}
        exact = in_units(level, mechanism, steps)
        if not level.discover:
            # So far above any threshold that the key is always shown.
            return _Expected(rows, exact, None, np.full(len(totals), -40.0))
        gate = Gate.of(level, parts)
        threshold = mechanism.threshold(gate.part.sensitivity, gate.most_per_key, gate.cap) / STEP
        gated = exact.parts[gate.part.kind]
        return _Expected(rows, exact, gate.part.kind, (threshold - gated.value) / gated.stddev)


def _values(stat: str, parts: NoisyParts) -> Floats:
    values = np.array(estimate(stat, parts)["value"], np.float64)
    return values.reshape(len(values), -1)


def _changed(parts: NoisyParts, change: Callable[[Noisy], Noisy]) -> NoisyParts:
    return replace(parts, parts={name: change(part) for name, part in parts.parts.items()})


def _summed_squares(stat: str, expected: _Expected, scale: float) -> Floats:
    """The fields of `Error`, squared and summed over rows. A hidden key is read as zero."""
    truth, parts, shortfall = expected.rows.truth[stat] * scale, expected.exact.parts, expected.shortfall
    if stat in parts:
        exact, stddev = parts[Kind(stat)].value.reshape(truth.shape), parts[Kind(stat)].stddev
    else:
        found = estimate(stat, expected.exact)
        exact, stddev = np.reshape(found["value"], truth.shape), found["stddev"]
    bias, shown = exact - truth, ndtr(-shortfall)
    clipping, hidden = shown @ np.mean(bias**2, axis=1), (1 - shown) @ np.mean(truth**2, axis=1)
    noise, cross = stddev**2 * (shown.sum() + expected.rows.empty), 0.0
    if stat == expected.gate:
        # The draw that passes is the one published: E[Z; Z > a] = φ(a), and E[Z²; Z > a] = P(Z > a) + a·φ(a).
        density = np.exp(-(shortfall**2) / 2) / math.sqrt(2 * math.pi)
        noise += stddev**2 * (shortfall @ density)
        cross = float(2 * stddev * (bias[:, 0] @ density))
    return np.array([clipping, noise, hidden, clipping + noise + hidden + cross])


def _simulated_squares(stat: str, expected: _Expected, groups: int) -> Floats:
    """The fields of `Error`, squared and averaged over events. A hidden key is read as one with no events.

    Rows are picked in proportion to their events. Otherwise the smallest keys, whose means are all noise, would
    call for the narrowest range. Every choice of bounds meets the same draws, so luck favours none.
    """
    width = max(part.value[0].size for part in expected.exact.parts.values())
    draws = max(min(_DRAWS, _DRAWN_NUMBERS // width) // groups, 32)
    ends, random = np.cumsum(expected.rows.events), np.random.default_rng(expected.rows.step)
    picked = np.searchsorted(ends, (np.arange(draws) + 0.5) / draws * ends[-1])

    def with_noise(part: Noisy) -> Noisy:
        exact, gaussian = part.value[picked], expected.exact.noise == "gaussian"
        unit = random.normal(size=exact.shape) if gaussian else random.laplace(0, math.sqrt(0.5), exact.shape)
        return Noisy(exact + part.stddev * unit, part.stddev)

    noisy = _values(stat, _changed(expected.exact, with_noise))
    exact = _values(stat, _changed(expected.exact, lambda part: Noisy(part.value[picked], part.stddev * _NO_NOISE)))
    blank = _values(stat, _changed(expected.exact, lambda part: Noisy(0 * part.value[:1], part.stddev)))
    truth, shown = expected.rows.truth[stat][picked], ndtr(-expected.shortfall[picked])[:, None]
    hidden = np.mean((1 - shown) * (blank - truth) ** 2)
    clipping, noise, both = (np.mean(shown * gap**2) for gap in (exact - truth, noisy - exact, noisy - truth))
    return np.array([clipping, noise, hidden, both + hidden])
