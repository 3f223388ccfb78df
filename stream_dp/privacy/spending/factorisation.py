"""Running totals by matrix factorisation: noise is added to Cx, and the totals are decoded afterwards.

C is lower triangular and Toeplitz, with c₀ = 1 and cₜ = Σⱼ ωⱼ·θⱼ^(t−1). So multiplying by it, or by its
inverse, takes one buffer for each j, whatever the number of windows.

The square root of the running-sum matrix has cₜ = ∫ (1 − u)^(t−1)·√((1 − u)/u) du/π over 0 < u < 1. Each
buffer stands for one band of u, with θⱼ = 1 − 2^−shift and the band's whole mass as ωⱼ. Privacy does not rest on
how close that is: the sensitivity is computed from the c that are used.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

MAX_WINDOWS = 1_000_000
# Each ωⱼ is a whole number of these parts of one, so that Cx can be computed in integers.
WEIGHT_BITS = 24


@dataclass(frozen=True)
class Factorisation:
    windows: int
    shifts: tuple[int, ...]
    weights: tuple[int, ...]

    @staticmethod
    @lru_cache(maxsize=16)
    def for_windows(windows: int) -> Factorisation:
        """Stored running totals were encoded with this choice, so a change to it needs a new format."""
        shifts = [2]
        while 2 ** shifts[-1] < windows:
            shifts.append(shifts[-1] + 4)
        edges = [1.0, *(2.0 ** -(shift + 2) for shift in shifts[:-1]), 0.0]
        below = [(math.asin(math.sqrt(u)) + math.sqrt(u * (1 - u))) / math.pi for u in edges]
        weights = [round((below[j] - below[j + 1]) * 2**WEIGHT_BITS) for j in range(len(shifts))]
        return Factorisation(windows, tuple(shifts), tuple(weights))

    @property
    def _decays(self) -> NDArray[np.float64]:
        return np.array([1 - 0.5**shift for shift in self.shifts])

    @property
    def _masses(self) -> NDArray[np.float64]:
        return np.array([weight / 2**WEIGHT_BITS for weight in self.weights])

    def _series(self, masses: NDArray[np.float64], decays: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.concatenate([[1.0], decays ** np.arange(self.windows - 1)[:, None] @ masses])

    @cached_property
    def column_norm(self) -> float:
        """That of C's first column, which is its longest."""
        return float(np.linalg.norm(self._series(self._masses, self._decays)))

    @cached_property
    def _decoder(self) -> NDArray[np.float64]:
        """The running sums of the first column of C⁻¹, which has the same form as C with other ω and θ."""
        roots = np.sqrt(self._masses)
        decays, basis = np.linalg.eigh(np.diag(self._decays) - np.outer(roots, roots))
        return np.cumsum(self._series(-((roots @ basis) ** 2), decays))

    @cached_property
    def gains(self) -> NDArray[np.float64]:
        """The noise of each running total, in units of one draw: the L2 norms of the decoder's rows."""
        return np.sqrt(np.cumsum(self._decoder**2))

    @cached_property
    def drifts(self) -> NDArray[np.float64]:
        """Their L1 norms: how far errors of one step in Cx can move each running total."""
        return np.cumsum(np.abs(self._decoder))
