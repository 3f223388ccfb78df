"""`max_windows`: each user may add that many windows' worth of squared length in a period, over all parts."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from stream_dp.privacy.bounding.cell_table import Integers
from stream_dp.privacy.bounding.kernels import bounding
from stream_dp.privacy.bounding.window_state import UserCells
from stream_dp.privacy.spending.debits import Debits

# The debit of a user who reaches the sensitivity of every part.
FULL_WINDOW = 2**32
# Far more than the rounding of the floats that measure a user.
_MARGIN = 1 + 2.0**-20


class AllowanceDebits(Debits):
    """A user has one slot, whose amount is the squared length that they have added so far."""

    def bound(self, window: UserCells, sums: Integers, touched: NDArray[np.bool_]) -> None:
        layout, users = window.layout, window.users
        usage, slots = np.empty(len(users)), np.zeros(len(users), np.int64)
        bounding.measure_users(*window.for_kernel, usage)
        # Bounding keeps every user within one full window, whatever the margin makes of them.
        wanted = np.minimum(np.ceil(usage * _MARGIN / len(layout.parts) * FULL_WINDOW), FULL_WINDOW).astype(np.int64)
        left = (layout.metric.max_windows or 0) * FULL_WINDOW - self._table.find(users, slots)[:, 1]
        scales = np.where(wanted <= left, 1.0, np.sqrt(left / np.maximum(wanted, 1)) / _MARGIN)
        bounding.add_users(*window.for_kernel, scales, sums, touched)
        self._debit(users, slots, np.minimum(wanted, left))
