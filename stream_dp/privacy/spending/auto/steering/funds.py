"""Divides a window's charge between credit and looks, and borrows from later windows when a look cannot wait."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from stream_dp.privacy.spending.auto.credit import Purse
from stream_dp.privacy.spending.base import Share

if TYPE_CHECKING:
    from stream_dp.privacy.spending.auto.steering.knowledge import Course

# Parts of an average window's charge: for the check, and for all looks while nothing is wrong.
FOR_CHECK, FOR_LOOKS = 0.045, 0.11
# The part of a window's charge that goes to looks while they have found nobody, or when nothing more can be borrowed.
_FOR_SEARCH = 0.5
# The part of the share that a period's looks may borrow. Routine profiles leave most of that for when users change.
MOST_BORROWED, _MOST_BORROWED_FOR_ROUTINE = 0.15, 0.05


def opening_part(windows: int) -> float:
    """The part of the unspent share that a period's first release takes ahead, with so many windows to come."""
    return min(0.35, 1.6 / math.sqrt(windows)) * (1 - 1 / windows)


class Funds:
    """Amounts that callers give are in `average` windows' charges. `for_credit` is in the purse's savings as yet."""

    def __init__(self, share: Share, purse: Purse, course: Course, is_searching: bool) -> None:
        self._share, self._purse, self._course = share, purse, course
        self._windows = max(share.windows - share.released, 1)
        self.average = min(share.reserved / share.windows, 2 * purse.charge)
        saving = min(FOR_LOOKS * self.average, _FOR_SEARCH * purse.charge)
        if is_searching:
            saving = _FOR_SEARCH * min(self.average, purse.charge)
        self.for_credit = purse.charge - int(saving)
        self._least_credit = int(purse.charge * (1 - _FOR_SEARCH))

    @property
    def spare(self) -> float:
        """The savings that are not meant for this window's credit."""
        return (self._purse.saved - self.for_credit) / self.average

    def units_for(self, wanted: float, most_borrowed: float = MOST_BORROWED) -> int:
        """As much of it as can be had from savings, and then by borrowing."""
        purse, course, units = self._purse, self._course, int(wanted * self.average)
        may_borrow = int(most_borrowed * self._share.reserved) - course.borrowed
        course.borrowed += purse.take(min(units - (purse.saved - self.for_credit), may_borrow))
        return max(min(units, purse.saved - self.for_credit), 0)

    def can_pay(self, wanted: float) -> bool:
        return self.units_for(wanted) >= int(wanted * self.average)

    def units_for_profile(self, wanted: float, is_routine: bool) -> int:
        """Enough is left for a check. If need be it comes out of this window's credit, so users are bounded anew."""
        self.units_for(wanted + FOR_CHECK, _MOST_BORROWED_FOR_ROUTINE if is_routine else MOST_BORROWED)
        units, free = int(wanted * self.average), self._purse.saved - math.ceil(FOR_CHECK * self.average)
        self.for_credit = max(min(self.for_credit, free - units), self._least_credit)
        return max(min(units, free - self.for_credit), 0)

    def stop_saving(self, but: float) -> None:
        """At the period's end, savings are of more use as credit."""
        self.for_credit = max(self.for_credit, self._purse.saved - int(but * self.average))

    def take_credit_as_spent(self) -> None:
        """Where a new profile does not explain a high check, regular users have used up what was granted so far."""
        self._course.paced = max(self._course.paced, self._purse.credit)

    def settled(self) -> None:
        self.for_credit = self._least_credit = 0

    @property
    def credit(self) -> int:
        return self._purse.credit + self.for_credit

    @property
    def pace(self) -> float:
        """What a user who comes in every window may spend in each, if they have kept to the pace so far."""
        to_come = (self._share.reserved - self._share.spent - self._purse.charge) * (1 - FOR_LOOKS)
        left = self.credit - self._course.paced
        return max(min((left + to_come) / self._windows, max(left, self.for_credit)), 1)
