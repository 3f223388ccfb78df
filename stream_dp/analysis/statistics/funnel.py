"""A funnel, from the noisy number of users whose furthest step each was: who reached each step, and at what rates."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from stream_dp.analysis.statistics.intervals import Estimate, reach, tidy, within
from stream_dp.analysis.statistics.linear import PRECISION
from stream_dp.analysis.statistics.rates import rate_limits
from stream_dp.privacy.accounting.cost import Noise
from stream_dp.privacy.bounding.parts import Kind
from stream_dp.privacy.noise.noisy import Floats, NoisyParts

# For each rate: given a column for each step, those of the steps that the later ones are compared with.
BASES: dict[str, Callable[[Floats], Floats]] = {
    "step_rate": lambda steps: steps[:, :-1],
    "overall_rate": lambda steps: steps[:, :1],
}
FUNNEL_STATS = ("funnel", *BASES)


def with_rates(stats: Sequence[str]) -> Sequence[str]:
    """The statistics that a release has, for those that its spec asks for."""
    return FUNNEL_STATS if "funnel" in stats else stats


def from_the_end(furthest: Floats) -> Floats:
    """Those who reached a step got exactly that far, or further. Variances add up in the same way."""
    return np.cumsum(furthest[:, ::-1], axis=1)[:, ::-1]


def _reached(parts: NoisyParts) -> tuple[Floats, Floats]:
    """The users who reached each step, and the variance of that."""
    part = parts.parts[Kind.FURTHEST]
    return from_the_end(part.value), from_the_end(np.ones_like(part.value) * part.stddevs**2)


def estimate(parts: NoisyParts) -> Estimate:
    """`stddev` is that of the first step, which is the noisiest."""
    (value, variance), stddev = _reached(parts), parts.parts[Kind.FURTHEST].stddev
    margin, steps = reach(parts.noise) * np.sqrt(variance), value.shape[1]
    return {
        "steps": list(range(1, steps + 1)),
        "value": tidy(value, stddev * PRECISION).tolist(),
        "low": tidy(value - margin, stddev * PRECISION, -1).tolist(),
        "high": tidy(value + margin, stddev * PRECISION, 1).tolist(),
        "stddev": stddev * steps**0.5,
    }


def rate(stat: str, parts: NoisyParts) -> Estimate:
    return rate_from(stat, *_reached(parts), parts.noise)


def rate_from(stat: str, reached: Floats, variance: Floats, noise: Noise) -> Estimate:
    """An earlier step's users include a later one's, so their covariance is the later one's variance."""
    top, top_variance = reached[:, 1:], variance[:, 1:]
    bottom, bottom_variance = BASES[stat](reached), BASES[stat](variance)
    # A step that cannot be told from zero would blow the rate up; this draws it to the middle instead.
    value = np.clip(0.5 + (top - bottom / 2) / np.maximum(bottom, 2 * np.sqrt(bottom_variance)), 0, 1)
    scale = reach(noise) ** 2
    limits = rate_limits(value, top, bottom, (scale * top_variance, scale * top_variance, scale * bottom_variance), 1)
    return {"steps": list(range(2, reached.shape[1] + 1))} | within(value, *limits, (0, 1))
