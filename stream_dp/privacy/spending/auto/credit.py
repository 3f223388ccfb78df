"""The two public counters, in units of the budget.

Credit, savings and the cost of past profiles always add up to the charges taken. A user spends at most the credit,
and moves each profile by at most what it cost. So no user loses more than was charged.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stream_dp.privacy.accounting.cost import Cost
from stream_dp.privacy.accounting.mechanism import Mechanism
from stream_dp.privacy.accounting.rules import Rule
from stream_dp.privacy.noise.noisy import Noisy
from stream_dp.privacy.noise.sampler import Sampler

# What one user adds to their bucket.
_STEPS_A_USER = 2**10


@dataclass
class Counters:
    """`undivided` is what is left of the current window's charge. It is 0 between windows."""

    credit: int = 0
    saved: int = 0
    undivided: int = 0

    def save(self, units: int) -> None:
        units = min(max(units, 0), self.undivided)
        self.saved, self.undivided = self.saved + units, self.undivided - units

    def credit_the_rest(self) -> None:
        self.credit, self.undivided = self.credit + self.undivided, 0

    def take_savings(self) -> int:
        units, self.saved = self.saved, 0
        return units


def profile_stddev(rule: Rule, units: int, histograms: int) -> float:
    """In users. A user is in at most one bucket of each histogram, and the histograms split the cost."""
    return Mechanism(rule, "gaussian", Cost(units), histograms).scale(_STEPS_A_USER) / _STEPS_A_USER


@dataclass(frozen=True)
class Profile:
    """Noisy histograms, a row a block, the units that were paid for them, and the noise of each draw."""

    users: Noisy
    cost: int
    draws: tuple[float, ...]

    @classmethod
    def drawn(cls, exact: NDArray[np.int64], rule: Rule, units: int, sampler: Sampler) -> Profile:
        """Every bucket gets noise, whether or not anyone is in it."""
        stddev = profile_stddev(rule, units, len(exact))
        noise = sampler.draw("gaussian", stddev * _STEPS_A_USER, exact.size).reshape(exact.shape)
        users = (exact * _STEPS_A_USER + np.clip(noise, -(2**62), 2**62)) / _STEPS_A_USER
        return cls(Noisy(users, stddev), units, (stddev,))

    def pooled(self, other: Profile) -> Profile:
        """Two draws of the same histograms, as one that is as sharp as their costs together would buy."""
        precisions = self.users.stddev**-2, other.users.stddev**-2
        users = np.average([self.users.value, other.users.value], axis=0, weights=precisions)
        return Profile(Noisy(users, sum(precisions) ** -0.5), self.cost + other.cost, self.draws + other.draws)
