"""Counts that cannot be told from zero, judged by how common small counts are among all the keys.

Where most keys are nearly empty, a faint count is most likely noise. The prior is a mixture of half-normal
distributions of many widths, with weights that are fitted to the keys themselves (empirical Bayes).
"""

from __future__ import annotations

import math

import numpy as np
from scipy.special import log_ndtr

from stream_dp.analysis.estimates.columns import Belief

# The widths, in typical standard deviations of an estimate.
_WIDTHS = 2.5 ** np.arange(-2, 4)[:, None]
_FITTING_ROUNDS = 12
# From this many standard deviations above zero, a count is left as it is.
_CLEAR = 6


def shrunk(counts: Belief) -> Belief:
    """The variances are kept, so no interval relies on the prior."""
    mean, variance = counts.mean.ravel().copy(), counts.variance.ravel()
    faint = np.flatnonzero(mean < _CLEAR * np.sqrt(variance))
    if len(faint) == 0:
        return counts
    value, doubt = mean[faint], variance[faint]
    prior = _WIDTHS**2 * np.median(doubt)
    centre, spread = value * prior / (prior + doubt), np.sqrt(doubt * prior / (prior + doubt))
    positive = log_ndtr(centre / spread)
    fit = positive - (value**2 / (prior + doubt) + np.log(prior + doubt)) / 2
    fit = np.exp(fit - fit.max(axis=0))
    # The clear counts belong to the widest part, and so do two more, so that a few keys prove little.
    weights, settled = np.ones(len(_WIDTHS)), np.full(len(_WIDTHS), 0.1)
    settled[-1] += len(mean) - len(faint) + 2
    for _ in range(_FITTING_ROUNDS):
        weights = weights * (fit @ (1 / (weights @ fit))) + settled
    means = centre + spread * np.exp(-((centre / spread) ** 2) / 2 - positive) / math.sqrt(math.tau)
    posterior = weights @ (fit * means) / (weights @ fit)
    mean[faint] += np.minimum(_CLEAR - value / np.sqrt(doubt), 1) * (posterior - value)
    return Belief(mean.reshape(counts.mean.shape), counts.variance)
