"""What a release says, with no noise or with seeded noise."""

import json
import math
import tracemalloc
from statistics import fmean, pvariance

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_dp.privacy.bounding.parts import TOTAL_LIMIT, parts_of, total_width
from stream_dp.privacy.bounding.totals import Totals
from tests.privacy.driving import NOISES, STEP, SeededNoise, batch_of, keyed_spec, release_of, released, totals_of

EVERY_STAT = ["count", "users", "sum", "mean", "variance", "histogram", "p1", "median", "p99.9"]
GENEROUS = {"epsilon": 1e6}


def one_each(values, key=0):
    return [(user, key, value) for user, value in enumerate(values)]


class Recorder:
    def __init__(self):
        self.draws = []

    def draw(self, noise, scale, size):
        self.draws.append((noise, scale / STEP, size))
        return np.zeros(size, np.int64)


@pytest.mark.parametrize("noise", NOISES)
def test_without_noise_each_statistic_is_the_textbook_one(noise):
    spec = keyed_spec(1, GENEROUS, noise=noise, stats=EVERY_STAT, value="x", range=[-2, 10], buckets=[0, 1, 5])
    stats = released(spec, one_each([-9, 0, 1, 1, 4.5, 5, 10, 11])).stats
    clamped = [-2, 0, 1, 1, 4.5, 5, 10, 10]
    expected = {"count": 8, "users": 8, "sum": sum(clamped), "mean": fmean(clamped), "variance": pvariance(clamped)}
    assert {stat: stats[stat]["value"][0] for stat in expected} == pytest.approx(expected, rel=1e-5)
    assert (stats["histogram"]["edges"], stats["histogram"]["value"]) == ([-2, 0, 1, 5, 10], [[1, 1, 3, 3]])


@pytest.mark.parametrize("stats", [["sum"], ["count", "sum"]])
def test_a_sum_past_64_bits_does_not_wrap(stats):
    spec = keyed_spec(1, stats=stats, value="x", range=[0, 4e18])
    assert released(spec, one_each([4e18] * 3)).stats["sum"]["value"] == [pytest.approx(1.2e19, rel=1e-12)]


@pytest.mark.parametrize("stats", [["sum"], ["count", "sum"]])
def test_small_values_in_a_wide_range_are_off_by_far_less_than_the_noise(stats):
    values = np.random.default_rng(0).uniform(0, 5000, 200_000).tolist()
    spec = keyed_spec(1, {"epsilon": 1000}, stats=stats, value="x", range=[0, 1e9])
    found = released(spec, one_each(values)).stats["sum"]
    assert abs(found["value"][0] - sum(values)) < min(found["stddev"], sum(values)) / 50


@pytest.mark.parametrize(("noise", "expected"), [("gaussian", [60, 80]), ("laplace", [300 / 7, 400 / 7])])
def test_each_users_vector_is_clipped_and_not_the_total(noise, expected):
    spec = keyed_spec(1, GENEROUS, noise=noise, stats=["sum", "mean"], value="x", dimensions=2, max_norm=1)
    stats = released(spec, one_each([[3, 4]] * 100)).stats
    assert stats["sum"]["value"] == [pytest.approx(expected, rel=1e-5)]
    assert stats["mean"]["value"] == [pytest.approx([entry / 100 for entry in expected], rel=1e-5)]


def test_a_lopsided_range_takes_its_sensitivity_from_the_further_end():
    count = released(keyed_spec(1), []).stats["count"]
    total = released(keyed_spec(1, stats=["sum"], value="x", range=[-7, 2]), []).stats["sum"]
    assert total["stddev"] == pytest.approx(7 * count["stddev"])


@pytest.mark.parametrize(
    ("noise", "budget", "users", "events"),
    [
        ("gaussian", {"threshold_delta": 0}, 4.224679 * math.sqrt(10 * 5 * 4), 3),
        ("laplace", {"delta": 0}, 10 * 5 * 4, 3),
    ],
)
def test_every_entry_gets_one_draw_at_the_scale_that_its_part_needs(noise, budget, users, events):
    """Ten windows, five parts, and four keys of three events each."""
    limits = {"max_keys": 4, "max_events": events}
    spec, sampler = keyed_spec(2, budget, noise=noise, stats=EVERY_STAT, value="x", range=[0, 1], **limits), Recorder()
    released(spec, [], sampler)
    expected = [(users * events, 2), (users, 2), (users * events, 2), (users * events, 2), (users * events, 100)]
    assert sampler.draws == [(noise, pytest.approx(scale, rel=1e-5), size) for scale, size in expected]


@pytest.mark.parametrize("events", [[(1, 1)], []], ids=["one key has events", "an empty window"])
def test_every_listed_key_is_there_in_order_and_with_noise(events):
    release = released(keyed_spec(12), events, SeededNoise())
    assert release.keys == {"key": [str(key) for key in range(12)]}
    assert not set(release.stats["count"]["value"]) & {0, 1}


@pytest.mark.parametrize("noise", NOISES)
def test_a_variance_is_always_one_that_the_range_allows(noise):
    spec = keyed_spec(3000, {"epsilon": 0.1}, noise=noise, stats=["variance"], value="x", range=[0, 8])
    found = released(spec, [(user, user // 3, 5) for user in range(9000)], SeededNoise()).stats["variance"]
    assert all(0 <= a <= b <= c <= 16 for a, b, c in zip(found["low"], found["value"], found["high"], strict=True))


@pytest.mark.filterwarnings("error")
@settings(max_examples=200)
@given(
    noise=st.sampled_from(NOISES),
    epsilon=st.sampled_from([1e-3, 1, 1e30]),
    bounds=st.sampled_from([[0, 1], [-1e100, 1e100], [0, 1e-100], [1e11, 1e11 + 1], [-7, 2]]),
    buckets=st.sampled_from([None, 1, 2, "uneven"]),
    seed=st.integers(0, 2**32),
)
def test_no_totals_can_cause_an_error_or_a_number_that_json_lacks(noise, epsilon, bounds, buckets, seed):
    if buckets == "uneven":
        buckets = [0, 5e-324, 1e-300, 1e-101] if bounds[0] <= 0 else None
    described = {"value": "x", "range": bounds, "buckets": buckets}
    spec = keyed_spec(40, {"epsilon": epsilon}, noise=noise, stats=EVERY_STAT, **described)
    extremes = [0, 0, 0, 1, -1, STEP, 1000 * STEP, TOTAL_LIMIT, -TOTAL_LIMIT]
    sums = np.random.default_rng(seed).choice(extremes, (40, total_width(parts_of(spec.metrics["m"].finest))))
    sums[0] = 0
    release = release_of(spec, Totals(sums), SeededNoise(seed) if seed % 2 else None)
    assert "null" not in json.dumps(release.to_dict(), allow_nan=False)
    for found in release.stats.values():
        assert np.less_equal(found["low"], found["value"]).all()
        assert np.less_equal(found["value"], found["high"]).all()
    assert (np.diff([release.stats[stat]["value"] for stat in EVERY_STAT[-3:]], axis=0) >= 0).all()


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_memory_follows_the_cells_that_users_touch():
    """A table of every user, key and bucket would have 5·10⁹ entries, and one of users and keys 10⁸."""
    spec = keyed_spec(2000, stats=["mean", "histogram"], value="x", range=[0, 1])
    batch = batch_of(spec, [(user, user % 2000, 0.5) for user in range(50_000)])
    totals_of(spec, batch.take(slice(9)))
    once, often = (peak_bytes(lambda n=n: totals_of(spec, *[batch] * n)) for n in (2, 20))
    assert once < 300 * 50_000
    assert often < 1.1 * once
