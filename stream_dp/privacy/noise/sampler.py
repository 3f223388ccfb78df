"""Exact integer noise from a cryptographic source. Nothing here can be seeded."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from stream_dp.privacy.accounting.cost import Noise

# OpenDP takes up to about 50 ms for this many.
OPENDP_LARGEST = 2048


class Sampler(Protocol):
    def draw(self, noise: Noise, scale: float, size: int) -> NDArray[np.int64]:
        """Independent integers x with P(x) ∝ exp(−x²/2·scale²), or exp(−|x|/scale) for Laplace noise."""


class ExactSampler:
    """OpenDP's sampler wherever it is fast enough, and our compiled one for large vectors."""

    def __init__(self, opendp_largest: int = OPENDP_LARGEST) -> None:
        self._opendp_largest = opendp_largest

    def draw(self, noise: Noise, scale: float, size: int) -> NDArray[np.int64]:
        if size <= self._opendp_largest or scale < 1:
            return OpenDPSampler().draw(noise, scale, size)
        from stream_dp.privacy.noise.bulk_sampler import draw_bulk

        return draw_bulk(noise, scale, size)


class OpenDPSampler:
    """OpenDP's discrete Gaussian and discrete Laplace, applied to a vector of zeros."""

    def draw(self, noise: Noise, scale: float, size: int) -> NDArray[np.int64]:
        if size == 0:
            return np.zeros(0, np.int64)
        return np.asarray(_opendp_mechanism(noise)(scale)(np.zeros(size, np.int64)), dtype=np.int64)


@cache
def _opendp_mechanism(noise: Noise) -> Callable[[float], Any]:
    """Makes OpenDP's measurement for a scale. Its domain and metric are slow to make, and never change."""
    # OpenDP takes a second to import, and planning never needs it.
    from opendp import domains, measurements, metrics, mod

    mod.enable_features("contrib")
    integers = domains.vector_domain(domains.atom_domain(T="i64"))
    if noise == "gaussian":
        return partial(measurements.make_gaussian, integers, metrics.l2_distance(T="i64"))
    return partial(measurements.make_laplace, integers, metrics.l1_distance(T="i64"))
