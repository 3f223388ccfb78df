"""A noisy sum over a noisy count. Fieller's interval stays honest when the count is mostly noise."""

from __future__ import annotations

import math

import numpy as np

from stream_dp.analysis.statistics.intervals import Estimate, centre_of, reach, within
from stream_dp.privacy.bounding.parts import Kind
from stream_dp.privacy.noise.noisy import Floats, Noisy, NoisyParts


def ratio(top: Noisy, unit: float, bottom: Noisy, z: float) -> tuple[Floats, Floats, Floats]:
    """Value, low and high of top/(unit·bottom), which is known to be within [-1, 1].

    The interval spans every r for which top/unit − r·bottom is within z standard deviations of zero. At the
    true r that difference is pure noise, whatever the count.
    """
    # All parts of a key have the same fraction of their largest noise, so the ratio of their noises is one number.
    spread = top.stddev / (unit * bottom.stddev)
    s, s_var, n = top.value / top.stddevs * spread, spread**2, bottom.value / bottom.stddevs
    n = n[:, None] if s.ndim == 2 else n
    # A count that cannot be told from zero would blow the ratio up; this draws it to the middle instead.
    value = np.clip(s / np.maximum(n, 2), -1, 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        width = z * np.sqrt((n**2 - z**2) * s_var + s**2)
        roots = [(s * n + sign * width) / (n**2 - z**2) for sign in (-1, 1)]
    candidates = [np.where(np.abs(root) <= 1, root, value) for root in roots]
    candidates += [np.where((s - end * n) ** 2 <= z**2 * (s_var + 1), end, value) for end in (-1, 1)]
    return value, np.min(candidates, axis=0), np.max(candidates, axis=0)


def estimate(parts: NoisyParts) -> Estimate:
    """A number's mean is over events. A vector's is over users, each with their clipped sum."""
    top, bottom = (Kind.VECTOR, Kind.USERS) if Kind.VECTOR in parts.parts else (Kind.CENTRED_SUM, Kind.COUNT)
    middle, half = centre_of(parts)
    value, low, high = ratio(parts.parts[top], half, parts.parts[bottom], reach(parts.noise))
    size = parts.parts[top].stddev / parts.parts[bottom].stddev if parts.automatic else math.inf
    return within(middle + half * value, middle + half * low, middle + half * high, parts.bounds, size)
