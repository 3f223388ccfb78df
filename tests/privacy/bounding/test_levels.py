"""`totals` and `per_user`: what each level holds, how far one user can move it, and what it costs."""

import math
from fractions import Fraction

import numpy as np
import pytest

from stream_dp.privacy.bounding.event_table import EventTable
from stream_dp.privacy.bounding.open_windows import OpenWindows, layouts_of
from stream_dp.privacy.bounding.parts import parts_of
from stream_dp.privacy.bounding.totals import Totals
from stream_dp.privacy.noise.noiser import Noiser
from stream_dp.privacy.spending import spending_for
from stream_dp.privacy.spending.state import DEBITS
from tests.privacy.asking import (
    KEYS,
    LEVELS,
    REDUCTIONS,
    SCALAR,
    at_level,
    batch_of,
    by_level,
    exact,
    holding,
    moved,
    random_events,
    spec_with,
)
from tests.privacy.driving import SECRET, STEP, SeededNoise, mechanism_of
from tests.support.reference import bounded
from tests.support.specs import NoNoise

PER_USER = [None, *REDUCTIONS]
ALL_LEVELS = [["a", "b"], *LEVELS]
EVERY_KEY = [(str(a), str(b)) for a in range(4) for b in range(4)]
ADVERSARIES = [
    [(99, 0, ("0", "0"), 1e300)] * 300,
    [(99, 0, key, -math.inf) for key in EVERY_KEY] * 9,
    [(99, 0, key, 6) for key in EVERY_KEY[:4]] * 2,
    [(99, 0, key, value) for key in EVERY_KEY[::5] for value in (math.inf, -math.inf, 5)],
    [(99, *event[1:]) for event in random_events(7, count=25)],
]


def bounds_for(per_user):
    return {"max_keys": 3, "per_user": per_user, "max_events": 1 if per_user else 2}


@pytest.mark.parametrize("per_user", PER_USER)
@pytest.mark.parametrize("keys", KEYS)
def test_each_level_is_bounded_on_its_own_as_the_plain_reference_does_it(keys, per_user):
    spec, events = spec_with(keys, **SCALAR, **bounds_for(per_user)), random_events(0, users=60)
    for by, found in zip(ALL_LEVELS, exact(spec, events), strict=True):
        own, shape = at_level(events, by, per_user), {"bounds": (-2, 6), "edges": [-2, 0, 2, 4, 6]}
        limits = {"max_keys": 3 if by else 1}
        if not per_user:
            limits = {"max_keys": 3, "max_events": 2} if len(by) == 2 else {"max_keys": 1, "max_events": 6}
        parts, users = bounded(own, **limits, **shape), bounded(own, max_keys=3 if by else 1)["users"]
        assert found.keys() == users.keys()
        for key, row in found.items():
            sums = [parts["centred_sum"][key] / 4, parts["centred_squares"][key] / 8]
            expected = [parts["count"][key], users[key], *sums, *parts["histogram"][key]]
            assert np.divide(row, STEP) == pytest.approx(expected, abs=1e-3)


def test_a_user_in_two_cells_is_one_user_in_their_total_and_counts_whole_at_every_level():
    spec = spec_with(stats=["count", "users"], max_keys=2, max_events=3)
    cells, by_a, by_b, total = exact(spec, [(1, 0, ("0", "1"), 0), (1, 0, ("0", "2"), 0)] * 3)
    assert cells == {("0", "1"): [3 * STEP, STEP], ("0", "2"): [3 * STEP, STEP]}
    assert by_b == {("1",): [3 * STEP, STEP], ("2",): [3 * STEP, STEP]}
    assert (by_a, total) == ({("0",): [6 * STEP, STEP]}, {(): [6 * STEP, STEP]})


@pytest.mark.parametrize("per_user", PER_USER)
@pytest.mark.parametrize(("keys", "noise"), [("listed", "laplace"), *((keys, "gaussian") for keys in KEYS)])
def test_no_user_moves_any_level_by_more_than_its_sensitivity(keys, noise, per_user):
    spec, others = spec_with(keys, noise=noise, **SCALAR, **bounds_for(per_user)), random_events(1)
    without, nearest = exact(spec, others), 0
    for own in ADVERSARIES:
        for level, one, other in zip(spec.metrics["m"].levels, without, exact(spec, others, own), strict=True):
            for part in parts_of(level).values():
                limit = Fraction(part.sensitivity) ** (2 if noise == "gaussian" else 1)
                assert moved(one, other, part, noise) <= limit * (1 + Fraction(1, 2**50))
                nearest = max(nearest, moved(one, other, part, noise) / limit)
    assert nearest > 0.999


@pytest.mark.parametrize("noise", ["gaussian", "laplace"])
def test_vectors_that_count_whole_add_up_whole_and_no_longer_ones_pass_the_sensitivity(noise):
    spec = spec_with(value="v", dimensions=2, max_norm=2, stats=["sum"], max_keys=4, noise=noise)
    levels, entry = spec.metrics["m"].levels, 1 if noise == "gaussian" else 0.5
    total = exact(spec, [(1, 0, key, [entry, 0]) for key in EVERY_KEY[:4]])[-1][()]
    assert total[0] / STEP * parts_of(levels[-1])["vector"].unit == pytest.approx(4 * entry, rel=1e-5)
    for level, found in zip(levels, exact(spec, [(1, 0, key, [50, -9]) for key in EVERY_KEY]), strict=True):
        assert moved(found, {}, parts_of(level)["vector"], noise) <= STEP ** (2 if noise == "gaussian" else 1)


@pytest.mark.parametrize("per_user", PER_USER)
@pytest.mark.parametrize("keys", KEYS)
def test_order_batching_shards_and_shedding_change_nothing(keys, per_user):
    spec = spec_with(keys, **SCALAR, per_user=per_user)
    events = random_events(2, users=8, count=600, b=4 if keys == "listed" else 30)
    shards = []
    for shard in range(3):
        own = [event for event in events[::-1] if event[0] % 3 == shard]
        shards.append(holding(spec, own[:70], own[70:71]))
        shards[-1].shed()
        shards[-1] = OpenWindows(layouts_of(spec, SECRET), shards[-1].snapshots())
        shards[-1].add_table(EventTable.of("m", batch_of(spec, own[71:])))
    assert by_level(spec, Totals.merge([shard.totals("m", 0) for shard in shards])) == exact(spec, events)


@pytest.mark.parametrize(
    ("per_user", "values", "bucket"),
    [("sum", [0.1] * 3, 1), ("sum", [0.1, 0.19], 0), ("sum", [5e4, -5e4, 0.7], 2), ("max", [0.3, -0.0], 1)],
)
def test_a_value_is_clamped_only_after_it_is_worked_out_and_one_on_an_edge_stays_there(per_user, values, bucket):
    spec = spec_with(value="v", buckets=[0, 0.3, 0.7, 0.8, 1], stats=["histogram"], per_user=per_user)
    assert exact(spec, [(1, 0, ("0", "0"), value) for value in values])[-1][()].index(STEP) == bucket


@pytest.mark.parametrize(("keys", "thresholds"), [("listed", 0), ("discovered", 3), ("partly discovered", 2)])
def test_levels_split_the_cost_and_the_thresholds_delta_under_one_charge(keys, thresholds):
    shape = {"stats": ["count", "users"], "max_keys": 9, "max_events": 2}
    spec, alone = spec_with(keys, **shape), mechanism_of(spec_with(keys, **shape, totals=None))
    release = Noiser(spec, "m", NoNoise()).add_noise(holding(spec).totals("m", 0), mechanism_of(spec))
    assert release.mechanism.cost == alone.cost
    of_a, of_b = (2 if keys == "listed" or (name, keys) == ("a", "partly discovered") else 3 for name in "ab")
    lengths, squared, chance = [(6, 3), (18, of_a), (18, of_b), (18, 1)], 0, 0
    for level, (events, users) in zip((release, *release.coarser), lengths, strict=True):
        parts = level.noisy.parts
        squared += (events / parts["count"].stddev) ** 2 + (users / parts["users"].stddev) ** 2
        if level.threshold:
            chance += 16 * 9 * math.erfc((level.threshold - 1) / parts["users"].stddev / math.sqrt(2)) / 2
    assert math.sqrt(squared) == pytest.approx(alone.rule.gaussian_mu(alone.cost))
    assert sum(bool(level.threshold) for level in (release, *release.coarser)) == thresholds
    assert chance == pytest.approx(1e-8 if thresholds else 0, rel=1e-4)


def test_every_level_gets_a_draw_of_its_own():
    spec = spec_with()
    release = Noiser(spec, "m", SeededNoise()).add_noise(holding(spec).totals("m", 0), mechanism_of(spec))
    draws = np.concatenate([level.noisy.parts["count"].value for level in (release, *release.coarser)])
    assert len(set(draws)) == 16 + 4 + 4 + 1


@pytest.mark.parametrize("per_user", [None, "sum"])
@pytest.mark.parametrize("own", ADVERSARIES)
def test_one_allowance_covers_all_levels(own, per_user):
    spec = spec_with(**SCALAR, **bounds_for(per_user), max_windows=2)
    levels, debits, used = spec.metrics["m"].levels, spending_for(spec.metrics["m"]).new_state(DEBITS, 1), 0
    for _ in range(8):
        for level, found in zip(levels, exact(spec, own, bound=debits.bound), strict=True):
            used += sum(moved(found, {}, part) / Fraction(part.sensitivity) ** 2 for part in parts_of(level).values())
    assert 1 < used / (4 * 5) <= 2


@pytest.mark.parametrize("keys", KEYS)
@pytest.mark.parametrize("own", ADVERSARIES)
def test_running_totals_bound_a_user_over_the_period_at_each_level_also_after_a_reload(own, keys):
    spec = spec_with(keys, cumulative=True, max_keys=4, max_events=3)
    spending, period, rows = spending_for(spec.metrics["m"]), [{}, {}, {}, {}], []
    for _ in range(5):
        debits = spending.new_state(DEBITS, 1)
        for record in rows:
            debits.apply(record)
        for sums, found in zip(period, exact(spec, own, bound=debits.bound), strict=True):
            sums |= {key: sums.get(key, 0) + row[0] for key, row in found.items()}
        rows.append(debits.take_records(snapshot=False)[0])
    for sums, limit in zip(period, (6, 12, 12, 12), strict=True):
        assert 0.999 < Fraction(sum(count**2 for count in sums.values()), (limit * STEP) ** 2) <= 1 + 1e-9
