"""Quantiles from the noisy histogram. The noise is seeded."""

import numpy as np
import pytest

from stream_dp.privacy.bounding.totals import Totals
from tests.privacy.driving import NOISES, STEP, SeededNoise, keyed_spec, release_of, released

RANDOM = np.random.default_rng(0)
LATENCIES = {
    "log-normal": RANDOM.lognormal(np.log(80), 0.8, 50_000),
    "pareto": 30 * (1 + RANDOM.pareto(1.5, 50_000)),
    "cache": np.concatenate([RANDOM.lognormal(np.log(20), 0.4, 45_000), RANDOM.lognormal(np.log(600), 0.6, 5000)]),
}
# Ten windows of this budget have the σ of thirty at ε = 1, about 23.
BUDGET = {"epsilon": 0.56}


def trials(values, stats, noise="gaussian", budget=BUDGET, **settings):
    """{stat: its value under 400 draws of noise}, for users who send one value each."""
    spec = keyed_spec(400, budget, noise=noise, stats=stats, value="x", range=[0, 5000], **settings)
    counts, _ = np.histogram(np.clip(values, 0, 5000), spec.metrics["m"].edges)
    release = release_of(spec, Totals(np.tile(counts * STEP, (400, 1))), SeededNoise())
    return {stat: np.array(found["value"]) for stat, found in release.stats.items()}


@pytest.mark.parametrize("shape", LATENCIES)
def test_default_buckets_give_useful_percentiles_of_skewed_latencies(shape):
    found = trials(LATENCIES[shape], ["p50", "p95", "p99"])
    for level, allowed in ((50, 0.01), (95, 0.04), (99, 0.15)):
        assert np.median(abs(found[f"p{level}"] / np.percentile(LATENCIES[shape], level) - 1)) < allowed


def test_a_tail_too_faint_to_see_in_any_one_bucket_is_not_dropped():
    found = trials(LATENCIES["pareto"], ["p99"])["p99"]
    assert np.median(found) == pytest.approx(np.percentile(LATENCIES["pareto"], 99), rel=0.15)


def test_latencies_that_crowd_into_the_first_bucket_are_not_spread_evenly_over_it():
    found = trials(LATENCIES["cache"], ["median"], buckets=50)["median"]
    assert np.median(found) == pytest.approx(np.median(LATENCIES["cache"]), rel=0.25)


def test_evenly_spread_values_are_interpolated_evenly_in_unequal_buckets():
    found = trials(np.linspace(0, 5000, 10**6), ["p1", "p30", "p90"], buckets=[0, 10, 100, 2000, 5000])
    assert [np.median(each) for each in found.values()] == pytest.approx([50, 1500, 4500], rel=0.01)


@pytest.mark.parametrize("noise", NOISES)
def test_the_median_of_ties_is_in_their_bucket(noise):
    spec = keyed_spec(1, noise=noise, stats=["median"], value="x", range=[0, 100], buckets=50)
    found = released(spec, [(user, 0, 20) for user in range(50_000)], SeededNoise()).stats["median"]
    assert found["low"][0] <= 20 <= found["value"][0] < 22
    assert found["high"][0] - found["low"][0] == pytest.approx(2, abs=1e-3)


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("users", [0, 30, 3000])
def test_quantiles_never_cross_however_much_is_noise(noise, users):
    stats = ["p0.1", "p5", "p49.9", "median", "p50.1", "p95", "p99", "p99.999"]
    found = trials(LATENCIES["cache"][::-1][:users], stats, noise)
    assert (np.diff(list(found.values()), axis=0) >= 0).all()


def test_quantiles_add_no_noise_to_the_histogram():
    alone, beside = (
        released(keyed_spec(1, stats=["histogram", *more], value="x", range=[0, 1]), []).stats["histogram"]
        for more in ([], ["median", "p95", "p99"])
    )
    assert alone == beside
