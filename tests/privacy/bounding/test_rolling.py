"""A rolling window has exactly the totals that a plain window of its events would have."""

from fractions import Fraction

import numpy as np
import pytest

from stream_dp.privacy.bounding import rolling_state
from stream_dp.privacy.bounding.event_table import EventTable
from stream_dp.privacy.bounding.labels import labelled
from stream_dp.privacy.bounding.open_windows import OpenWindows, layouts_of
from stream_dp.privacy.bounding.parts import parts_of
from stream_dp.privacy.bounding.step_cells import Cells, Packed
from stream_dp.privacy.bounding.totals import Totals
from tests.privacy.asking import KEYS, SCALAR, batch_of, by_level, exact, holding, moved, random_events, spec_with
from tests.privacy.driving import SECRET, STEP

ROLLING = {"window": "3d", "every": "1d"}
SHAPES = {
    "counts": {"stats": ["count", "users"], "max_events": 3},
    "values": SCALAR,
    "min": SCALAR | {"per_user": "min"},
    "mean": SCALAR | {"per_user": "mean"},
}


def of_window(events, window):
    return [(user, 0, key, value) for user, step, key, value in events if window - 3 < step <= window]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("keys", KEYS)
def test_order_batching_shards_shedding_and_checkpoints_change_nothing(keys, shape, monkeypatch):
    monkeypatch.setattr(rolling_state, "_LOOSE_NUMBERS", 100)
    spec, plain = spec_with(keys, **SHAPES[shape], **ROLLING), spec_with(keys, **SHAPES[shape])
    events = random_events(3, users=6, count=1500, steps=6, b=4 if keys == "listed" else 30)
    shards = []
    for shard in range(2):
        own = [event for event in events[::-1] if event[0] % 2 == shard]
        shards.append(holding(spec, own[:400], own[400:401], own[401:450], own[450:500]))
        shards[-1].shed()
        shards[-1].add_table(EventTable.of("m", batch_of(spec, own[500:])))
    for window in range(8):
        for shard in shards:
            shard.forget_before({"m": window})
        shards = [OpenWindows(layouts_of(spec, SECRET), shard.snapshots()) for shard in shards]
        found = Totals.merge([shard.totals("m", window) for shard in shards])
        assert by_level(spec, found) == exact(plain, of_window(events, window))


def test_a_user_who_comes_every_day_is_one_user_and_is_bounded_over_the_whole_window():
    spec = spec_with(stats=["count", "users"], max_events=2, **ROLLING)
    daily = [(1, step, ("0", "0"), 0) for step in range(5)]
    rows = [exact(spec, daily, window=window)[0].get(("0", "0"), [0, 0]) for window in range(8)]
    assert np.round(np.divide(rows, STEP), 4).tolist() == [[1, 1], *[[2, 1]] * 5, [1, 1], [0, 0]]


@pytest.mark.parametrize("noise", ["gaussian", "laplace"])
@pytest.mark.parametrize("shape", SHAPES)
def test_no_user_moves_a_window_by_more_than_its_sensitivity(shape, noise):
    spec, others = spec_with(**SHAPES[shape], **ROLLING, max_keys=2, noise=noise), random_events(4, steps=4)
    one_key = [(99, step, ("0", "0"), 1e9) for step in range(4)] * 20
    new_keys = [(99, step, (str(step), str(b)), -1e9) for step in range(4) for b in range(2)] * 3
    for own in (one_key, new_keys):
        pairs = zip(exact(spec, others, window=3), exact(spec, others, own, window=3), strict=True)
        for level, (one, other) in zip(spec.metrics["m"].levels, pairs, strict=True):
            for part in parts_of(level).values():
                limit = Fraction(part.sensitivity) ** (2 if noise == "gaussian" else 1)
                assert 0 < moved(one, other, part, noise) <= limit * (1 + Fraction(1, 2**50))


def test_an_overdue_event_counts_only_in_the_windows_that_were_open_when_it_came():
    spec, [label] = spec_with(**ROLLING), labelled(np.array([4]), first_open=6)
    windows = holding(spec, [(1, label, ("0", "0"), 0)])
    assert [windows.totals("m", window).sums.sum() // STEP for window in range(3, 9)] == [0, 0, 0, 1, 0, 0]


def test_a_checkpoint_holds_no_user_or_key_whose_windows_are_all_released():
    spec, gone = spec_with("discovered", **ROLLING), 0x1122334455667788
    windows = holding(spec, [(gone, 0, ("old", "key"), 0), (2, 1, ("new", "key"), 0)])
    for first_kept, held in ((2, True), (3, False)):
        assert windows.forget_before({"m": first_kept}) != held
        [snapshot] = windows.snapshots().values()
        assert (gone in snapshot.cells, "old\0key" in snapshot.texts.decode()) == (held, held)


def test_a_user_with_endless_keys_is_shed_to_their_cap_in_each_step():
    windows = holding(spec_with("discovered", **ROLLING), random_events(5, users=1, count=9000, steps=3, b=10**6))
    before = windows.cells
    windows.shed()
    assert windows.cells < 200 < 9000 < before


def test_packing_keeps_every_integer():
    amounts = np.array([[1, -(2**63)], [2**63 - 1, -1], [256, 0]])
    found = Packed.of(Cells(np.array([0, 1, 2**31]), amounts)).unpack(2)
    assert (found.pairs.tolist(), found.amounts.tolist()) == ([0, 1, 2**31], amounts.tolist())
