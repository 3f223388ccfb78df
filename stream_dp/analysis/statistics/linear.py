"""Counts, sums and histograms: unbiased, with a known standard deviation."""

from __future__ import annotations

import math

from stream_dp.analysis.statistics.intervals import Estimate, centre_of, reach, tidy
from stream_dp.privacy.bounding.parts import Kind
from stream_dp.privacy.noise.noisy import Noisy, NoisyParts

# Digits below this fraction of the noise say nothing.
PRECISION = 1e-3


def _with_interval(noisy: Noisy, parts: NoisyParts) -> Estimate:
    margin, precision = reach(parts.noise) * noisy.stddevs, noisy.stddev * PRECISION
    return {
        "value": tidy(noisy.value, precision).tolist(),
        "low": tidy(noisy.value - margin, precision, -1).tolist(),
        "high": tidy(noisy.value + margin, precision, 1).tolist(),
        "stddev": noisy.stddev,
    }


def part(kind: Kind, parts: NoisyParts) -> Estimate:
    return _with_interval(parts.parts[kind], parts)


def histogram(parts: NoisyParts) -> Estimate:
    return part(Kind.HISTOGRAM, parts) | {"edges": list(parts.edges)}


def total(parts: NoisyParts) -> Estimate:
    if Kind.CENTRED_SUM not in parts.parts:
        return part(Kind.VECTOR if Kind.VECTOR in parts.parts else Kind.SUM, parts)
    centred, count, middle = parts.parts[Kind.CENTRED_SUM], parts.parts[Kind.COUNT], centre_of(parts)[0]
    stddev = math.hypot(centred.stddev, middle * count.stddev)
    return _with_interval(Noisy(centred.value + middle * count.value, stddev, count.fractions), parts)
