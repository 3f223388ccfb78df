"""Noise scales against stored figures, dp-accounting and high-precision arithmetic."""

import math

import dp_accounting
import mpmath
import pytest

from stream_dp.privacy.accounting import curves
from stream_dp.privacy.accounting.cost import UNITS, Cost
from stream_dp.privacy.accounting.mechanism import Mechanism
from stream_dp.privacy.accounting.rules import RULES

STEP = 2**20

# ε, δ, windows, then σ at sensitivity 1 under basic, advanced, zcdp and gaussian.
SIGMAS = [
    (0.1, 1e-6, 1, 36.30469, 182.8501, 39.46392, 36.30469),
    (1, 1e-6, 1, 4.224679, 21.516, 4.530877, 4.224679),
    (1, 1e-9, 1, 5.495266, 34.56039, 5.778695, 5.495266),
    (10, 1e-6, 1, 0.5410868, 2.798852, 0.5699364, 0.5410868),
    (1, 1e-6, 30, 123.7801, 128.0838, 24.81664, 23.13952),
    (4, 1e-6, 53, 58.46371, 47.97933, 9.229908, 8.688946),
    (4, 1e-6, 365, 402.0436, 130.7628, 24.22177, 22.80214),
    (1, 1e-6, 1440, 5936.541, 966.0168, 171.9347, 160.3153),
    (6, 1e-9, 1000, 951.3088, 222.613, 33.88971, 32.45246),
]
EPSILONS = [1e-12, 1e-6, 0.01, 1, 10, 800, 1e6, 1e30]
DELTAS = [1e-30, 1e-12, 1e-6, 0.1, 0.99]


def scale(rule, epsilon, delta, windows, noise="gaussian", parts=1):
    return Mechanism.for_units(RULES[rule](epsilon, delta), noise, UNITS // windows, parts).scale(STEP) / STEP


def pld_epsilon(event, times, delta):
    accountant = dp_accounting.pld.PLDAccountant(value_discretization_interval=1e-4)
    return accountant.compose(event, times).get_epsilon(delta)


@pytest.fixture(autouse=True)
def _many_digits():
    with mpmath.workdps(120):
        yield


def exact_delta(mu, epsilon):
    mu, epsilon = mpmath.mpf(mu), mpmath.mpf(epsilon)
    return mpmath.ncdf(mu / 2 - epsilon / mu) - mpmath.exp(epsilon) * mpmath.ncdf(-mu / 2 - epsilon / mu)


@pytest.mark.parametrize("row", SIGMAS, ids=lambda row: str(row[:3]))
def test_every_rule_gives_the_reference_sigma(row):
    found = [scale(rule, *row[:3]) for rule in ("basic", "advanced", "zcdp", "gaussian")]
    assert found == pytest.approx(row[3:], rel=1e-5)


def test_at_1440_windows_advanced_needs_6_times_less_noise_than_basic_and_gaussian_37():
    basic, advanced, gaussian = (scale(rule, 1, 1e-6, 1440) for rule in ("basic", "advanced", "gaussian"))
    assert (math.floor(basic / advanced), math.floor(basic / gaussian)) == (6, 37)


@pytest.mark.parametrize(("epsilon", "delta", "windows"), [row[:3] for row in SIGMAS])
def test_the_gaussian_rule_spends_exactly_the_budget_by_the_pld_accountant(epsilon, delta, windows):
    event = dp_accounting.GaussianDpEvent(scale("gaussian", epsilon, delta, windows))
    assert pld_epsilon(event, windows, delta) == pytest.approx(epsilon, rel=1e-3)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("noise", ["gaussian", "laplace"])
@pytest.mark.parametrize(("windows", "parts"), [(1, 1), (30, 1), (53, 3)])
def test_no_rule_overspends_by_the_pld_accountant(rule, noise, windows, parts):
    kind = dp_accounting.GaussianDpEvent if noise == "gaussian" else dp_accounting.LaplaceDpEvent
    event = kind(scale(rule, 2, 1e-6, windows, noise, parts))
    assert pld_epsilon(event, windows * parts, 1e-6) <= 2.001


def test_100_releases_at_sigma_10_are_half_a_rho_and_the_epsilon_that_dp_accounting_finds():
    event = dp_accounting.GaussianDpEvent(10)
    orders = [1 + i / 100 for i in range(10, 2000)]
    by_renyi = dp_accounting.rdp.RdpAccountant(orders).compose(event, 100).get_epsilon(1e-6)
    by_pld = pld_epsilon(event, 100, 1e-6)
    assert curves.zcdp_rho(by_renyi, 1e-6) == pytest.approx(0.5, rel=1e-5)
    for rule, epsilon in (("zcdp", by_renyi), ("gaussian", by_pld)):
        assert scale(rule, epsilon, 1e-6, 100) == pytest.approx(10, rel=1e-4)


def test_the_gauge_of_a_partly_spent_budget_is_the_pld_accountants():
    event = dp_accounting.GaussianDpEvent(23.13952)
    spent, _ = RULES["gaussian"](1, 1e-6).spent(Cost(UNITS // 30 * 7))
    assert spent == pytest.approx(pld_epsilon(event, 7, 1e-6), rel=1e-3)


@pytest.mark.parametrize("epsilon", EPSILONS)
@pytest.mark.parametrize("delta", DELTAS)
def test_the_gaussian_curve_is_safe_and_tight_at_the_extremes(epsilon, delta):
    mu = curves.gaussian_mu(epsilon, delta)
    assert exact_delta(mu, epsilon) <= delta
    assert exact_delta(mu * (1.02 if epsilon < 1e-6 else 1.00001), epsilon) > delta


@pytest.mark.parametrize("epsilon", EPSILONS)
@pytest.mark.parametrize("delta", DELTAS)
def test_the_zcdp_capacity_is_safe_and_beats_the_simple_conversion_at_the_extremes(epsilon, delta):
    rho = curves.zcdp_rho(epsilon, delta)
    assert exact_delta(mpmath.sqrt(2 * mpmath.mpf(rho)), epsilon) <= delta
    log = -mpmath.log(delta)
    assert rho >= (mpmath.sqrt(log + epsilon) - mpmath.sqrt(log)) ** 2 * (1 - 1e-9)


@pytest.mark.parametrize("epsilon", [*EPSILONS[:-1], 0.999, 1.001])
def test_a_pure_release_is_charged_the_mu_of_randomised_response(epsilon):
    mu = curves.pure_mu(epsilon)
    tail = mpmath.ncdf(-mpmath.mpf(mu) / 2)
    assert float(mpmath.log((1 - tail) / tail)) == pytest.approx(epsilon, rel=1e-11, abs=0)
    assert epsilon * (1 - 1e-9) < curves.pure_epsilon(mu) < epsilon
