"""Each statistical test here has a false-alarm rate of 1e-8, and there are fewer than 30."""

import random

import numpy as np
import pytest
from scipy import stats

from stream_dp.privacy.noise.bulk_sampler import draw_bulk
from stream_dp.privacy.noise.sampler import OpenDPSampler

pytestmark = pytest.mark.long

FALSE_ALARM = 1e-8


def fit(draws, noise, scale):
    """The p-value of the draws under the exact probabilities, with the tails pooled."""
    support = np.arange(-int(60 * scale), int(60 * scale) + 1)
    weights = np.exp(-(support**2) / (2 * scale**2) if noise == "gaussian" else -np.abs(support) / scale)
    expected = weights / weights.sum() * len(draws)
    edge = support[expected > 500].max()
    expected = np.bincount(np.clip(support, -edge, edge) + edge, expected)
    return stats.chisquare(np.bincount(np.clip(draws, -edge, edge) + edge, minlength=len(expected)), expected).pvalue


@pytest.mark.parametrize("noise", ["gaussian", "laplace"])
@pytest.mark.parametrize("scale", [1, 1.3, 2.000001, 7.5, 64])
def test_small_scales_have_the_exact_probabilities_and_a_scale_two_percent_off_would_show(noise, scale):
    draws = draw_bulk(noise, scale, 2_000_000)
    assert fit(draws, noise, scale) > FALSE_ALARM
    assert fit(draws, noise, scale * 1.02) < FALSE_ALARM


@pytest.mark.parametrize("noise", ["gaussian", "laplace"])
@pytest.mark.parametrize("scale", [5.2e7, 2.0**56])
def test_large_scales_agree_with_opendp_and_with_the_limit_in_high_and_low_bits(noise, scale):
    draws = draw_bulk(noise, scale, 1_000_000)
    assert stats.ks_2samp(draws, OpenDPSampler().draw(noise, scale, 20_000)).pvalue > FALSE_ALARM
    assert stats.kstest(draws / scale, "norm" if noise == "gaussian" else "laplace").pvalue > FALSE_ALARM
    assert stats.chisquare(np.bincount(draws & 255)).pvalue > FALSE_ALARM


@pytest.mark.parametrize("scale", [3.0, 2.0**56])
def test_draws_do_not_depend_on_where_the_random_bytes_run_out(scale):
    def in_portions(size):
        source = iter(random.Random(1).randbytes(400_000))
        return draw_bulk("gaussian", scale, 1000, lambda _: bytes(next(source) for _ in range(size))).tolist()

    assert in_portions(1) == in_portions(7) == in_portions(200_000)


def test_a_scale_that_could_overflow_is_refused():
    with pytest.raises(ValueError, match="scale"):
        draw_bulk("gaussian", 2.0**57, 1)
