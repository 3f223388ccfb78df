"""Compiles or loads the kernels before the first event, so that the first window is not the slow one."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from stream_dp.engine.cluster.shard import debits_for
from stream_dp.ingest.formats.flat_json import read_flat
from stream_dp.privacy.bounding.batch import Batch
from stream_dp.privacy.bounding.texts import TextIndex, Texts
from stream_dp.privacy.bounding.window_state import Layout, WindowState


def _batch(width: int, texts: Texts | None) -> Batch:
    return Batch(np.zeros(1, np.uint64), np.zeros(1, np.int64), np.zeros(1, np.int32), np.zeros((1, width)), texts)


def warm_up(layouts: Mapping[str, Layout] | None = None) -> None:
    """The kernels of ingestion, and with layouts those of a shard."""
    if layouts is None:
        read_flat(b'{"a":1}\n', np.array([0, 8]), ["a"])
    texts = Texts.of(bytes(16), ["key"])
    TextIndex().add(texts)
    list(_batch(1, texts).by_partition(2))
    for layout in (layouts or {}).values():
        state = WindowState(layout)
        state.add(_batch(layout.metric.dimensions or 1, texts if layout.metric.discover else None))
        state.totals()
        if layout.metric.mode:
            state.totals(debits_for(layout.metric).bound)
        WindowState(layout, state.snapshot())
