"""The mean square less the squared mean. Each gets half of the interval's miss rate."""

from __future__ import annotations

import math

import numpy as np

from stream_dp.analysis.statistics.intervals import MISS_RATE, Estimate, centre_of, reach, within
from stream_dp.analysis.statistics.mean import ratio
from stream_dp.privacy.bounding.parts import Kind, centre
from stream_dp.privacy.noise.noisy import NoisyParts


def estimate(parts: NoisyParts) -> Estimate:
    half, count, z = centre_of(parts)[1], parts.parts[Kind.COUNT], reach(parts.noise, MISS_RATE / 2)
    mean, mean_low, mean_high = ratio(parts.parts[Kind.CENTRED_SUM], half, count, z)
    squares, size = parts.parts[Kind.CENTRED_SQUARES], math.inf
    if parts.centre is None:
        square, square_low, square_high = ((1 + each) / 2 for each in ratio(squares, half**2 / 2, count, z))
    else:
        (square, square_low, square_high), size = ratio(squares, half**2, count, z), squares.stddev / count.stddev
        # A few large values can make most of a variance, and nothing shows how far they were past the bound, `size`.
        square_high = np.minimum(square_high * max(half**2 / size, 1), 1)
    furthest = np.maximum(np.abs(mean_low), np.abs(mean_high))
    nearest = np.clip(0, mean_low, mean_high)
    return within(
        half**2 * (square - mean**2),
        half**2 * (square_low - furthest**2),
        half**2 * (square_high - nearest**2),
        (0, centre(parts.bounds)[1] ** 2),
        size,
    )
