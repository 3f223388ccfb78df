import numpy as np

from stream_dp.privacy.bounding.batch import Batch
from stream_dp.privacy.bounding.window_state import Layout, WindowState
from stream_dp.privacy.spending.running_debits import RunningDebits
from tests.support.specs import make_spec


def test_what_a_user_has_left_does_not_depend_on_whether_the_journal_was_compacted():
    """Other users decide when it is compacted, so any difference would let them move this user's counts."""
    spec = make_spec(by=["k"], keys={"k": list(range(8))}, cumulative=True, max_events=8)
    layout, random, live = Layout.of(spec.metrics["m"].finest, 8), np.random.default_rng(0), RunningDebits()

    def window(keys):
        users = random.integers(500, size=3000).astype(np.uint64)
        state = WindowState(layout)
        state.add(Batch(users, np.zeros(3000, np.int64), random.choice(np.int32(keys), 3000), np.empty((3000, 0))))
        return state

    for _ in range(6):
        window([0, 1, 2]).totals(live.bound)
    compacted = RunningDebits()
    compacted.apply(live.take_records(snapshot=True)[0])
    last = window([6, 7])
    assert last.totals(live.bound).sums.tolist() == last.totals(compacted.bound).sums.tolist()
