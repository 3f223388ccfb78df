"""The public counters, in units of the budget.

Credit, savings and the cost of all looks so far always add up to the charges taken. A user spends at most the credit,
and moves each look by at most what it cost. So no user loses more than was charged.
"""

from __future__ import annotations

from dataclasses import dataclass


@dataclass
class Purse:
    """`charge` is what the current window has taken from the ledger, and `most` what it may take."""

    credit: int
    saved: int
    most: int
    charge: int = 0

    def take(self, units: int) -> int:
        """Add to the window's charge, as far as it may go, and save that."""
        units = min(max(units, 0), self.most - self.charge)
        self.charge, self.saved = self.charge + units, self.saved + units
        return units

    def pay(self, units: int) -> None:
        if not 0 <= units <= self.saved:
            raise ValueError("the savings do not cover this")
        self.saved -= units

    def grant(self, units: int) -> None:
        """Make savings into credit."""
        self.pay(units)
        self.credit += units
