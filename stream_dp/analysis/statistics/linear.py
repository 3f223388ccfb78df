"""Counts, sums and histograms: unbiased, with a known standard deviation."""

from __future__ import annotations

import math

from stream_dp.analysis.statistics.intervals import Estimate, centre_of, reach, tidy
from stream_dp.privacy.noise.noisy import Noisy, NoisyParts

# Digits below this fraction of the noise say nothing.
PRECISION = 1e-3


def _with_interval(noisy: Noisy, parts: NoisyParts) -> Estimate:
    margin, precision = reach(parts.noise) * noisy.stddev, noisy.stddev * PRECISION
    return {
        "value": tidy(noisy.value, precision).tolist(),
        "low": tidy(noisy.value - margin, precision, -1).tolist(),
        "high": tidy(noisy.value + margin, precision, 1).tolist(),
        "stddev": noisy.stddev,
    }


def part(name: str, parts: NoisyParts) -> Estimate:
    return _with_interval(parts.parts[name], parts)


def histogram(parts: NoisyParts) -> Estimate:
    return part("histogram", parts) | {"edges": list(parts.edges)}


def total(parts: NoisyParts) -> Estimate:
    if "centred_sum" not in parts.parts:
        return part("vector" if "vector" in parts.parts else "sum", parts)
    centred, count, middle = parts.parts["centred_sum"], parts.parts["count"], centre_of(parts)[0]
    stddev = math.hypot(centred.stddev, middle * count.stddev)
    return _with_interval(Noisy(centred.value + middle * count.value, stddev), parts)
