"""One noisy number of users over another. Fieller's interval stays honest when the second is mostly noise."""

from __future__ import annotations

import math

import numpy as np

from stream_dp.privacy.noise.noisy import Floats


def rate_limits(
    value: Floats, top: Floats, bottom: Floats, noise: tuple[Floats, Floats, Floats], most: float
) -> tuple[Floats, Floats]:
    """The ends of an interval that holds `value`, and every r from 0 to `most` for which top − r·bottom may be noise.

    `noise` has the variance of the top, the covariance, and the variance of the bottom, each times the square of the
    number of standard deviations that the interval reaches. `most` may be infinite.
    """
    # The condition is a·r² − 2·b·r + c ≤ 0.
    a, b, c = bottom**2 - noise[2], top * bottom - noise[1], top**2 - noise[0]
    with np.errstate(divide="ignore", invalid="ignore"):
        roots = [(b + sign * np.sqrt(b**2 - a * c)) / a for sign in (-1, 1)]
    at_most = a if math.isinf(most) else a * most**2 - 2 * b * most + c
    candidates = [value, np.where(c <= 0, 0, value), np.where(at_most <= 0, most, value)]
    candidates += [np.where((root >= 0) & (root <= most), root, value) for root in roots]
    return np.min(candidates, axis=0), np.max(candidates, axis=0)
