"""`bounds = "auto"`: each window is charged as usual, and what a user does not use of it rolls over.

Every charge is split between two public counters (`credit`). Most is credited to every user, seen or not, and the
rest is saved for profiles: noisy histograms of how active users are. In each window, `steering` takes the charge,
draws a profile if one is due, and sets the noise. The shards then scale each user to the credit that they have
left, and debit them exactly what they added (`debits`). So no user's spend passes what was charged, whatever the
noise was.

`advisor` and `profile` choose that noise. They see only what has been paid for, so a fault in them costs accuracy
and never privacy.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from stream_dp.privacy.accounting.cost import Cost
from stream_dp.privacy.spending.base import Share, Spending

if TYPE_CHECKING:
    from stream_dp.privacy.noise.noiser import Record
    from stream_dp.privacy.spending.auto.steering import Steering
    from stream_dp.privacy.spending.debits import Debits

# The part of a charge that is usually saved for profiles.
SAVED = 0.08


class AutoBounds(Spending):
    carries = True

    def most_for_one_window(self, share: Share) -> Cost:
        """A user who was absent until the period's last window may spend all their credit there."""
        return Cost(share.reserved)

    def new_debits(self) -> Debits:
        from stream_dp.privacy.spending.auto.debits import AutoDebits

        return AutoDebits(self.metric)

    def steering(self, record: Record | None) -> Steering:
        from stream_dp.privacy.spending.auto.steering import Steering

        return Steering(self.metric, self.listed_keys, record)

    def note(self, windows: int) -> str:
        values = " A sum's noise follows the real values, which are taken here to be at the ends of the range."
        return (
            "Bounds are automatic, so the noise will follow the users. The figures above are for users with one event "
            f"in every window.{values if self.metric.range else ''}"
        )
