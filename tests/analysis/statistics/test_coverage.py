"""Intervals hold the bounded truth 95% of the time. Each key is one trial, and the noise is seeded.

A true rate of 95% would fall below `LEAST` for one seed in 1e9.
"""

import numpy as np
import pytest
from scipy import stats

import stream_dp
from stream_dp.analysis.statistics.intervals import reach
from stream_dp.privacy.bounding.totals import Totals
from tests.privacy.driving import NOISES, SeededNoise, batch_of, keyed_spec, release_of, totals_of
from tests.support.reference import bounded
from tests.support.specs import make_spec

pytestmark = pytest.mark.long

TRIALS = 6000
LEAST = stats.binom.ppf(1e-9, TRIALS, 0.95) / TRIALS
MOST = stats.binom.isf(1e-9, TRIALS, 0.95) / TRIALS
EDGES = [-10, 0, 5, 20, 50]
NUMBER = {"value": "x", "range": [-10, 50]}
SCALARS = {"stats": ["count", "sum", "mean", "variance", "histogram", "median", "p95"], "buckets": EDGES, **NUMBER}
VECTORS = {"stats": ["sum", "mean"], "value": "x", "dimensions": 2, "max_norm": 30}
VALUES = {
    "skewed": lambda random: float(random.exponential(12) - 10),
    "at the top": lambda random: 50.0,
    "at both ends": lambda random: float(random.choice([-99, 99])),
}


def events_of(users, value):
    """Some users send more than their limit."""
    random = np.random.default_rng(users)
    return [(user, 0, value(random)) for user in range(users) for _ in range(1 + user % 3)]


def truth_of(events, noise):
    if isinstance(events[0][2], list):
        found = {part: keys[0] for part, keys in bounded(events, noise=noise, max_events=2, max_norm=30).items()}
        return {"sum": np.array(found["vector"]), "mean": np.array(found["vector"]) / found["users"]}
    found = {
        part: keys[0]
        for part, keys in bounded(events, noise=noise, max_events=2, bounds=(-10, 50), edges=EDGES).items()
    }
    values, weights = np.clip([x for *_, x in events], -10, 50), [2 / 3 if user % 3 == 2 else 1 for user, *_ in events]
    quantiles = np.quantile(values, [0.5, 0.95], weights=weights, method="inverted_cdf")
    return found | dict(zip(["median", "p95"], quantiles, strict=True))


def copies(events, noise, metric, count):
    """The totals of one key, as those of `count` keys."""
    spec = keyed_spec(1, noise=noise, max_events=2, **metric)
    return Totals(np.tile(totals_of(spec, batch_of(spec, events)).sums, (count, 1)))


def coverage(release, truth):
    """{stat: the rate of its worst entry}."""
    return {
        stat: ((np.array(found["low"]) - 1e-9 <= truth[stat]) & (truth[stat] <= np.array(found["high"]) + 1e-9))
        .mean(axis=0)
        .min()
        for stat, found in release.stats.items()
    }


def measure(events, noise, metric):
    spec = keyed_spec(TRIALS, noise=noise, max_events=2, **metric)
    release = release_of(spec, copies(events, noise, metric, TRIALS), SeededNoise(len(events)))
    return release, truth_of(events, noise)


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("users", [1, 150, 5000])
@pytest.mark.parametrize("shape", VALUES)
def test_intervals_of_numbers_cover_for_small_and_large_keys(noise, users, shape):
    rates = coverage(*measure(events_of(users, VALUES[shape]), noise, SCALARS))
    assert min(rates.values()) >= LEAST, rates


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("users", [1, 60, 3000])
def test_intervals_of_vectors_cover_for_small_and_large_keys(noise, users):
    rates = coverage(*measure(events_of(users, lambda random: random.normal([15, -3], 4).tolist()), noise, VECTORS))
    assert min(rates.values()) >= LEAST, rates


@pytest.mark.parametrize("noise", NOISES)
def test_counts_and_sums_are_unbiased_with_the_stated_noise_and_no_wider_an_interval_than_it_needs(noise):
    release, truth = measure(events_of(3, VALUES["skewed"]), noise, {"stats": ["users", "sum"], **NUMBER})
    assert all(LEAST <= rate <= MOST for rate in coverage(release, truth).values())
    for stat, found in release.stats.items():
        errors = (np.array(found["value"]) - truth[stat]) / found["stddev"]
        assert (errors.mean(), errors.std()) == pytest.approx((0, 1), abs=0.08)


def test_the_interval_of_a_large_keys_mean_is_no_wider_than_it_needs():
    assert (
        coverage(*measure(events_of(3000, VALUES["skewed"]), "gaussian", {"stats": ["mean"], **NUMBER}))["mean"] <= MOST
    )


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("users", [3, 900])
@pytest.mark.parametrize("kind", ["numbers", "vectors"])
def test_intervals_cover_after_adding_up_windows_and_keys(noise, users, kind):
    metric, value = (SCALARS, VALUES["skewed"]) if kind == "numbers" else (VECTORS, lambda random: [9.0, -2.0])
    events, sampler = events_of(users, value), SeededNoise()
    keys = {"trial": list(range(TRIALS)), "side": ["a", "b"]}
    spec = make_spec(by=list(keys), keys=keys, noise=noise, max_events=2, **metric)
    totals = copies(events, noise, metric, 2 * TRIALS)
    rolled = stream_dp.rollup([release_of(spec, totals, sampler, day) for day in (1, 2)], by=["trial"])
    four_times = [(user + copy * users, key, x) for copy in range(4) for user, key, x in events]
    rates = coverage(rolled, truth_of(four_times, noise))
    assert min(rates.values()) >= LEAST, rates


@pytest.mark.parametrize("miss_rate", [0.05, 0.025])
@pytest.mark.parametrize(
    "weights", [[1], [1, 0.1], [1, 0.3], [1, 1], [1, 0.5, 0.5], [1] + [0.05] * 50, [1] * 30], ids=len
)
def test_no_weighted_sum_of_laplace_noise_passes_its_reach_too_often(weights, miss_rate):
    """By inverting the characteristic function, which is the product of 1/(1 + b²t²) over the scales b."""
    scales = np.array(weights) / np.sqrt(2 * np.sum(np.square(weights)))
    t = np.arange(0.005, 400, 0.01)
    inside = (
        2
        / np.pi
        * np.sum(np.sin(reach("laplace", miss_rate) * t) / t / np.prod(1 + np.outer(scales, t) ** 2, axis=0))
        * 0.01
    )
    assert 1 - inside <= miss_rate + 1e-6
