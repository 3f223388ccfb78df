"""Quantiles from the noisy histogram. All come from one cleaned histogram, so they never cross."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from stream_dp.aggregate.statistics.noisy import Estimate, Floats, NoisyParts, reach, within

# How often noise alone may make an empty run of buckets look occupied.
_FALSE_MASS_RATE = 0.001


def _cleaned(counts: Floats, stddev: float, z: float) -> Floats:
    """Keep only the mass that stands out from the noise.

    Setting negative buckets to zero would leave 0.4 standard deviations in every empty one, which drags a
    high quantile far up a long tail. Buckets are tested alone and then in ever longer runs, so a thin tail
    is kept where it adds up to something.
    """
    buckets = counts.shape[1]
    cleaned, undecided = np.zeros_like(counts), np.ones(counts.shape, np.bool_)
    for power in range((buckets - 1).bit_length() + 1):
        starts = np.arange(0, buckets, 2**power)
        run = np.arange(buckets) >> power
        mass = np.add.reduceat(counts * undecided, starts, axis=1)[:, run]
        size = np.add.reduceat(undecided, starts, axis=1, dtype=np.int64)[:, run]
        kept = undecided & (mass > z * stddev * np.sqrt(size))
        cleaned[kept] = mass[kept] / size[kept]
        undecided &= ~kept
    nothing = undecided.all(axis=1)
    cleaned[nothing] = np.maximum(counts[nothing], stddev * 1e-6)
    return cleaned


def _interval(level: float, counts: Floats, stddev: float, z: float) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The edges that the quantile is surely above and below, as positions.

    At each edge, (1 − level)·(mass below) − level·(mass above) is negative if the quantile lies above it.
    Edges are tested inward from each end, up to the first that is in doubt, so each end errs only if it
    errs at the first edge that is really on the other side.
    """
    buckets = counts.shape[1]
    below, inner = np.cumsum(counts, axis=1), np.arange(1, buckets)
    excess = below[:, :-1] - level * below[:, -1:]
    margin = z * stddev * np.sqrt((1 - level) ** 2 * inner + level**2 * (buckets - inner))
    low = np.logical_and.accumulate(excess < -margin, axis=1).sum(axis=1)
    high = buckets - np.logical_and.accumulate((excess > margin)[:, ::-1], axis=1).sum(axis=1)
    return low, high


def estimate(level: float, parts: NoisyParts) -> Estimate:
    histogram, edges = parts.parts["histogram"], np.array(parts.edges)
    counts = _cleaned(histogram.value, histogram.stddev, reach(parts.noise, 2 * _FALSE_MASS_RATE))
    below = np.cumsum(counts, axis=1)
    target, keys = level * below[:, -1], np.arange(len(counts))
    bucket = (below < target[:, None]).sum(axis=1)
    fraction = 1 - (below[keys, bucket] - target) / counts[keys, bucket]
    value = edges[bucket] + fraction * np.diff(edges)[bucket]
    low, high = _interval(level, histogram.value, histogram.stddev, reach(parts.noise))
    return within(value, edges[low], edges[high], parts.bounds)
