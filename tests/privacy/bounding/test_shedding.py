import numpy as np

from stream_dp.privacy.bounding.batch import Batch
from stream_dp.privacy.bounding.texts import Texts
from stream_dp.privacy.bounding.window_state import Layout, WindowState
from tests.support.specs import make_spec


def test_shedding_cells_past_the_cap_at_any_moment_changes_no_total():
    spec = make_spec(by=["k"], discover=True, value="v", range=[0, 1], buckets=3, stats=["users", "mean", "histogram"])
    layout, random = Layout.of(spec.metrics["m"].finest, 1), np.random.default_rng(0)
    texts = Texts.of(bytes(16), [f"key {i}" for i in range(200)])
    plain, shedding = WindowState(layout), WindowState(layout)
    for _ in range(20):
        users, keys = random.zipf(2, 100).astype(np.uint64), random.integers(200, size=100, dtype=np.int32)
        for state in (plain, shedding):
            state.add(Batch(users, np.zeros(100, np.int64), keys, np.linspace(0, 1, 100)[:, None], texts))
        shedding.shed()
    assert shedding.size < plain.size / 2
    one, other = (
        dict(zip(t.texts.decode(), t.sums.tolist(), strict=True)) for t in (plain.totals(), shedding.totals())
    )
    assert one == other
