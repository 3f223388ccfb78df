"""Open windows that spill."""

import numpy as np

from stream_dp.engine.memory.key_sample import KeySample
from stream_dp.engine.memory.spill_file import SpillFile
from stream_dp.engine.memory.windows import SpillingWindows
from stream_dp.privacy.bounding.batch import Batch
from stream_dp.privacy.bounding.event_table import EventTable
from stream_dp.privacy.bounding.open_windows import layouts_of
from stream_dp.privacy.bounding.slices import EVERYONE
from tests.support.specs import make_spec

USERS, SPILLS, SLICE_BYTES = 1000, 12, 150_000


def test_a_window_that_spills_again_and_again_is_seldom_written_twice_and_each_user_stays_whole(squeeze):
    windows = SpillingWindows(layouts_of(make_spec()), SpillFile(), 0, lambda: None)
    users = np.random.default_rng(0).integers(2**63, size=USERS, dtype=np.uint64)
    batch = Batch(users, np.zeros(USERS, np.int64), np.zeros(USERS, np.int32), np.zeros((USERS, 0)))
    for _ in range(SPILLS):
        windows.add_table(EventTable.of("m", batch))
        windows.spill(SLICE_BYTES, KeySample())
    squeeze.spilled.clear()
    slices = list(windows.in_slices("m", 0, EVERYONE, SLICE_BYTES))
    assert len(slices) > 4
    # Dividing every spill anew would write a piece of each for every slice.
    assert len(squeeze.spilled) < len(slices) * SPILLS / 3
    cells = np.concatenate([each.cells for each in slices])
    assert sorted(cells.tolist()) == sorted([user, 0, SPILLS] for user in users.tolist())
