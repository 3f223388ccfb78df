"""The encoder against exact arithmetic, the decoder against dense matrices, and the intervals of both."""

import math
import random
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from scipy.stats import binom, norm

from stream_dp.compiled import frozen
from stream_dp.privacy.bounding.parts import parts_of
from stream_dp.privacy.bounding.totals import Totals
from stream_dp.privacy.noise.sampler import ExactSampler
from stream_dp.privacy.spending.factorisation import Factorisation
from stream_dp.privacy.spending.running_kernel import advance
from stream_dp.privacy.spending.running_noise import RunningNoise
from tests.privacy.carrying import (
    ADVERSARIES,
    dense_decoder,
    exact_column,
    period_totals,
    running_releases,
)
from tests.privacy.driving import STEP, SeededNoise, keyed_spec, mechanism_of
from tests.support.specs import NoNoise

# At (1, 1e-6) and sensitivity 1, from dp-accounting.
SIGMA = 4.224679
NUMBER = {"value": "x", "range": [-1, 1]}


def precise_products(factorisation, increments):
    """Cx in units of 2⁻²⁰⁰ of a step, for a list of integers."""
    buffers, products = [0] * len(factorisation.shifts), []
    for x in increments:
        products.append((x << 200) + (sum(b * w for b, w in zip(buffers, factorisation.weights, strict=True)) >> 24))
        buffers = [b - (b >> shift) + (x << 200) for b, shift in zip(buffers, factorisation.shifts, strict=True)]
    return products


def encoded(factorisation, increments):
    """round(Cx) for each column, read from a decoder without a past. The draw takes off what a float would lose."""
    increments = np.array(increments, np.int64)
    near = np.array([[y >> 200 for y in precise_products(factorisation, x)] for x in increments.T.tolist()]).T
    factors = frozen(np.array(factorisation.shifts)), frozen(np.array(factorisation.weights))
    whole = np.zeros((increments.shape[1], len(factors[0])), np.int64)
    rest, found = np.zeros(whole.shape), []
    for x, offset in zip(increments, near, strict=True):
        heard = np.zeros((len(x), len(factors[0]) + 1))
        advance(whole, rest, heard, frozen(x.copy()), frozen(-offset), *factors)
        found.append(offset + heard[:, -1].astype(np.int64))
    return np.array(found).astype(object)


def streams(windows, largest):
    draw = random.Random(0)
    return [
        [largest, -largest, largest * (-1) ** t, largest * (t == 0), 1, draw.randint(-largest, largest), t % 7]
        for t in range(windows)
    ]


@pytest.mark.parametrize("windows", [1, 2, 5, 70])
def test_the_encoder_is_within_its_rounding_of_the_exact_product(windows):
    factorisation, increments = Factorisation.for_windows(windows), streams(windows, 2**60 // windows)
    column = exact_column(factorisation)
    for t, row in enumerate(encoded(factorisation, increments)):
        for i, y in enumerate(row):
            assert abs(y - sum(column[t - s] * increments[s][i] for s in range(t + 1))) <= Fraction(51, 100)


@pytest.mark.parametrize("period", [4000, 1_000_000])
def test_the_encoders_error_does_not_build_up_in_a_long_period(period):
    factorisation, increments = Factorisation.for_windows(period), streams(4000, 2**60 // period)
    for x, found in zip(zip(*increments, strict=True), encoded(factorisation, increments).T, strict=True):
        errors = [abs((y << 200) - exact) for y, exact in zip(found, precise_products(factorisation, x), strict=True)]
        assert max(errors) <= (51 << 200) // 100


@pytest.mark.parametrize("others", [0, 2**55 + 12_345, 2**61], ids=["alone", "beside large totals", "at the limit"])
@pytest.mark.parametrize("stats", [["sum"], ["mean"]], ids=str)
def test_one_user_moves_all_that_gets_noise_by_at_most_the_sensitivity(others, stats):
    windows = 20
    spec = keyed_spec(40, cumulative=True, max_keys=2, max_events=3, stats=stats, **NUMBER)
    parts, mechanism = parts_of(spec.metrics["m"].finest), mechanism_of(spec, windows)
    background = np.random.default_rng(0).integers(-others, others + 1, (windows, 40, len(parts)))

    def noised(sums):
        running = RunningNoise(parts, False, mechanism.factorisation)
        records = [running.add_window(Totals(x), mechanism, NoNoise()) or running.take_records(False)[0] for x in sums]
        return encoded(mechanism.factorisation, [record["sums"].ravel() for record in records])

    without, moves = noised(background), []
    for adversary in ADVERSARIES.values():
        own = period_totals(spec, [[(7, *event) for event in adversary(t, windows)] for t in range(windows)])
        difference = noised(background + [totals.sums for totals in own]) - without
        moves += [(difference[:, i :: len(parts)] ** 2).sum() for i in range(len(parts))]
    claimed = Fraction(mechanism.over_the_period(math.sqrt(18) * STEP)) ** 2
    assert max(moves) <= claimed
    assert max(moves) > 0.999 * claimed or others == 2**61


@pytest.mark.parametrize("windows", [1, 2, 4, 5, 65, 300])
def test_the_norms_are_those_of_the_dense_matrices(windows):
    factorisation = Factorisation.for_windows(windows)
    decoder = dense_decoder(factorisation)
    assert factorisation.column_norm**2 == pytest.approx(sum(c * c for c in exact_column(factorisation)), rel=1e-12)
    assert factorisation.gains == pytest.approx(np.linalg.norm(decoder, axis=1), rel=1e-10)
    assert factorisation.drifts == pytest.approx(np.abs(decoder).sum(axis=1), rel=1e-10)


@pytest.mark.parametrize("windows", [10, 100, 1000, 100_000])
def test_the_last_total_is_nearly_as_good_as_with_the_exact_square_root(windows):
    root = np.cumprod([1, *((2 * t - 1) / (2 * t) for t in range(1, windows))])
    factorisation = Factorisation.for_windows(windows)
    assert factorisation.column_norm * factorisation.gains[-1] < 1.05 * (root**2).sum()


def test_the_stated_noise_is_what_the_whole_budget_pays_for():
    spec = keyed_spec(1, {"threshold_delta": 0}, cumulative=True, max_events=3, stats=["mean", "count"], **NUMBER)
    factorisation = Factorisation.for_windows(10)
    draw = SIGMA * math.sqrt(2) * 3 * math.hypot(*map(float, exact_column(factorisation)))
    stated = [release["stats"]["count"]["stddev"] for release in running_releases(spec, [[]] * 10, NoNoise())]
    assert stated == pytest.approx(draw * np.linalg.norm(dense_decoder(factorisation), axis=1), rel=1e-5)


@pytest.mark.parametrize("discover", [False, True], ids=["listed", "discovered"])
def test_intervals_cover_at_the_first_a_middle_and_the_last_window_also_for_keys_that_come_late(discover):
    """Seeded. With any seed, the checks of both cases together would fail by chance less than once in 1e6 runs."""
    keys, windows, users = 4000, 21, 6
    spec = keyed_spec(
        None if discover else 3 * keys, {"epsilon": 300}, cumulative=True, stats=["count", "sum"], **NUMBER
    )
    sent = [[] for _ in range(windows)]
    for group, window in enumerate((0, 10, 20)):
        sent[window] = [(n, n // users, 0.5) for n in range(group * keys * users, (group + 1) * keys * users)]
    releases, (fewest, most) = running_releases(spec, sent, SeededNoise()), binom.interval(1 - 1e-8, keys, 0.95)
    for last, window in enumerate((0, 10, 20)):
        group_of = np.array(releases[window]["keys"]["key"], int) // keys
        for stat, truth in (("count", users), ("sum", users / 2)):
            found = {name: np.array(values) for name, values in releases[window]["stats"][stat].items()}
            for own in (group_of == group for group in range(last + 1)):
                assert fewest <= ((found["low"] <= truth) & (truth <= found["high"]))[own].sum() <= most
                assert found["value"][own].std() == pytest.approx(found["stddev"], rel=0.07)


def test_the_keys_of_a_lone_user_never_appear_and_a_crowds_key_does():
    """With the real sampler. It fails by chance at most once in 1e9 runs, which is 100 times `threshold_delta`."""
    spec = keyed_spec(None, {"epsilon": 20, "threshold_delta": 1e-11}, cumulative=True, max_events=2)
    sent = [[(user, 1000 * (t + 1) + user) for user in range(100)] * 5 for t in range(12)]
    sent[:4] = [], *sent[:3]
    sent[6] += [(user, 0) for user in range(100, 400)]
    shown = [release["keys"]["key"] for release in running_releases(spec, sent, ExactSampler())]
    assert shown == [[]] * 6 + [["0"]] * 6


@pytest.mark.parametrize("mode", [{"cumulative": True}, {"max_windows": 2}], ids=str)
def test_the_thresholds_chance_summed_over_a_users_keys_and_all_windows_is_within_its_delta(mode):
    spec = keyed_spec(None, {"threshold_delta": 1e-7}, max_events=3, **mode)
    mechanism, chance = mechanism_of(spec, 10), 0
    for step in range(10):
        each = replace(mechanism, step=step) if "cumulative" in mode else mechanism
        chance += 16 * norm.sf(each.threshold(3 * STEP, 3 * STEP, 16), 3 * STEP, each.stddev(3 * STEP))
    assert 5e-9 < chance <= 1e-7
