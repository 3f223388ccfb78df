"""Noise and its cost as one object, so that they cannot drift apart."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import ClassVar

from scipy.special import ndtri

from stream_dp.privacy.accounting.cost import UNITS, Cost, Noise
from stream_dp.privacy.accounting.curves import SHRINK
from stream_dp.privacy.accounting.rules import Rule

# A discrete Gaussian of variance σ² + 4 is, to about 1e-34 a coordinate, a continuous Gaussian of variance
# σ² followed by randomised rounding. The accountant charges for the continuous one.
ROUNDING_VARIANCE = 4

# In lattice steps. A draw would have to be 32 scales out to reach the limit at which totals saturate.
MAX_SCALE = 2.0**56


@dataclass(frozen=True)
class Mechanism:
    """Adds noise to an integer vector made of `parts` blocks, which split the cost equally.

    `paid` is for a mechanism that spans a period: an earlier release has been charged `cost` already.
    """

    rule: Rule
    noise: Noise
    cost: Cost
    parts: int
    threshold_delta: float = 0.0
    paid: bool = False

    # Whether users are bounded on a lattice that is chosen for each window, which the noise must then be told.
    needs_calibration: ClassVar[bool] = False

    @classmethod
    def for_units(cls, rule: Rule, noise: Noise, units: int, parts: int) -> Mechanism:
        """The least noise that `units` of the budget pay for."""
        delta = units if rule.counts_delta and noise == "gaussian" else 0
        return cls(rule, noise, Cost(units, delta), parts)

    @classmethod
    def for_guarantee(cls, rule: Rule, noise: Noise, epsilon: float, delta: float, parts: int) -> Mechanism:
        """Noise that makes one release (ε, δ)-private on its own."""
        cost = rule.gaussian_cost(epsilon, delta) if noise == "gaussian" else rule.laplace_cost(epsilon)
        return cls(rule, noise, cost, parts)

    @property
    def charge(self) -> Cost:
        """What the ledger must take before this noise is shown."""
        return Cost() if self.paid else self.cost

    def at_step(self, step: int) -> Mechanism:
        """This mechanism for the release that follows `step` others in its period. Most do not change."""
        return self

    def discovering(self, budget_threshold_delta: float) -> Mechanism:
        """Also pay for a threshold, with the same fraction of its δ as of the rest of the budget."""
        return replace(
            self,
            cost=replace(self.cost, threshold=self.cost.loss),
            threshold_delta=SHRINK * budget_threshold_delta * self.cost.loss / UNITS,
        )

    def scale(self, sensitivity: float) -> float:
        """The noise scale for one block, in steps. Sensitivity is L2 for Gaussian noise, L1 for Laplace.

        Blocks each at μ/√parts make one Gaussian mechanism at μ; blocks each at ε/parts sum to ε.
        """
        needs_delta = self.rule.counts_delta and self.noise == "gaussian"
        if self.cost.loss <= 0 or (needs_delta and self.cost.delta <= 0):
            return math.inf
        if self.noise == "laplace":
            return sensitivity * self.parts / self.rule.laplace_epsilon(self.cost) / SHRINK
        sigma = sensitivity * math.sqrt(self.parts) / self.rule.gaussian_mu(self.cost)
        return math.sqrt(sigma**2 + ROUNDING_VARIANCE) / SHRINK

    def stddev(self, sensitivity: float) -> float:
        """The standard deviation of that noise, in steps."""
        return self.scale(sensitivity) * (math.sqrt(2) if self.noise == "laplace" else 1)

    def threshold(self, sensitivity: float, most_per_key: float, cap: int) -> int:
        """The noisy total, in steps, at which a key that nobody listed is shown.

        One user brings at most `cap` keys into being, and adds at most `most_per_key` to each. The chance
        that any of them passes is at most `threshold_delta`. The last step is for the lattice: a discrete
        Gaussian reaches m no more often than the continuous one reaches m − 1.
        """
        tail = min(-math.expm1(math.log1p(-self.threshold_delta) / cap), 0.5)
        margin = self.scale(sensitivity) * -float(ndtri(tail))
        return math.ceil(most_per_key / SHRINK) + math.ceil(margin / SHRINK) + 1
