"""Properties of the bounded totals, in exact integers."""

import math
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_dp.privacy.bounding.batch import Batch
from stream_dp.privacy.bounding.event_table import EventTable
from stream_dp.privacy.bounding.open_windows import OpenWindows, layouts_of
from stream_dp.privacy.bounding.parts import TOTAL_LIMIT, parts_of
from stream_dp.privacy.bounding.totals import Totals
from tests.privacy.driving import NOISES, STEP, batch_of, keyed_spec, rows, totals_of
from tests.support.reference import bounded

KEYS = 70
EDGES = [-7, -1, 0, 0.5, 2]
NUMBER = {"value": "x", "range": [-7, 2]}
METRICS = {
    "count": {"stats": ["count", "users"]},
    "sum": {"stats": ["sum"], **NUMBER},
    "moments": {"stats": ["count", "sum", "mean", "variance"], **NUMBER},
    "histogram": {"stats": ["histogram", "median"], "buckets": EDGES, **NUMBER},
    "everything": {"stats": ["users", "variance", "histogram"], "buckets": EDGES, **NUMBER},
    "vector": {"stats": ["count", "mean"], "value": "x", "dimensions": 3, "max_norm": 2.5},
}
# What one event's worth of steps stands for, with the range and norm above.
UNITS = {"sum": 7, "centred_sum": 4.5, "centred_squares": 4.5**2 / 2, "vector": 2.5}
MODES = [("gaussian", KEYS), ("laplace", KEYS), ("gaussian", None)]

every_metric = pytest.mark.parametrize("name", METRICS)
every_mode = pytest.mark.parametrize(("noise", "keys"), MODES, ids=["gaussian", "laplace", "discovery"])
seeds = st.integers(0, 2**32)
limits = st.fixed_dictionaries({"max_keys": st.integers(1, 4), "max_events": st.integers(1, 3)})


def one_user(rng, user, name, most_keys=KEYS, wild=True):
    """Light, at the limits, heavy on one key or spread over many; with values at the ends and far beyond."""
    extremes = [-7, 2, -2.5, 0, 0.5] + ([math.inf, -math.inf, 1e308, 5e-324] if wild else [])

    def value():
        if name != "vector":
            return rng.choice([*extremes, rng.uniform(-9, 4)])
        size = rng.choice([0, 1e-3, 1, 2.5 / math.sqrt(3), 2.5 / 3, 100, 1e308 if wild else 7])
        return [size * rng.choice([1, 1, -1, rng.random()]) for _ in range(3)]

    steady = value() if rng.random() < 0.6 else None
    touched = rng.sample(range(KEYS), rng.choice([1, 2, 3, 4, 5, most_keys]))
    most = rng.choice([1, 2, 3, 4, 40 if len(touched) < 6 else 2])
    return [
        (user, key, value() if steady is None else steady)
        for key in touched
        for _ in range(rng.choice([most, most, 1]))
    ]


def crowd(rng, name, **options):
    return [event for user in range(6) for event in one_user(rng, user, name, **options)]


def assert_within_sensitivity(spec, before, after):
    metric = spec.metrics["m"]
    power = 2 if metric.noise == "gaussian" else 1
    for part in parts_of(metric.finest).values():
        moved = sum(
            abs(new - old) ** power
            for key, row in after.items()
            for new, old in zip(row[part.columns], before.get(key, [0] * len(row))[part.columns], strict=True)
        )
        limit = {"vector": 1, "users": metric.max_keys}.get(part.kind, metric.max_keys * metric.max_events**power)
        assert moved <= limit * STEP**power, part.kind
        assert part.sensitivity**power == pytest.approx(limit * STEP**power, rel=1e-14)


@every_metric
@every_mode
@settings(max_examples=40)
@given(seed=seeds, limits=limits)
def test_one_more_user_moves_each_part_by_at_most_its_sensitivity(name, noise, keys, seed, limits):
    spec, rng = keyed_spec(keys, noise=noise, **METRICS[name], **limits), random.Random(seed)
    others = crowd(rng, name)
    everyone = others + one_user(rng, 99, name)
    rng.shuffle(everyone)
    before, after = (rows(totals_of(spec, batch_of(spec, events))) for events in (others, everyone))
    assert before.keys() <= after.keys()
    assert len(after) - len(before) <= 16 * limits["max_keys"]
    assert_within_sensitivity(spec, before, after)


@pytest.mark.parametrize("noise", NOISES)
def test_a_user_just_past_the_limit_is_never_rounded_over_it(noise):
    spec = keyed_spec(KEYS, noise=noise, max_keys=3, max_events=7, **METRICS["everything"])
    for touched in (1, 2, 3, 4, 12, 27):
        for each in range(1, 30):
            events = [(1, key, -7) for key in range(touched)] * each
            assert_within_sensitivity(spec, {}, rows(totals_of(spec, batch_of(spec, events))))


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("dimensions", [2, 3, 1000, 100_000])
def test_a_vector_whose_entries_all_round_up_is_still_within_its_norm(noise, dimensions):
    spec = keyed_spec(1, noise=noise, stats=["sum"], value="x", dimensions=dimensions, max_norm=1)
    steps = STEP / (math.sqrt(dimensions) if noise == "gaussian" else dimensions)
    events = [(1, 0, [(math.floor(steps) + 0.51) / STEP] * dimensions)]
    assert_within_sensitivity(spec, {}, rows(totals_of(spec, batch_of(spec, events))))


@every_metric
@every_mode
@settings(max_examples=15)
@given(seed=seeds, limits=limits)
def test_totals_are_the_references_but_for_truncation(name, noise, keys, seed, limits):
    spec = keyed_spec(keys, noise=noise, **METRICS[name], **limits)
    events = crowd(random.Random(seed), name, most_keys=16, wild=name != "vector")
    described = {"max_norm": 2.5} if name == "vector" else {"bounds": (-7, 2), "edges": EDGES}
    expected = bounded(events, noise=noise, **limits, **described)
    found = rows(totals_of(spec, batch_of(spec, events)))
    assert expected["count"].keys() <= found.keys()
    for part in parts_of(spec.metrics["m"].finest).values():
        for key, row in found.items():
            steps = np.array(expected[part.kind].get(key, 0)) / UNITS.get(part.kind, 1) * STEP
            # Each event rounds by half a step, each cell loses one, and a long vector is shrunk by one more.
            assert np.abs(row[part.columns] - steps).max() <= 3 * len(events), part.kind


@every_metric
@every_mode
@settings(max_examples=10)
@given(seed=seeds, limits=limits, shards=st.integers(2, 5))
def test_order_batching_restarts_and_shards_change_nothing(name, noise, keys, seed, limits, shards):
    spec, rng = keyed_spec(keys, noise=noise, **METRICS[name], **limits), random.Random(seed)
    events = crowd(rng, name)
    expected = rows(totals_of(spec, batch_of(spec, events)))

    rng.shuffle(events)
    layouts = layouts_of(spec)
    tallies = [OpenWindows(layouts) for _ in range(shards)]
    while events:
        size = rng.choice([1, 7, 100])
        elsewhen = batch_of(spec, events[-3:], window=rng.choice([1, 10**6]))
        table = EventTable.of("m", Batch.concatenate([elsewhen, batch_of(spec, events[:size])]))
        for shard, part in table.by_partition(shards):
            tallies[shard].add_table(part)
            if rng.random() < 0.3:
                tallies[shard] = OpenWindows(layouts, tallies[shard].snapshots())
        events = events[size:]
    assert rows(Totals.merge([tally.totals("m", 0) for tally in tallies])) == expected


@every_mode
def test_a_user_within_both_limits_counts_whole(noise, keys):
    spec = keyed_spec(keys, noise=noise, stats=["count", "users"], max_keys=3, max_events=2)
    found = rows(totals_of(spec, batch_of(spec, [(1, 0), (1, 1), (1, 2)] * 2)))
    assert [found[key] for key in range(3)] == [[2 * STEP, STEP]] * 3


def test_weighted_contributions_round_toward_zero_on_both_sides():
    spec = keyed_spec(3, noise="laplace", stats=["sum"], value="x", range=[-1, 1])
    found = rows(totals_of(spec, batch_of(spec, [(1, 0, 1), (1, 0, 1), (1, 1, 0), (2, 2, -1), (2, 2, -1), (2, 1, 0)])))
    assert (found[0], found[2]) == ([699_050], [-699_050])  # Two thirds of 2²⁰ is 699,050.67.


def test_merged_totals_saturate_and_never_wrap():
    full = Totals(np.array([[TOTAL_LIMIT, -TOTAL_LIMIT]]))
    assert Totals.merge([full] * 9).sums.tolist() == [[2**61, -(2**61)]]
