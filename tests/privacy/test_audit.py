"""The quick form of `python -m benchmarks.audit`.

With the real sampler, each test fails by chance at most once in 1e8 runs. The others are seeded.
"""

import numpy as np
import pytest

from benchmarks.audit import attacks, auto, entries, periods, questions
from benchmarks.audit.bounds import gaussian_epsilon, least_epsilon, least_rate
from stream_dp.privacy.noise.sampler import OPENDP_LARGEST, ExactSampler
from tests.privacy.driving import NOISES, SeededNoise

pytestmark = pytest.mark.long

ERROR = 1e-8

every_case = pytest.mark.parametrize(("name", "noise"), attacks.CASES)
every_gate = pytest.mark.parametrize("stat", ["count", "users"])


@every_case
def test_the_real_code_stays_below_its_claim(name, noise):
    assert attacks.audit_statistic(name, noise, 1100, ERROR, ExactSampler()) <= attacks.EPSILON[noise]


@every_case
def test_with_more_trials_the_bound_comes_near_the_claim_and_stays_below(name, noise):
    assert 0.55 < attacks.audit_statistic(name, noise, 8000, 1e-3, SeededNoise()) / attacks.EPSILON[noise] <= 1


@every_case
@pytest.mark.parametrize(
    ("fault", "trials"), [(attacks.SMALL_NOISE, 12_000), (attacks.NO_CLIPPING, 1000), (attacks.REPEATED_NOISE, 1000)]
)
def test_the_audit_catches_a_planted_fault(name, noise, fault, trials):
    assert attacks.audit_statistic(name, noise, trials, 1e-3, SeededNoise(), fault) > attacks.EPSILON[noise]


@pytest.mark.parametrize("noise", NOISES)
def test_the_audit_catches_the_real_sampler_at_too_small_a_scale(noise):
    found = attacks.audit_statistic("count", noise, 10_000, 0.01, ExactSampler(), attacks.SMALL_NOISE)
    assert found > attacks.EPSILON[noise]


@pytest.mark.parametrize("noise", NOISES)
def test_the_sampler_of_large_releases_stays_below_its_claim(noise):
    found = attacks.audit_statistic("count", noise, 5 * OPENDP_LARGEST, ERROR, ExactSampler())
    assert 0.5 < found / attacks.EPSILON[noise] <= 1


@pytest.mark.parametrize("name", periods.METRICS)
def test_a_whole_period_stays_below_its_claim(name):
    assert 0.4 < periods.audit_period(name, 4000, ERROR, ExactSampler()) / attacks.EPSILON["gaussian"] <= 1


@pytest.mark.parametrize("name", periods.METRICS)
@pytest.mark.parametrize(("fault", "trials"), [(attacks.SMALL_NOISE, 4000), (periods.FORGOTTEN, 8000)])
def test_the_audit_catches_a_planted_fault_in_a_period(name, fault, trials):
    assert periods.audit_period(name, trials, 1e-3, SeededNoise(), fault) > attacks.EPSILON["gaussian"]


@pytest.mark.parametrize("name", questions.METRICS)
def test_raw_rows_stay_below_the_claim_and_planted_faults_do_not(name):
    real = questions.audit_question(name, 2500, ERROR, ExactSampler(0))
    planted = [(attacks.SMALL_NOISE, 4000), (attacks.NO_CLIPPING, 1000)]
    faulty = [questions.audit_question(name, trials, 1e-3, SeededNoise(), fault) for fault, trials in planted]
    assert 0.4 * attacks.EPSILON["gaussian"] < real <= attacks.EPSILON["gaussian"] < min(faulty)


def test_entries_stay_below_the_claim_unless_arrival_decides_them_or_load_evicts_them():
    real = entries.audit_entries(2500, ERROR, ExactSampler(0))
    faulty = [entries.audit_entries(1000, 1e-3, SeededNoise(), each) for each in (entries.BY_ARRIVAL, entries.EVICTED)]
    assert 0.4 * attacks.EPSILON["gaussian"] < real <= attacks.EPSILON["gaussian"] < min(faulty)


@pytest.mark.parametrize("name", auto.METRICS)
def test_automatic_bounds_stay_below_their_claim(name):
    assert 0.4 < auto.audit_spending(name, 4000, ERROR, ExactSampler()) / attacks.EPSILON["gaussian"] <= 1


@pytest.mark.parametrize("fault", [auto.CREDIT_TWICE, auto.FORGOTTEN_SPEND, auto.CARRIED_CREDIT])
def test_the_audit_catches_a_user_who_spends_too_much(fault):
    assert auto.audit_spending("automatic, count", 8000, 1e-3, SeededNoise(), fault) > attacks.EPSILON["gaussian"]


@pytest.mark.parametrize("fault", ["", auto.FREE_OPENING])
def test_a_first_release_stays_below_its_charge_unless_its_opening_balance_is_free(fault):
    assert (auto.audit_opening(8000, 1e-3, SeededNoise(), fault) > 1) == bool(fault)


@pytest.mark.parametrize("fault", ["", auto.EXACT_PROFILE, auto.EXACT_CHECK, auto.EXACT_CHOICE, auto.EXACT_CAVEAT])
def test_profiles_checks_and_caveats_stay_below_their_claim_unless_exact_data_gets_through(fault):
    assert (auto.audit_looks(32, 1e-2, SeededNoise(), fault) > auto.LOOKS_EPSILON) == bool(fault)


def test_a_running_total_does_not_tell_when_its_key_began_unless_the_earlier_noise_is_left_out():
    real = periods.audit_late_key(2500, ERROR, ExactSampler())
    assert (
        real <= periods.LATE_KEY_EPSILON < periods.audit_late_key(2500, 1e-3, SeededNoise(), periods.NO_EARLIER_NOISE)
    )


@every_gate
def test_the_real_threshold_stays_below_its_claim(stat):
    assert attacks.audit_threshold(stat, 1500, ERROR, ExactSampler()) <= attacks.THRESHOLD_DELTA


@every_gate
@pytest.mark.parametrize("fault", [attacks.UNCAPPED_KEYS, attacks.UNCAPPED_THRESHOLD])
def test_the_audit_catches_a_missing_cap(stat, fault):
    assert attacks.audit_threshold(stat, 1500, ERROR, SeededNoise(), fault) > attacks.THRESHOLD_DELTA


def test_the_audits_own_arithmetic_gives_known_values():
    assert least_rate([0, 10], 10, 0.025).tolist() == pytest.approx([0, 0.025**0.1])
    assert gaussian_epsilon(1 / 4.224679, 1e-6) == pytest.approx(1, rel=1e-5)


@pytest.mark.parametrize("noise", NOISES)
def test_the_audit_finds_no_loss_where_there_is_none(noise):
    without, present = np.random.default_rng(0).normal(size=(2, 20_000))
    assert least_epsilon(without, present, noise, 1e-6, 1e-3) == 0
