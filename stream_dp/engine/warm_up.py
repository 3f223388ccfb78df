"""Compiles or loads the kernels before the first event, so that the first window is not the slow one."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache

import numpy as np

from stream_dp.compiled import before_compiling
from stream_dp.ingest.formats.flat_json import read_flat
from stream_dp.privacy.bounding.batch import Batch
from stream_dp.privacy.bounding.cell_table import CellTable
from stream_dp.privacy.bounding.funnels import furthest_steps
from stream_dp.privacy.bounding.kernels.grouping import Owners, group
from stream_dp.privacy.bounding.parts import parts_of
from stream_dp.privacy.bounding.sightings import Sightings, telling_rows
from stream_dp.privacy.bounding.step_cells import Cells, Packed, Sums
from stream_dp.privacy.bounding.texts import TextIndex, Texts
from stream_dp.privacy.bounding.timed_rows import TimedRows
from stream_dp.privacy.bounding.window_state import Layout, WindowState, moved_cells
from stream_dp.privacy.entries.state import Entries, Moment
from stream_dp.privacy.noise.sampler import OPENDP_LARGEST, ExactSampler
from stream_dp.privacy.spending import spending_for
from stream_dp.spec.model import Spec

log = logging.getLogger(__name__)


@cache
def _explain_the_wait() -> None:
    log.info("compiling for this processor, which can take half a minute; later runs reuse the result")


before_compiling.append(_explain_the_wait)


def _batch(user: int, width: int, texts: Texts | None) -> Batch:
    users = np.full(1, user, np.uint64)
    return Batch(users, np.zeros(1, np.int64), np.zeros(1, np.int32), np.zeros((1, width)), texts)


def warm_up(layouts: Mapping[str, Layout] | None = None) -> None:
    """The kernels of ingestion, and with layouts those of a shard."""
    if layouts is None:
        read_flat(b'{"a":1}\n', np.array([0, 8]), ["a"])
    texts = Texts.of(bytes(16), ["key"])
    # Two entries make a table's index grow.
    TextIndex().add(texts.take(np.zeros(2, np.int64)))
    group(np.zeros(1, np.uint32), 1, np.zeros(1, np.int32), np.zeros(1), np.zeros((1, 2)), np.zeros((1, 2), np.int8))
    for layout in (layouts or {}).values():
        CellTable(0).merge(np.zeros(2, np.int64), np.zeros(2, np.int64), np.ones((2, 1), np.int64))
        if layout.metric.every:
            _warm_up_rolling()
        if layout.coarser or layout.bounds.buckets > 1:
            nothing = np.empty((0, 3), np.int64)
            moved_cells(nothing, Owners.of(nothing), np.zeros(1, np.int64))
        if layout.keying:
            _warm_up_timed_rows(layout)
        # The key above has no fields, so it belongs to no coarser level.
        state = WindowState(replace(layout, coarser=()))
        # A column of one row is contiguous and one of two is not, and numba compiles for each.
        for user in range(2):
            state.add(_batch(user, layout.metric.dimensions or 1, texts if layout.metric.discover else None))
            state.totals(spending_for(layout.metric.model_copy(update={"totals": None})).bounder())
        WindowState(layout, state.snapshot())


def _warm_up_rolling() -> None:
    pairs, sums = CellTable(0), Sums(1, 1, np.add)
    cell = Cells(pairs.numbers(np.zeros(1, np.int64), np.zeros(1, np.int64)), np.ones((1, 1), np.int64))
    sums.add(Packed.of(cell).unpack(1))
    sums.cells(pairs.rows)


def _warm_up_timed_rows(layout: Layout) -> None:
    CellTable(0).numbers(np.zeros(1, np.int64), np.zeros(1, np.int64))
    nobody = TimedRows(telling_rows).snapshot()
    if layout.of_sightings:
        Entries(layout.metric).take_in(Moment(0, 0, 0, 0), [Sightings.of(nobody)])
    elif layout.metric.funnel:
        furthest_steps(layout.metric, nobody)


def warm_up_samplers(specs: Iterable[Spec], opendp_largest: int = OPENDP_LARGEST) -> None:
    """Loading a sampler takes most of a second. With discovery the data chooses between them, so both are loaded."""
    draws = {
        (metric.noise, size > opendp_largest)
        for spec in specs
        for name, metric in spec.metrics.items()
        for part in parts_of(metric.finest).values()
        for size in ((1, OPENDP_LARGEST + 1) if metric.discover else (spec.key_count(name) * part.width,))
    }
    for noise, in_bulk in draws:
        ExactSampler(0 if in_bulk else 1).draw(noise, 2.0, 1)
