"""What every statistic needs to state its value and its 95% interval."""

from __future__ import annotations

import math
from statistics import NormalDist
from typing import Any

import numpy as np

from stream_dp.privacy.accounting.cost import Noise
from stream_dp.privacy.bounding.parts import centre
from stream_dp.privacy.noise.noisy import Floats, NoisyParts

# A statistic as it stands in a release.
Estimate = dict[str, Any]

MISS_RATE = 0.05


def reach(noise: Noise, miss_rate: float = MISS_RATE) -> float:
    """How many standard deviations any weighted sum of this noise stays within, but for `miss_rate`.

    At these rates one Laplace variable reaches further than any sum of several.
    """
    if noise == "gaussian":
        return NormalDist().inv_cdf(1 - miss_rate / 2)
    return -math.log(miss_rate) / math.sqrt(2)


def tidy(values: Floats, precision: float, shift: int = 0) -> Floats:
    """Drop the digits below `precision`: to the nearest, or downward or upward for a shift of -1 or 1."""
    decimals = -math.floor(math.log10(precision))
    return np.round(values + shift * 0.5 * 10.0**-decimals, decimals) + 0.0


def centre_of(parts: NoisyParts) -> tuple[float, float]:
    """What values were centred on, and the furthest that one can be from it."""
    if parts.centre is None:
        return centre(parts.bounds)
    return parts.centre, max(parts.bounds[1] - parts.centre, parts.centre - parts.bounds[0])


def within(value: Floats, low: Floats, high: Floats, bounds: tuple[float, float], size: float = math.inf) -> Estimate:
    """An estimate that is known to lie within bounds. The interval always holds the value.

    Where the bounds may be far too wide, `size` is about that of the values, and decides how many digits to keep.
    """
    precision = min(bounds[1] - bounds[0], size) * 1e-7
    columns = {
        "value": tidy(value, precision),
        "low": tidy(np.minimum(low, value), precision, -1),
        "high": tidy(np.maximum(high, value), precision, 1),
    }
    return {name: np.clip(column, *bounds).tolist() for name, column in columns.items()}
