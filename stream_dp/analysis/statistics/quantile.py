"""Quantiles from the noisy histogram. All come from one cleaned histogram, so they never cross."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from stream_dp.analysis.statistics.cleaning import cleaned
from stream_dp.analysis.statistics.intervals import Estimate, reach, within
from stream_dp.privacy.bounding.parts import Kind
from stream_dp.privacy.noise.noisy import Floats, NoisyParts

# Density is taken to change across one bucket by at most e to this power.
_STEEPEST = 3


def _tilts(mass: Floats, widths: Floats) -> Floats:
    """How much the log of the density rises across each bucket, judged by the gentler of its two neighbours.

    An even spread would put the median of latencies that crowd into one wide bucket far too high.
    """
    if len(widths) == 1:
        return np.zeros_like(mass)
    slopes = np.diff(np.log(np.maximum(mass, 1)) - np.log(widths), axis=1)
    spacing = (widths[:-1] + widths[1:]) / 2
    before, after = slopes * (widths[1:] / spacing), slopes * (widths[:-1] / spacing)
    before, after = np.hstack([after[:, :1], before]), np.hstack([after, before[:, -1:]])
    gentler = np.where(np.abs(before) < np.abs(after), before, after)
    return np.clip(np.where(before * after > 0, gentler, 0), -_STEEPEST, _STEEPEST)


def _interval(
    level: float, counts: Floats, stddev: Floats | float, z: float
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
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
    histogram, edges = parts.parts[Kind.HISTOGRAM], np.array(parts.edges)
    mass, widths = cleaned(histogram, edges, parts.noise), np.diff(edges)
    below = np.cumsum(mass, axis=1)
    target, keys = level * below[:, -1], np.arange(len(mass))
    bucket = (below < target[:, None]).sum(axis=1)
    share = np.clip(1 - (below[keys, bucket] - target) / mass[keys, bucket], 0, 1)
    tilt = _tilts(mass, widths)[keys, bucket]
    fraction = np.divide(np.log1p(share * np.expm1(tilt)), tilt, out=share, where=tilt != 0)
    low, high = _interval(level, histogram.value, histogram.stddevs, reach(parts.noise))
    return within(edges[bucket] + fraction * widths[bucket], edges[low], edges[high], parts.bounds)
