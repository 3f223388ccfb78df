"""Estimates of counts whose true values are known. The noise has a standard deviation of 1, unless it is stated."""

from datetime import timedelta

import numpy as np
import pytest

from stream_dp import estimate
from tests.support.series import count_releases, coverage, noisy, rmse, table

pytestmark = pytest.mark.long

NOISES = pytest.mark.parametrize("noise", ["gaussian", "laplace"])


def steady(windows, keys, level=20):
    return np.ones((windows, 1)) * np.random.default_rng(1).uniform(level, level + 50, keys)


def estimated(truth, noise="gaussian", stddev=1.0, **fields):
    return estimate(count_releases(noisy(truth, stddev, noise), stddev, noise=noise, **fields))


@NOISES
def test_a_steady_series_loses_most_of_its_noise_and_is_seldom_flagged(noise):
    truth = steady(120, 250)
    found = estimated(truth, noise)
    assert rmse(table(found), truth) < 0.3
    assert coverage(found, truth) > 0.95
    assert np.abs(table(found, name="change")).mean() < 0.001


@pytest.mark.parametrize("size", [0.5, 3, 10, 1000])
@pytest.mark.parametrize("kind", ["scatter", "walk", "wild"])
def test_an_unpredictable_series_is_hardly_worse_than_as_released(kind, size):
    random = np.random.default_rng(2)
    moves = size * (random.standard_t(2, (40, 100)) if kind == "wild" else random.normal(size=(40, 100)))
    moves = moves.cumsum(axis=0) if kind == "walk" else moves
    truth = steady(40, 100) + moves - moves.min()
    found = estimated(truth)
    assert rmse(table(found), truth) < 1.05
    assert coverage(found, truth) > 0.88


def test_a_large_key_that_varies_by_far_more_than_the_noise_is_seldom_flagged():
    truth = np.random.default_rng(3).poisson(steady(120, 300, level=10_000))
    assert np.abs(table(estimated(truth), name="change")).mean() < 0.001


@NOISES
@pytest.mark.parametrize("length", [1, 10])
@pytest.mark.parametrize("struck", [20, 200])
def test_a_spike_or_step_shows_in_its_own_window_and_so_does_its_end(noise, length, struck):
    truth = steady(55, 200)
    truth[40 : 40 + length, :struck] -= 10
    errors = (table(estimated(truth, noise)) - truth)[40:, :struck]
    assert np.sqrt(np.mean(errors**2, axis=1)).max() < 1.6
    assert np.mean(np.abs(errors[0]) < 2) >= 0.85


@NOISES
@pytest.mark.parametrize("sign", [1, -1])
def test_a_step_of_six_is_flagged_within_two_windows(noise, sign):
    truth = steady(42, 2000)
    truth[40:, :500] += 6 * sign
    flags = table(estimated(truth, noise), name="change")[40:, :500]
    assert np.mean((flags == sign).any(axis=0)) >= 0.95


@pytest.mark.parametrize(("step", "period"), [(timedelta(days=1), 7), (timedelta(hours=1), 24)])
@pytest.mark.parametrize("size", [2, 50])
def test_each_key_learns_its_own_week_or_day(step, period, size):
    pattern = size * np.random.default_rng(4).normal(size=(period, 30))
    truth = steady(10 * period, 30, level=500) + np.tile(pattern, (10, 1))
    found = estimated(truth, step=step)[-2 * period :]
    assert rmse(table(found), truth[-2 * period :]) < 0.5
    assert np.abs(table(found, name="change")).mean() < 0.005


def test_small_keys_follow_what_large_keys_show_of_the_day():
    busy = np.random.default_rng(5).uniform(0.5, 1.5, (80, 1))
    truth = busy * np.array([300] * 5 + [5] * 40)
    assert rmse(table(estimated(truth))[40:, 5:], truth[40:, 5:]) < 0.35


def test_noisier_windows_count_for_less():
    truth, stddev = steady(60, 100, level=200), np.tile([1.0, 30.0], 30)
    assert rmse(table(estimated(truth, stddev=stddev))[21::2], truth[21::2]) < 2


def test_counts_are_never_negative():
    found = estimated(np.zeros((20, 50)))
    assert table(found).min() >= table(found, name="low").min() == 0


def test_hindsight_mends_the_first_windows_and_keeps_a_step_sharp():
    truth = steady(60, 100)
    truth[30:, :50] += 10
    releases = count_releases(noisy(truth))
    before, after = (table(estimate(releases, hindsight=each)) for each in (False, True))
    assert rmse(after, truth) < 0.7 * rmse(before, truth)
    assert rmse(after[29:31], truth[29:31]) < 0.6
