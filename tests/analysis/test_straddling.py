"""`plan` states the loss by one period's events where windows reach across periods. dp-accounting is the reference."""

import math
import re

import pytest
from dp_accounting import gaussian_mechanism

import stream_dp
from tests.support.specs import make_spec


def stated(period, renew=True, timezone="UTC", **metric):
    budget = {"period": period, "renew": renew, "threshold_delta": 0}
    warnings = stream_dp.plan(make_spec(stream={"timezone": timezone}, budget=budget, **metric)).warnings
    return [float(found) for text in warnings for found in re.findall(r"straddle.*up to epsilon ([0-9.]+)", text)]


@pytest.mark.parametrize(
    ("metric", "budgets"),
    [({"max_windows": 1}, 2), ({"max_windows": 2}, 1.5), ({"cumulative": True}, 2), ({}, 1.25)],
)
def test_weeks_in_monthly_periods_are_warned_of_with_the_combined_epsilon(metric, budgets):
    sigma = gaussian_mechanism.get_sigma_gaussian(1, 1e-6) / math.sqrt(budgets)
    expected = gaussian_mechanism.get_epsilon_gaussian(sigma, 1e-6)
    assert stated("1mo", window="7d", **metric) == [pytest.approx(expected, abs=0.005)]


def test_windows_that_fit_their_periods_or_a_budget_that_does_not_renew_get_no_warning():
    assert stated("1mo", window="1d") == stated("28d", window="7d") == stated("1mo", False, window="7d") == []


def test_a_change_of_the_clocks_can_make_windows_straddle():
    assert (len(stated("1d", window="2h")), len(stated("1d", timezone="Europe/Paris", window="2h"))) == (0, 1)
