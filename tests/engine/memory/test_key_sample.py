import numpy as np
import pytest

from stream_dp.engine.memory.key_sample import TotalsEstimate
from stream_dp.privacy.bounding.batch import Batch
from stream_dp.privacy.bounding.event_table import EventTable
from stream_dp.privacy.bounding.open_windows import OpenWindows, layouts_of
from stream_dp.privacy.bounding.texts import Texts
from tests.support.specs import make_spec

FOUND = {"by": ["k"], "discover": True}
WIDE = FOUND | {"value": "x", "range": [0, 9], "stats": ["p50"], "buckets": 1000}


def add(windows, metric, keys):
    numbers, texts = np.arange(keys), Texts.of(bytes(16), [str(key) for key in range(keys)])
    batch = Batch(numbers.astype(np.uint64), 0 * numbers, numbers.astype(np.int32), np.ones((keys, 1)), texts)
    windows.add_table(EventTable.of(metric, batch))
    windows.settle()


def test_the_estimate_follows_a_few_wide_keys_beside_very_many_narrow_ones():
    layouts = layouts_of(make_spec({"narrow": FOUND, "wide": WIDE}))
    windows, estimate, sizes = OpenWindows(layouts), TotalsEstimate(layouts), []
    for change in (
        lambda: add(windows, "narrow", 300_000),
        lambda: add(windows, "wide", 8000),
        lambda: windows.forget("wide", 0),
    ):
        change()
        estimate.update([windows])
        sizes.append(estimate.size)
    assert sizes == pytest.approx([8 * 300_000, 8000 * 8000, 8 * 300_000], rel=0.5)
