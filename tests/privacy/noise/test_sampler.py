"""The real sampler cannot be seeded, so each check here fails by chance at most once in 1e8 runs."""

import math
import random

import numpy as np
import pytest
from scipy import stats

from stream_dp.privacy.noise.sampler import ExactSampler

DRAWS = 15_000
FALSE_ALARM = 1e-8
# By the Dvoretzky–Kiefer–Wolfowitz inequality, for any distribution.
MOST_CDF_ERROR = math.sqrt(math.log(2 / FALSE_ALARM) / (2 * DRAWS))
NOISES = ["gaussian", "laplace"]


def has_scale(draws, noise, scale):
    """Squares of Gaussian draws add up to a chi-square, and sizes of Laplace draws to a gamma."""
    unit = draws / scale
    total, law = (
        (unit @ unit, stats.chi2(len(unit))) if noise == "gaussian" else (abs(unit).sum(), stats.gamma(len(unit)))
    )
    return law.ppf(FALSE_ALARM / 2) < total < law.isf(FALSE_ALARM / 2)


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("scale", [4.2 * 2**20, 2.0**56])
def test_noise_has_the_scale_asked_for_and_not_one_30_percent_off(noise, scale):
    draws = ExactSampler().draw(noise, scale, 4000)
    assert draws.dtype == np.int64
    assert [has_scale(draws, noise, scale * factor) for factor in (0.7, 1, 1.3)] == [False, True, False]


@pytest.mark.parametrize("noise", NOISES)
def test_noise_follows_the_discrete_law_and_not_a_rounded_continuous_one(noise):
    scale, support = 0.5, np.arange(-40, 41)
    mass = np.exp(-(support**2) / (2 * scale**2) if noise == "gaussian" else -abs(support) / scale)
    rounded = (stats.norm if noise == "gaussian" else stats.laplace).cdf(support + 0.5, scale=scale)
    seen = (ExactSampler().draw(noise, scale, DRAWS)[:, None] <= support).mean(axis=0)
    assert abs(seen - np.cumsum(mass) / mass.sum()).max() < MOST_CDF_ERROR < abs(seen - rounded).max()


@pytest.mark.parametrize("noise", NOISES)
def test_the_low_bits_of_wide_noise_are_all_in_use(noise):
    """A float has 53 bits, so noise made from one at this scale would nearly always be a multiple of 4."""
    draws = ExactSampler().draw(noise, 2.0**56, 2000)
    assert stats.chisquare(np.bincount(draws % 8, minlength=8)).pvalue > FALSE_ALARM


@pytest.mark.parametrize("noise", NOISES)
def test_seeding_python_and_numpy_does_not_repeat_the_noise(noise):
    def seeded_draw():
        random.seed(0)
        np.random.seed(0)
        return ExactSampler().draw(noise, 1e6, 8).tolist()

    assert seeded_draw() != seeded_draw()
