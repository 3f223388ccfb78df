"""From an attacker's hits and misses to a lower bound on privacy loss. It uses none of the package's mathematics."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import brentq
from scipy.special import betaincinv, log_ndtr, ndtr, ndtri

Floats = NDArray[np.float64]


def least_rate(hits: ArrayLike, trials: int, error: float) -> Floats:
    """The Clopper–Pearson lower bound on a probability, which is too high with chance at most `error`."""
    count = np.asarray(hits)
    return np.where(count > 0, betaincinv(np.maximum(count, 1), trials - count + 1, error), 0.0)


def gaussian_epsilon(mu: float, delta: float) -> float:
    """The ε at δ of Gaussian noise with sensitivity/σ = μ."""

    def excess(epsilon: float) -> float:
        return float(ndtr(mu / 2 - epsilon / mu) - math.exp(epsilon + log_ndtr(-mu / 2 - epsilon / mu)) - delta)

    return 0.0 if mu <= 0 or excess(0) <= 0 else float(brentq(excess, 0, 500))


def _losses(without: Floats, present: Floats, cuts: Floats, noise: str, delta: float, error: float) -> Floats:
    """For guessing "present" at each cut: a lower bound on μ for Gaussian noise, and on ε at δ for any other."""
    hit = least_rate(len(present) - np.searchsorted(np.sort(present), cuts), len(present), error / 2)
    false_hit = 1 - least_rate(np.searchsorted(np.sort(without), cuts), len(without), error / 2)
    with np.errstate(divide="ignore"):
        losses: Floats = (
            ndtri(hit) - ndtri(false_hit) if noise == "gaussian" else np.log(np.maximum(hit - delta, 0) / false_hit)
        )
    return losses


def least_epsilon(without: Floats, present: Floats, noise: str, delta: float, error: float) -> float:
    """A lower bound on ε from the attacker's scores, which is too high with chance at most `error`.

    A quarter of the trials choose the cut, and only the others are counted.
    """
    split = len(without) // 4
    cuts = np.quantile(np.concatenate([without[:split], present[:split]]), np.linspace(0.01, 0.99, 99))
    best = cuts[[np.argmax(_losses(without[:split], present[:split], cuts, noise, delta, 1e-3))]]
    loss = max(float(_losses(without[split:], present[split:], best, noise, delta, error)[0]), 0.0)
    return gaussian_epsilon(loss, delta) if noise == "gaussian" else loss
