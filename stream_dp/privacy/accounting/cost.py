"""Privacy loss in whole units, so that the ledger only adds and compares integers."""

from __future__ import annotations

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

UNITS = 10**12

Noise = Literal["gaussian", "laplace"]


@dataclass(frozen=True)
class Cost:
    """Parts of a budget, each out of `UNITS`.

    `loss` is the quantity that the composition rule adds up, `delta` the δ of single releases under the
    rules that have one, and `threshold` the δ of key discovery.
    """

    loss: int = 0
    delta: int = 0
    threshold: int = 0

    def __add__(self, other: Cost) -> Cost:
        return Cost(self.loss + other.loss, self.delta + other.delta, self.threshold + other.threshold)

    @property
    def largest(self) -> int:
        """The counter that runs out first."""
        return max(self.loss, self.delta, self.threshold)


def as_written(number: float) -> Fraction:
    """The decimal that a person typed: one tenth for 0.1, not the nearest binary fraction."""
    return Fraction(repr(float(number)))


def whole_units(fraction: Fraction | float) -> int:
    """A fraction of the budget, rounded down. Noise is derived from the rounded cost."""
    return math.floor(Fraction(fraction) * UNITS)
