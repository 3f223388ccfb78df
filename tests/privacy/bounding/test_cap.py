"""Discovery's cap under automatic bounds, and in the windows that were open when it was smaller."""

from dataclasses import replace

import numpy as np
import pytest

import stream_dp
from stream_dp.privacy.bounding.event_table import EventTable
from stream_dp.privacy.bounding.open_windows import OpenWindows, layouts_of
from stream_dp.privacy.bounding.parts import Gate, parts_of
from stream_dp.spec.metric import Metric
from tests.privacy.asking import SECRET, batch_of
from tests.support.specs import UNSTATED, make_spec

PAGES = {"by": ["a", "b"], "discover": True, "totals": [["b"]], "stats": ["users"]} | UNSTATED


@pytest.mark.parametrize(
    ("bounds", "cap"), [({}, 1024), ({"bounds": "auto", "max_keys": 100}, 1600), ({"max_keys": 2}, 32)]
)
def test_the_threshold_allows_for_as_many_keys_as_a_user_keeps(bounds, cap):
    spec = make_spec(**PAGES | bounds)
    assert {Gate.of(level, parts_of(level)).cap for level in spec.metrics["m"].levels} == {cap}
    assert [len(keys) for keys in counted(holding(spec, 0, range(2000)), 0)] == [cap, cap]


def test_forty_pages_a_user_all_count_by_default():
    rows = [{"user": user, "time": "2024-01-01", "page": page} for user in range(500) for page in range(40)]
    spec = make_spec(budget={"epsilon": 1e4, "period": "1d"}, by=["page"], discover=True, **UNSTATED)
    [release] = stream_dp.run(spec, rows, start="2024-01-01", end="2024-01-02", state="memory", ray="none")
    # The noise is under 1, so a false alarm is far rarer than 1e-6. With 16 pages a user, each would have 200.
    assert release.stats["count"]["value"] == pytest.approx([500] * 40, rel=0.1)


def holding(spec, step, pages, before=None):
    """One user's visits, added to a checkpoint."""
    windows = OpenWindows(layouts_of(spec, SECRET), before and before.snapshots())
    windows.add_table(EventTable.of("m", batch_of(spec, [(7, step, ("0", str(page)), 0) for page in pages])))
    windows.settle()
    return windows


def counted(windows, window):
    """At each level, the cells that a bounder is given within the cap."""
    levels = []

    def note(tallies):
        for tally in tallies:
            cells = tally.window.cells[tally.window.within_cap()]
            levels.append(dict(zip(np.array(tally.texts.decode())[cells[:, 1]], cells[:, 2], strict=True)))

    windows.totals("m", window, note)
    return levels


@pytest.mark.parametrize(("window", "rolling"), [(0, {}), (2, {"window": "3d", "every": "1d"})])
def test_a_window_that_was_open_gives_a_user_the_same_whether_or_not_its_checkpoint_had_shed(
    window, rolling, monkeypatch
):
    spec = make_spec(**PAGES | rolling)
    with monkeypatch.context() as format_2:
        format_2.setattr(Metric, "least_cap", 0)
        whole, shed = holding(spec, 0, range(40)), holding(spec, 0, range(40))
        shed.shed()

    def after_upgrade(old_cap_before):
        upgraded = replace(spec, old_cap_before={"m": old_cap_before})
        return [counted(holding(upgraded, window, range(30, 50), each), window) for each in (whole, shed)]

    one, other = after_upgrade(window + 1)
    assert (one, list(map(len, one))) == (other, [16, 16])
    one, other = after_upgrade(window)
    assert (one != other, list(map(len, one))) == (True, [50, 50])
