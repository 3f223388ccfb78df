import numpy as np
import pytest

from stream_dp.privacy.bounding.batch import Batch
from stream_dp.privacy.bounding.event_table import EventTable, View
from stream_dp.privacy.bounding.open_windows import OpenWindows, layouts_of
from tests.support.specs import make_spec


def batch(users, windows):
    return Batch(
        np.array(users, np.uint64), np.array(windows), np.zeros(len(users), np.int32), np.empty((len(users), 0))
    )


def test_a_thousand_windows_of_one_cell_count_for_far_more_than_one_window_of_a_thousand():
    wide, long = (OpenWindows(layouts_of(make_spec()), most_waiting=0) for _ in range(2))
    wide.add_table(EventTable.of("m", batch(range(1000), [0] * 1000)))
    long.add_table(EventTable.of("m", batch([0] * 1000, range(1000))))
    assert long.cells > 20 * wide.cells
    long.forget_before({"m": 1000})
    assert long.cells == 0


def test_the_owner_can_stop_one_table_long_before_it_has_made_all_its_cells():
    def stop():
        raise MemoryError

    names = tuple(f"m{number}" for number in range(100))
    windows = OpenWindows(layouts_of(make_spec({name: {} for name in names})), most_waiting=0, on_growth=stop)
    events = batch(range(20_000), [0] * 20_000)
    view = View(names, 0, 0, (0, 0), None)
    with pytest.raises(MemoryError):
        windows.add_table(EventTable((view,), events.user, events.window[:, None], events.key[:, None], events.value))
    assert windows.cells < 100 * 20_000 / 10


def test_a_window_that_comes_in_several_long_stretches_has_them_all():
    windows = OpenWindows(layouts_of(make_spec()))
    windows.add_table(EventTable.of("m", batch(range(9000), np.repeat([3, 4, 3], [2000, 3000, 4000]))))
    assert [windows.totals("m", window).sums[0, 0] / 2**20 for window in (3, 4)] == pytest.approx([6000, 3000], abs=0.1)
