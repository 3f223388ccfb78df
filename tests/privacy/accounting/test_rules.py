"""One contract that every composition rule keeps, and how shares divide a budget."""

import math
from fractions import Fraction

import mpmath
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stream_dp.privacy.accounting.cost import UNITS, Cost
from stream_dp.privacy.accounting.mechanism import Mechanism
from stream_dp.privacy.accounting.rules import RULES
from stream_dp.privacy.spending.shares import reserve

STEP = 2**20
NOISES = ["gaussian", "laplace"]


def gaussian_delta(mu, epsilon):
    with mpmath.workdps(60):
        mu = mpmath.mpf(mu)
        return mpmath.ncdf(mu / 2 - epsilon / mu) - mpmath.exp(epsilon) * mpmath.ncdf(-mu / 2 - epsilon / mu)


def pure_delta(each, times, epsilon):
    """δ at ε of `times` randomised responses, the worst that mechanisms at ε = `each` can be."""
    with mpmath.workdps(60):
        p = 1 / (1 + mpmath.exp(-each))
        return sum(
            mpmath.binomial(times, i)
            * max(p**i * (1 - p) ** (times - i) - mpmath.exp(epsilon) * (1 - p) ** i * p ** (times - i), 0)
            for i in range(times + 1)
        )


@pytest.mark.parametrize("kind", RULES.values(), ids=RULES)
class TestEveryRule:
    @pytest.mark.parametrize(("epsilon", "delta"), [(0.01, 1e-12), (1, 1e-6), (30, 0.01)])
    @pytest.mark.parametrize("cuts", [[1], [1] * 200, [1, 10, 100, 1000], [10**9, 1]], ids=len)
    def test_any_division_of_the_budget_among_gaussian_releases_keeps_the_promise(self, kind, epsilon, delta, cuts):
        rule = kind(epsilon, delta)
        scales = [Mechanism.for_units(rule, "gaussian", UNITS * cut // sum(cuts), 2).scale(STEP) for cut in cuts]
        mu = math.sqrt(sum(2 * STEP**2 / (scale**2 - 4) for scale in scales))
        assert gaussian_delta(mu, epsilon) <= delta

    @pytest.mark.parametrize("windows", [1, 2, 60])
    def test_a_budget_of_pure_releases_keeps_the_promise(self, kind, windows):
        mechanism = Mechanism.for_units(kind(2, 1e-6), "laplace", UNITS // windows, 3)
        assert pure_delta(3 * STEP / mechanism.scale(STEP), windows, 2) <= 1e-6

    def test_a_fixed_cost_gives_its_own_guarantee_and_wastes_nothing(self, kind):
        rule = kind(4, 1e-6)
        mu = STEP / Mechanism.for_guarantee(rule, "gaussian", 0.1, 1e-9, 1).scale(STEP)
        assert 0.9999e-9 < gaussian_delta(mu, 0.1) <= 1e-9
        assert 0.099999 < STEP / Mechanism.for_guarantee(rule, "laplace", 0.1, 0, 1).scale(STEP) <= 0.1

    @pytest.mark.parametrize("noise", NOISES)
    def test_a_higher_cost_buys_less_noise_and_no_cost_buys_no_release(self, kind, noise):
        scales = [Mechanism.for_units(kind(1, 1e-6), noise, units, 1).scale(STEP) for units in (0, 1, 2, 10**6, UNITS)]
        assert scales[0] == math.inf
        assert scales == sorted(set(scales), reverse=True)

    def test_the_gauge_rises_from_nothing_to_the_budget(self, kind):
        spent = [kind(3, 1e-6).spent(Cost(units, units)) for units in (0, 10**9, UNITS // 2, UNITS)]
        epsilons = [epsilon for epsilon, _ in spent]
        assert epsilons[0] == 0
        assert epsilons == sorted(set(epsilons))
        assert spent[-1] == pytest.approx((3, 1e-6), rel=1e-8, abs=0)

    def test_gaussian_noise_leaves_room_for_the_lattice_however_large_the_budget(self, kind):
        assert Mechanism.for_units(kind(1e30, 1e-6), "gaussian", UNITS, 1).scale(STEP) > 2


@pytest.mark.parametrize(("budget", "each", "times"), [(0.3, 0.1, 3), (0.7, 0.1, 7), (1, 0.01, 100), (3.3, 1.1, 3)])
def test_a_budget_pays_for_exactly_the_releases_that_its_decimals_promise(budget, each, times):
    assert UNITS // RULES["basic"](budget, 0).laplace_cost(each).loss == times


def test_laplace_noise_rounds_up():
    for windows in range(1, 200):
        mechanism = Mechanism.for_units(RULES["basic"](0.7, 0), "laplace", UNITS // windows, 1)
        assert STEP / Fraction(mechanism.scale(STEP)) * windows <= Fraction(7, 10)


def test_metrics_without_a_share_split_the_rest_equally():
    assert reserve({"a": 0.4, "b": None, "c": None}, UNITS, {}) == {"a": 4 * 10**11, "b": 3 * 10**11, "c": 3 * 10**11}


def test_a_new_metric_gets_a_part_of_what_is_unspent():
    assert reserve({"old": None, "new": None}, 1000, {"old": 600}) == {"old": 800, "new": 200}


@given(st.lists(st.tuples(st.none() | st.floats(1e-9, 1), st.integers(0, UNITS // 5)), min_size=1, max_size=5))
def test_reservations_cover_what_is_spent_and_never_pass_the_budget(metrics):
    shares, spent = ({str(i): metric[column] for i, metric in enumerate(metrics)} for column in (0, 1))
    reserved = reserve(shares, UNITS, spent)
    assert sum(reserved.values()) <= UNITS
    assert all(reserved[name] >= spent[name] for name in shares)
