"""Makes one cell of each user's timed rows: a single event, in the bucket of the furthest step that they reached.

That cell is a function of the user's own rows, so the histogram of furthest steps has the sensitivity of one event.
"""

from __future__ import annotations

import numpy as np

from stream_dp.privacy.bounding.cell_table import Integers
from stream_dp.privacy.bounding.kernels import chains, ordering
from stream_dp.privacy.bounding.kernels.grouping import Owners
from stream_dp.privacy.bounding.timed_rows import Flags, texts_for_kernel
from stream_dp.privacy.bounding.window_state import Snapshot
from stream_dp.spec.metric import Metric

_NO_LIMIT = np.iinfo(np.int64).max


def _in_order(window: Snapshot) -> tuple[Integers, Integers]:
    order, starts = Owners.of(window.cells).grouped
    ordering.sort_each_user(window.cells, texts_for_kernel(window), order, starts)
    return order, starts


def earliest_rows(steps: int, window: Snapshot) -> Flags:
    """The rows that are among their user's earliest of some step. More rows could only push the others further out."""
    kept = np.zeros(len(window.cells), np.bool_)
    chains.mark_earliest(window.cells, *_in_order(window), chains.scratch(steps), kept)
    return kept


def furthest_steps(metric: Metric, window: Snapshot) -> Snapshot:
    """A cell for each user who took the first step, under the text of their chain's first row."""
    steps, (order, starts) = len(metric.funnel or ()), _in_order(window)
    reached, first_rows = np.zeros((2, len(starts) - 1), np.int64)
    within = metric.within.typical if metric.within else _NO_LIMIT
    chains.follow_chains(window.cells, order, starts, chains.scratch(steps), within, reached, first_rows)
    firsts, furthest = window.cells[first_rows[reached > 0]], reached[reached > 0] - 1
    slots = firsts[:, ordering.KEY] * steps + furthest
    return Snapshot(np.column_stack([firsts[:, ordering.USER], slots, np.ones_like(slots)]), window.texts)
