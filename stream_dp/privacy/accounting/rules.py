"""The composition rules.

Each is a privacy filter: a sum over releases that must stay under a capacity, and that stays valid when a
release's cost is chosen after seeing earlier releases. A rule maps a cost, as a fraction of that capacity,
to the strongest noise parameter that the cost pays for, and back.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import ClassVar

from stream_dp.privacy.accounting import curves
from stream_dp.privacy.accounting.cost import UNITS, Cost, as_written, whole_units


@dataclass(frozen=True)
class Rule(ABC):
    """A filter for (ε, δ). `delta` is what is left once key discovery has taken its part."""

    epsilon: float
    delta: float

    # Whether each Gaussian release has a δ of its own that must be added up.
    counts_delta: ClassVar[bool] = False

    @abstractmethod
    def gaussian_mu(self, cost: Cost) -> float:
        """The sensitivity/σ of a Gaussian release that costs this much."""

    @abstractmethod
    def laplace_epsilon(self, cost: Cost) -> float:
        """The ε of a pure release that costs this much."""

    @abstractmethod
    def gaussian_cost(self, epsilon: float, delta: float) -> Cost:
        """The cost, rounded down, of a Gaussian release that is (ε, δ)-private on its own."""

    @abstractmethod
    def laplace_cost(self, epsilon: float) -> Cost:
        """The cost, rounded down, of an ε-private release."""

    @abstractmethod
    def spent(self, cost: Cost) -> tuple[float, float]:
        """The (ε, δ) of releases whose costs sum to this. The sum may span several periods."""


class Basic(Rule):
    """The εᵢ add up, and so do the δᵢ."""

    counts_delta = True

    def gaussian_mu(self, cost: Cost) -> float:
        return curves.gaussian_mu(self.laplace_epsilon(cost), self.delta * cost.delta / UNITS)

    def laplace_epsilon(self, cost: Cost) -> float:
        return self.epsilon * cost.loss / UNITS

    def gaussian_cost(self, epsilon: float, delta: float) -> Cost:
        return Cost(self.laplace_cost(epsilon).loss, whole_units(as_written(delta) / as_written(self.delta)))

    def laplace_cost(self, epsilon: float) -> Cost:
        return Cost(whole_units(as_written(epsilon) / as_written(self.epsilon)))

    def spent(self, cost: Cost) -> tuple[float, float]:
        return self.laplace_epsilon(cost), self.delta * cost.delta / UNITS


class Advanced(Rule):
    """The εᵢ² add up to S, with √(2·ln(1/δ′)·S) + S/2 = ε and δ′ = δ/2. The δᵢ share the other half."""

    counts_delta = True

    @cached_property
    def _slope(self) -> float:
        return math.sqrt(2 * math.log(2 / self.delta))

    @cached_property
    def _capacity(self) -> float:
        root = 2 * self.epsilon / (self._slope + math.sqrt(self._slope**2 + 2 * self.epsilon))
        return curves.SHRINK * root**2

    def gaussian_mu(self, cost: Cost) -> float:
        return curves.gaussian_mu(self.laplace_epsilon(cost), self.delta / 2 * cost.delta / UNITS)

    def laplace_epsilon(self, cost: Cost) -> float:
        return math.sqrt(self._capacity * cost.loss / UNITS)

    def gaussian_cost(self, epsilon: float, delta: float) -> Cost:
        part = 2 * as_written(delta) / as_written(self.delta)
        return Cost(self.laplace_cost(epsilon).loss, whole_units(part))

    def laplace_cost(self, epsilon: float) -> Cost:
        return Cost(_units_of(epsilon**2, self._capacity))

    def spent(self, cost: Cost) -> tuple[float, float]:
        root = self.laplace_epsilon(cost)
        return self._slope * root + root**2 / 2, self.delta / 2 * (1 + cost.delta / UNITS)


class Concentrated(Rule):
    """The ρᵢ = μᵢ²/2 add up. An ε-private release is ε²/2-zCDP."""

    @cached_property
    def _capacity(self) -> float:
        return curves.zcdp_rho(self.epsilon, self.delta)

    def gaussian_mu(self, cost: Cost) -> float:
        return math.sqrt(2 * self._capacity * cost.loss / UNITS)

    def laplace_epsilon(self, cost: Cost) -> float:
        return self.gaussian_mu(cost)

    def gaussian_cost(self, epsilon: float, delta: float) -> Cost:
        return self.laplace_cost(curves.gaussian_mu(epsilon, delta))

    def laplace_cost(self, epsilon: float) -> Cost:
        return Cost(_units_of(epsilon**2 / 2, self._capacity))

    def spent(self, cost: Cost) -> tuple[float, float]:
        return curves.zcdp_epsilon(self._capacity * cost.loss / UNITS, self.delta), self.delta


class Gaussian(Rule):
    """The μᵢ² add up. This is exact for Gaussian noise: no accountant can admit less of it."""

    @cached_property
    def _capacity(self) -> float:
        return curves.gaussian_mu(self.epsilon, self.delta) ** 2

    def gaussian_mu(self, cost: Cost) -> float:
        return math.sqrt(self._capacity * cost.loss / UNITS)

    def laplace_epsilon(self, cost: Cost) -> float:
        return curves.pure_epsilon(self.gaussian_mu(cost))

    def gaussian_cost(self, epsilon: float, delta: float) -> Cost:
        return Cost(_units_of(curves.gaussian_mu(epsilon, delta) ** 2, self._capacity))

    def laplace_cost(self, epsilon: float) -> Cost:
        return Cost(_units_of(curves.pure_mu(epsilon) ** 2, self._capacity))

    def spent(self, cost: Cost) -> tuple[float, float]:
        return curves.gaussian_epsilon(self.gaussian_mu(cost), self.delta), self.delta


def _units_of(loss: float, capacity: float) -> int:
    return whole_units(Fraction(loss) / Fraction(capacity))


RULES: dict[str, type[Rule]] = {
    "basic": Basic,
    "advanced": Advanced,
    "zcdp": Concentrated,
    "gaussian": Gaussian,
}
# Those under which Gaussian releases add up user by user, as mechanisms that span a period need.
PREPAID_RULES = ("zcdp", "gaussian")
