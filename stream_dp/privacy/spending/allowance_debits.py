"""`max_windows`: each user may add that many windows' worth of squared length a period, over all parts and levels."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from stream_dp.privacy.bounding.kernels import bounding
from stream_dp.privacy.bounding.window_state import Tally
from stream_dp.privacy.spending.debits import Debits

# The debit of a user who reaches the sensitivity of every part.
FULL_WINDOW = 2**32
# Far more than the rounding of the floats that measure a user.
_MARGIN = 1 + 2.0**-20


class AllowanceDebits(Debits):
    """A user has one slot, whose amount is the squared length that they have added so far."""

    def bound(self, tallies: Sequence[Tally]) -> None:
        layout, users = tallies[0].window.layout, tallies[0].window.users
        by_level, slots = np.empty((len(tallies), len(users))), np.zeros(len(users), np.int64)
        for tally, row in zip(tallies, by_level, strict=True):
            bounding.measure_users(*tally.window.for_kernel, row)
        # Rows are added one by one, so a user's rounding does not depend on how many users there are.
        usage = sum(by_level) / len(tallies)
        # Bounding keeps every user within one full window, whatever the margin makes of them.
        wanted = np.minimum(np.ceil(usage * _MARGIN / len(layout.parts) * FULL_WINDOW), FULL_WINDOW).astype(np.int64)
        left = (layout.metric.max_windows or 0) * FULL_WINDOW - self._table.find(users, slots)[:, 1]
        scales = np.where(wanted <= left, 1.0, np.sqrt(left / np.maximum(wanted, 1)) / _MARGIN)
        for tally in tallies:
            tally.kept = bounding.add_users(*tally.window.for_kernel, scales, tally.sums, tally.touched)
        self._debit(users, slots, np.minimum(wanted, left))
