"""Losses beyond one period of one budget, held to dp-accounting."""

import json
import math
import re
from dataclasses import replace

import pytest
from dp_accounting import gaussian_mechanism
from scipy.stats import binom

from stream_dp.analysis.combined_loss import periods_in_a_span, together, whole_periods
from stream_dp.analysis.privacy_report import privacy_report
from stream_dp.privacy.accounting.cost import UNITS, Cost
from stream_dp.privacy.schedule import Schedule
from tests.support.ledgers import Term
from tests.support.served import live_spec, served
from tests.support.specs import make_spec, write_spec

RENEWED = {"period": "28d", "renew": True}


def composed(epsilons, delta):
    """Of Gaussian mechanisms that are each (ε, 9e-7)-private."""
    precision = sum(gaussian_mechanism.get_sigma_gaussian(epsilon, 9e-7) ** -2 for epsilon in epsilons)
    return pytest.approx(gaussian_mechanism.get_epsilon_gaussian(precision**-0.5, delta), abs=0.005)


@pytest.mark.parametrize(
    ("period", "metric", "periods"),
    [
        ("28d", {"window": "1d"}, 2),
        ("1mo", {"window": "1d"}, 2),
        ("1mo", {"window": "7d"}, 3),
        ("28d", {"window": "7d", "every": "1d"}, 3),
        ("7d", {"window": "7d", "every": "1d"}, 3),
    ],
)
def test_a_span_counts_every_period_whose_windows_can_hold_its_events(period, metric, periods):
    spec = make_spec(budget={"period": period, "renew": True}, max_events=1, **metric)
    schedule, half_day = Schedule.of(spec, "m"), 43_200 * 10**9
    paying = []
    for start in range(schedule.periods.start(6), schedule.periods.start(18), half_day):
        end = replace(schedule.periods, origin=start).start(1) - 1
        last = schedule.windows.index(end) + schedule.steps - 1
        paying.append(schedule.period_of(last) - schedule.period_of(schedule.windows.index(start)) + 1)
    assert max(paying) <= periods_in_a_span(spec.budget, [schedule]) == periods


def test_budgets_compose_exactly_under_gaussian_and_add_up_under_basic():
    one, two, pure = (make_spec(budget=each).budget for each in ({}, {"epsilon": 2}, {"epsilon": 0.5, "delta": 0}))
    assert together([(each, whole_periods(1)) for each in (one, two)]) == (
        composed([1, 2], 1.8e-6),
        pytest.approx(2e-6),
    )
    assert together([(one, whole_periods(1)), (pure, whole_periods(1))]) == pytest.approx((1.5, 1e-6))
    assert together([(one, Cost())]) == (0, 0)


@pytest.mark.parametrize("composition", ["zcdp", "advanced"])
@pytest.mark.parametrize("releases", [1, 3, 101])
def test_an_attackers_odds_follow_the_rule_and_cover_the_worst_pure_releases(composition, releases):
    spec = make_spec(budget={"epsilon": 0.78, "composition": composition})
    stated = float(re.search(r"right at most \*\*([0-9.]+)%", privacy_report(spec))[1]) / 100
    # A majority vote over randomised responses, which are the worst ε-private releases.
    epsilon = spec.budget.rule().laplace_epsilon(Cost(UNITS // releases))
    assert binom.sf(releases // 2, releases, 1 / (1 + math.exp(-epsilon))) <= stated < 0.55


def test_budget_and_report_give_the_loss_over_any_span_and_over_all_budgets(cli, ledger, redis, tmp_path):
    rolling = {"window": "7d", "every": "1d", "max_events": 1}
    Term(ledger, make_spec(stream={"name": "t"}, budget=RENEWED | {"epsilon": 2}, **rolling))
    Term(ledger, make_spec(budget=RENEWED)).release(0)
    first, second = json.loads(cli("budget", "--json", "--redis", redis.url).out)
    assert (first["any_span"]["epsilon"], second["any_span"]["periods"]) == (composed([1, 1], 9e-7), 3)
    assert first["all_budgets"]["one_period_each"]["epsilon"] == composed([1, 2], 1.8e-6)
    assert first["all_budgets"]["so_far"]["epsilon"] == pytest.approx(first["epsilon_spent"])
    shown = cli("budget", "--redis", redis.url).out
    assert ("over any 4w" in shown, "all 2 budgets together" in shown) == (True, True)

    spec = write_spec(tmp_path / "s.toml", budget=RENEWED)
    report = cli("report", spec, "--redis", redis.url).out
    assert float(re.search(r"any 4w\*\* the loss is at most ε = (\S+)", report)[1]) == composed([1, 1], 9e-7)
    assert float(re.search(r"a person at most \*\*ε = (\S+)\*\*", report)[1]) == composed([1, 2], 1.8e-6)
    assert "also has" not in cli("report", spec).out


def test_a_team_is_told_of_its_own_budgets_alone(ledger, tmp_path):
    Term(ledger, make_spec(stream={"name": "other"}))
    (tokens := tmp_path / "tokens").write_text("team")
    spec = replace(live_spec(), token_files={"read": str(tokens)})
    with served(ledger, spec) as service:
        assert "other" not in (reply := service.http.get("/v1/losses", headers={"Authorization": "Bearer team"})).text
    assert reply.json()["all_budgets"]["names"] == ["s"]
