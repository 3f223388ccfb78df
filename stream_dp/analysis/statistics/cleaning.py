"""A noisy histogram made fit to read quantiles from: never negative, and with little mass that is only noise."""

from __future__ import annotations

import numpy as np

from stream_dp.analysis.statistics.intervals import reach
from stream_dp.privacy.accounting.cost import Noise
from stream_dp.privacy.noise.noisy import Floats, Noisy

# How often noise alone may make an empty run of buckets look occupied.
_FALSE_MASS_RATE = 0.001
# A tail's density may fall as any of these powers of the value. Beforehand, no tail is as likely as all of them.
_TAIL_POWERS = (1, 1.5, 2, 2.5, 3, 4, 5, 7, 10)


def cleaned(histogram: Noisy, edges: Floats, noise: Noise) -> Floats:
    """Each row has some mass. The unit is the noise's standard deviation."""
    counts, z = histogram.value / histogram.stddevs, reach(noise, 2 * _FALSE_MASS_RATE)
    clear = _clear_mass(counts, z)
    mass = clear + _faint_tails(counts, clear, edges, z)
    nothing = ~clear.any(axis=1)
    mass[nothing] = np.maximum(counts[nothing], 1e-6)
    return mass


def _clear_mass(counts: Floats, z: float) -> Floats:
    """The mass that stands out from the noise.

    Setting negative buckets to zero would leave 0.4 standard deviations in every empty one, which drags a
    high quantile far up a long tail. Buckets are tested alone and then in ever longer runs, so a thin tail
    is kept where it adds up to something.
    """
    buckets = counts.shape[1]
    clear, undecided = np.zeros_like(counts), np.ones(counts.shape, np.bool_)
    for power in range((buckets - 1).bit_length() + 1):
        starts = np.arange(0, buckets, 2**power)
        run = np.arange(buckets) >> power
        mass = np.add.reduceat(counts * undecided, starts, axis=1)[:, run]
        size = np.add.reduceat(undecided, starts, axis=1, dtype=np.int64)[:, run]
        kept = undecided & (mass > z * np.sqrt(size))
        clear[kept] = mass[kept] / size[kept]
        undecided &= ~kept
    return clear


def _faint_tails(counts: Floats, clear: Floats, edges: Floats, z: float) -> Floats:
    """The mass in each gap that follows clear mass. Without it, a heavy tail's high quantiles come out low.

    The gap is filled with an average of tails that fall away from the last clear bucket, each weighted by how
    well it fits the noisy counts there. That bucket was picked for being high, so a tail starts at half of it.
    """
    keys, buckets = counts.shape
    last = np.maximum.accumulate(np.where(clear > 0, np.arange(buckets), -1), axis=1)
    key, bucket = np.nonzero((clear == 0) & (last >= 0))
    anchor, seen = last[key, bucket], counts[key, bucket]
    gap = np.cumsum(bucket == anchor + 1) - 1
    widths = np.diff(edges)
    middles = edges[:-1] - edges[0] + widths / 2
    # A bucket that held much more than z would have been clear.
    level = np.minimum(clear[key, anchor], 2 * z) / 2
    fall = middles[anchor] / middles[bucket]
    widening = np.minimum(widths[bucket], widths[anchor] * 1e6) / widths[anchor]

    fill, evidence = np.zeros(len(gap)), np.full(gap.max(initial=-1) + 1, np.log(len(_TAIL_POWERS)))
    for power in _TAIL_POWERS:
        tail = np.minimum(level * widening * fall**power, z)
        fit = np.bincount(gap, tail * (seen - tail / 2))
        evidence = np.logaddexp(evidence, fit)
        fill += (tail - fill) * np.exp(fit - evidence)[gap]
    tails = np.zeros((keys, buckets))
    tails[key, bucket] = fill
    return tails
