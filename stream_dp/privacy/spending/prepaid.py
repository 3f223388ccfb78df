"""Mechanisms that span a period. Their whole cost is charged with the first release, and none after."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

from stream_dp.privacy.accounting.cost import Cost
from stream_dp.privacy.accounting.mechanism import Mechanism
from stream_dp.privacy.spending.factorisation import Factorisation

# Covers the floating point in column norms, and in the test of whether a user's events still fit.
_MARGIN = 1 + 1e-8
# Each entry of Cx is within this many steps of its true value, with or without a user.
_ROUNDING = 0.51


@dataclass(frozen=True, kw_only=True)
class Prepaid(Mechanism, ABC):
    """`paid` says that an earlier release of the period has been charged `cost`."""

    paid: bool

    @property
    def charge(self) -> Cost:
        return Cost() if self.paid else self.cost

    @abstractmethod
    def over_the_period(self, sensitivity: float) -> float:
        """How far one user can move everything that gets noise in the period, given a part's own sensitivity."""

    def scale(self, sensitivity: float) -> float:
        return super().scale(self.over_the_period(sensitivity))


@dataclass(frozen=True, kw_only=True)
class AllowanceMechanism(Prepaid):
    """Over the period, each user's squared contributions add up to at most `max_windows` full windows' worth.

    Each user so has a filter of their own, and the period is one Gaussian mechanism at √max_windows times the
    sensitivity of a window.
    """

    max_windows: int

    def over_the_period(self, sensitivity: float) -> float:
        return sensitivity * math.sqrt(self.max_windows)


@dataclass(frozen=True, kw_only=True)
class RunningMechanism(Prepaid):
    """Publishes round(Cx) + z, where a user's x, summed in absolute value over windows, has length ≤ R.

    By the triangle inequality that user moves Cx by at most R times C's longest column. Rounding can differ
    in every window of each of the `keys` that they touch. `step` counts the releases before this one.
    """

    factorisation: Factorisation
    keys: int
    step: int

    def over_the_period(self, sensitivity: float) -> float:
        rounding = 2 * _ROUNDING * math.sqrt(self.keys * self.factorisation.windows)
        return _MARGIN * sensitivity * self.factorisation.column_norm + rounding

    def stddev(self, sensitivity: float) -> float:
        return self.scale(sensitivity) * float(self.factorisation.gains[self.step])

    def threshold(self, sensitivity: float, most_per_key: float, cap: int) -> int:
        """A total's noise is a weighted sum of discrete Gaussians, so its tail is at most exp(−z²/2)."""
        margin = self.stddev(sensitivity) * math.sqrt(2 * math.log(cap / self.threshold_delta))
        drift = _ROUNDING * float(self.factorisation.drifts[self.step])
        return math.ceil(_MARGIN * (most_per_key + margin + drift)) + 1
