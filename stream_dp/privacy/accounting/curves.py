"""Conversions between μ (Gaussian DP), ρ (zCDP) and (ε, δ). Each errs toward more noise or more loss."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy.special import erfcx, erfinv, log_ndtr, ndtri_exp

# Far above the error of any float computation here, and far below anything a user could notice.
SHRINK = 1 - 1e-11


def _log_delta(mu: float, epsilon: float) -> float:
    """An upper bound on ln δ, where δ = Φ(a) − e^ε·Φ(a − μ) and a = μ/2 − ε/μ.

    The second term over the first is a ratio of scaled complementary error functions, so e^ε is never
    formed. The added constant covers the rounding of that ratio when it is close to one.
    """
    a = mu / 2 - epsilon / mu
    ratio = float(erfcx((mu - a) / math.sqrt(2))) / float(erfcx(-a / math.sqrt(2)))
    return float(log_ndtr(a)) + math.log(max(1 - ratio, 0) + 1e-14)


def _bisect(safe: float, unsafe: float, holds: Callable[[float], bool]) -> float:
    """The point nearest to `unsafe` at which `holds` was seen true, on a logarithmic scale."""
    for _ in range(70):
        middle = math.sqrt(safe) * math.sqrt(unsafe)
        if holds(middle):
            safe = middle
        else:
            unsafe = middle
    return safe


@lru_cache(maxsize=1024)
def gaussian_mu(epsilon: float, delta: float) -> float:
    """The largest μ = sensitivity/σ at which the Gaussian mechanism is (ε, δ)-private."""
    return SHRINK * _bisect(1e-100, 1e100, lambda mu: _log_delta(mu, epsilon) <= math.log(delta))


def gaussian_epsilon(mu: float, delta: float) -> float:
    """The least ε at which a μ-GDP mechanism is (ε, δ)-private."""
    if mu == 0 or _log_delta(mu, 0) <= math.log(delta):
        return 0.0
    return _bisect(1e100, 1e-100, lambda epsilon: _log_delta(mu, epsilon) <= math.log(delta))


def pure_mu(epsilon: float) -> float:
    """The μ for which every ε-private mechanism is μ-GDP: −2·Φ⁻¹(1/(1 + e^ε))."""
    if epsilon < 1:
        return 2 * math.sqrt(2) * float(erfinv(math.tanh(epsilon / 2)))
    return -2 * float(ndtri_exp(-np.logaddexp(0, epsilon)))


@lru_cache(maxsize=1024)
def pure_epsilon(mu: float) -> float:
    """The largest ε whose `pure_mu` is at most μ."""
    return SHRINK * _bisect(1e-100, 1e100, lambda epsilon: pure_mu(epsilon) <= mu)


def _least_over_orders(bound: Callable[[NDArray[np.float64]], NDArray[np.float64]]) -> float:
    """Minimise a function of α − 1. Every Rényi order α gives a valid bound, so a miss is still safe."""
    low, high = -40.0, 40.0
    for _ in range(5):
        grid = np.linspace(low, high, 201)
        values = bound(np.exp(grid))
        best = int(np.argmin(values))
        low, high = grid[max(best - 1, 0)], grid[min(best + 1, 200)]
    return float(values[best])


def _renyi_slack(excess: NDArray[np.float64], delta: float) -> NDArray[np.float64]:
    """What ε exceeds αρ by at order α = 1 + excess (Canonne, Kamath and Steinke's conversion)."""
    slack: NDArray[np.float64] = (-math.log(delta) - np.log1p(excess)) / excess - np.log1p(1 / excess)
    return slack


def zcdp_rho(epsilon: float, delta: float) -> float:
    """The largest ρ for which ρ-zCDP implies (ε, δ)."""
    return -SHRINK * _least_over_orders(lambda t: (_renyi_slack(t, delta) - epsilon) / (1 + t))


def zcdp_epsilon(rho: float, delta: float) -> float:
    """The least ε for which ρ-zCDP implies (ε, δ)."""
    if rho == 0:
        return 0.0
    return max(0.0, _least_over_orders(lambda t: (1 + t) * rho + _renyi_slack(t, delta)))
