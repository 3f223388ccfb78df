"""Dividing a window's cells among slices of its users."""

import numpy as np
import pytest

from stream_dp.privacy.bounding import slices
from stream_dp.privacy.bounding.open_windows import layouts_of
from stream_dp.privacy.bounding.slices import EVERYONE, Slice, in_slices, slice_numbers
from stream_dp.privacy.bounding.window_state import Snapshot
from tests.support.specs import make_spec


@pytest.mark.parametrize("copied_at_once", [0, 2**30], ids=["a slice at a time", "in one pass"])
@pytest.mark.parametrize("users", [EVERYONE, Slice(2, 3)])
@pytest.mark.parametrize("count", [0, 1, 1000])
def test_each_cell_goes_to_its_users_slice_and_to_no_other(monkeypatch, copied_at_once, users, count):
    monkeypatch.setattr(slices, "_COPIED_AT_ONCE", copied_at_once)
    random = np.random.default_rng(0)
    cells = np.column_stack([random.integers(-100, 100, count), np.arange(count), np.ones(count, np.int64)])
    cells = cells[slice_numbers(cells[:, 0], users.bits) == users.number]
    parts = dict(in_slices(layouts_of(make_spec())["m"], Snapshot(cells, None), users, 4))
    assert list(parts) == users.split(4)
    for each, part in parts.items():
        assert part.cells.tolist() == cells[slice_numbers(cells[:, 0], 4) == each.number].tolist()
    assert sum(len(part.cells) for part in parts.values()) == len(cells)
