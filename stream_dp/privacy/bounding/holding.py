"""Which state holds a metric's events while its windows are open, and how that becomes the cells that are bounded."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from stream_dp.privacy.bounding.cell_table import CellTable
from stream_dp.privacy.bounding.funnels import earliest_rows, furthest_steps
from stream_dp.privacy.bounding.kernels.cells import EVENTS, SLOT, USER
from stream_dp.privacy.bounding.keying import NO_KEY, StandingOf
from stream_dp.privacy.bounding.rolling_state import RollingState
from stream_dp.privacy.bounding.sightings import telling_rows
from stream_dp.privacy.bounding.timed_rows import RollingRows, TimedRows
from stream_dp.privacy.bounding.window_state import Layout, Snapshot, UserCells, WindowState

# These hold all of a metric's open windows.
Rolling = RollingState | RollingRows
OpenState = WindowState | TimedRows | RollingState


def open_state(layout: Layout, snapshot: Snapshot | None = None) -> OpenState:
    metric = layout.metric
    if not metric.every:
        return _one_window(layout, snapshot)
    if metric.funnel:
        return RollingRows(partial(earliest_rows, len(metric.funnel)), metric.steps, snapshot)
    return RollingState(layout.before_keying, snapshot)


def _one_window(layout: Layout, snapshot: Snapshot | None = None) -> WindowState | TimedRows:
    if layout.of_sightings:
        return TimedRows(telling_rows, snapshot, sheds_often=True)
    if layout.metric.funnel:
        return TimedRows(partial(earliest_rows, len(layout.metric.funnel)), snapshot)
    return WindowState(layout.before_keying, snapshot)


def joined(layout: Layout, parts: Sequence[Callable[[], Snapshot]], cells: int, shed_past_bytes: int) -> Snapshot:
    """What one state would hold of a window whose events went to several, which have so many `cells` together.

    Each part is fetched only in its turn.
    """
    if len(parts) == 1:
        return parts[0]()
    state = _one_window(layout)
    if isinstance(state, WindowState):
        # Growing step by step would take a quarter of the time. An index takes up to 16 bytes a cell.
        state.expect(min(cells, shed_past_bytes // 32))
    for fetch in parts:
        state.absorb(fetch())
        if state.held_bytes > shed_past_bytes:
            state.shed()
    return state.snapshot()


def closing_cells(layout: Layout, held: Snapshot, standing_of: StandingOf | None) -> Snapshot:
    """The cells of a window under the metric's own keys. `standing_of` is for a metric with `entry`."""
    assert (standing_of is None) == (layout.metric.entry is None)
    if layout.keying is None:
        return held
    if layout.metric.funnel:
        rows = furthest_steps(layout.metric, held).cells
    elif held.texts is not None:
        # Cells past a user's cap may have been shed already, which depends on other users. So they never count.
        rows = held.cells[UserCells.of(layout.before_keying.while_open, held.cells, held.texts).within_cap()]
    else:
        rows = held.cells
    bounds = layout.while_open.bounds
    own, bucket = np.divmod(rows[:, SLOT], bounds.buckets)
    keys, texts = layout.keying(own, held.texts, standing_of(rows[:, USER]) if standing_of else None)
    # With `other`, two of a user's cells may now have one key.
    counted, table = keys != NO_KEY, CellTable(bounds.measures)
    slots = keys[counted] * bounds.buckets + bucket[counted]
    table.merge(rows[counted, USER], slots, rows[counted, EVENTS:], layout.accumulator.merging)
    return Snapshot(table.rows, texts)
