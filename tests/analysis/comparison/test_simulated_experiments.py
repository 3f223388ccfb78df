"""The quick form of benchmarks/accuracy/experiments.py: real bounding and noise, with fixed seeds."""

import numpy as np
import pytest
from scipy import stats

import stream_dp
from benchmarks.accuracy.experiments import (
    AUTOMATIC,
    CASES,
    MAIN_CASES,
    RATE,
    REVENUE,
    converted,
    experiments,
    largest_doubled,
    misses,
    spent,
    widening,
)
from benchmarks.accuracy.simulated import Events, Simulated
from stream_dp.analysis.comparison.compare import comparison
from tests.support.specs import document


def most_misses(count):
    """Intervals that miss 5% of the time pass this less than once in a million runs."""
    return stats.binom.isf(1e-6, count, 0.05) / count


@pytest.mark.parametrize("case", MAIN_CASES)
@pytest.mark.parametrize("users", [200, 2000])
def test_with_no_effect_one_interval_in_twenty_excludes_zero(case, users):
    assert misses(list(experiments(*CASES[case], users, 400))) <= most_misses(400)


@pytest.mark.parametrize("noise", ["gaussian", "laplace"])
def test_where_noise_outweighs_sampling_the_interval_still_covers(noise):
    """One user in a thousand converts."""
    metric = RATE | {"noise": noise}
    outcomes = list(experiments(lambda random, users: 1.0 * (random.random(users) < 0.001), metric, 1000, 400))
    assert misses(outcomes) <= most_misses(400)
    assert np.std([each.difference for each in outcomes]) > 2 * np.std([each.exact for each in outcomes])


@pytest.mark.parametrize(("values", "metric"), [(converted, RATE), (spent(0.3), REVENUE)])
def test_with_ten_thousand_users_privacy_widens_the_interval_by_under_a_fifth(values, metric):
    assert 1 < widening(list(experiments(values, metric, 10_000, 40))) < 1.2


def test_with_fixed_bounds_an_effect_in_the_largest_values_is_found():
    outcomes = list(experiments(spent(0.1), REVENUE, 40_000, 20, largest_doubled))
    assert np.mean([each.difference - each.exact for each in outcomes]) == pytest.approx(0, abs=0.15)
    assert sum(each.low > 0 for each in outcomes) >= 15
    assert all("past those ends is not seen" in each.notes[0] for each in outcomes)


def test_where_automatic_bounds_hide_that_effect_the_interval_still_holds_it():
    outcomes = list(experiments(spent(0.1), REVENUE | AUTOMATIC, 3000, 80, largest_doubled))
    truth, seen = np.mean([(each.exact, each.difference) for each in outcomes], axis=0)
    assert seen < truth / 2
    assert misses(outcomes, truth) <= most_misses(80)
    assert all("toward one centre" in each.notes[0] for each in outcomes)


def test_an_effect_in_regular_users_who_run_out_of_credit_stays_within_the_interval():
    """A tenth of the users come daily, and in the second group those convert. The others come once."""
    simulated = Simulated(2, epsilon=2, value="x", per_user="max", range=[0, 1], stats=["mean"])
    user = np.arange(4000)
    days = (
        Events(np.where(user < 400, user, user + 4000 * day), user % 2, (user < 400) * (user % 2.0))
        for day in range(28)
    )
    rows = [comparison(release, "0")["rows"][0] for release in simulated.releases(days)]
    assert sum(not row["difference_low"] <= 0.1 <= row["difference_high"] for row in rows) <= 1


def test_a_funnel_whose_regular_users_may_have_run_out_of_credit_is_refused():
    spec = document(steps=["x = 1", "x = 1"], stats=["funnel"], by=["v"], keys={"v": ["a", "b"]}, bounds="auto")
    rows = [{"user": 1, "time": f"2024-01-0{day}", "x": 1, "v": "a"} for day in (1, 2)]
    first, second = stream_dp.run(spec, rows, start="2024-01-01", end="2024-01-03", state="memory", ray="none")
    assert len(stream_dp.compare(first, control="a")) == 1
    with pytest.raises(stream_dp.ComparisonError, match="run out of credit"):
        stream_dp.compare(second, control="a")
