"""Divides a window's charge between credit and looks, and borrows from later windows when a look cannot wait."""

from __future__ import annotations

from typing import TYPE_CHECKING

from stream_dp.privacy.spending.auto.credit import Purse
from stream_dp.privacy.spending.base import Share

if TYPE_CHECKING:
    from stream_dp.privacy.spending.auto.steering.knowledge import Course

# Parts of an average window's charge: for the check, and for all looks while nothing is wrong.
FOR_CHECK, FOR_LOOKS = 0.045, 0.11
# The part of a window's charge that goes to looks while they have found nobody, or when nothing more can be borrowed.
_FOR_SEARCH = 0.5
# The part of the share that a period's looks may borrow.
MOST_BORROWED = 0.15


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

    def units_for(self, wanted: float, is_urgent: bool = False) -> int:
        """As much of it as can be had, from savings and then by borrowing, and if urgent from this window's credit."""
        purse, course, units = self._purse, self._course, int(wanted * self.average)
        may_borrow = int(MOST_BORROWED * self._share.reserved) - course.borrowed
        course.borrowed += purse.take(min(units - (purse.saved - self.for_credit), may_borrow))
        if is_urgent:
            # The check that follows must still be paid for.
            kept_back = int(FOR_CHECK * self.average)
            self.for_credit = max(min(self.for_credit, purse.saved - units - kept_back), self._least_credit)
            units = min(units, purse.saved - self.for_credit - kept_back)
        return max(min(units, purse.saved - self.for_credit), 0)

    def stop_saving(self, but: float) -> None:
        """At the period's end, savings are of more use as credit."""
        self.for_credit = max(self.for_credit, self._purse.saved - int(but * self.average))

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
