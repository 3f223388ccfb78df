import math

import dp_accounting
import pytest

from stream_dp.reports.burn_down import BurnDown
from tests.support.ledgers import Term
from tests.support.specs import make_spec


def test_the_burn_down_follows_the_windows_whatever_order_they_were_released_in(ledger):
    term, spending = Term(ledger, make_spec({"m": {"share": 0.5}, "other": {}})), BurnDown(ledger)
    term.release(3)
    assert spending.chart("s")["metrics"][0]["spent"] == [["2024-01-05T00:00:00Z", 0.05]]
    term.release(0)
    assert spending.chart("s")["metrics"] == [
        {"stream": "s", "metric": "m", "spent": [["2024-01-02T00:00:00Z", 0.05], ["2024-01-05T00:00:00Z", 0.1]]}
    ]
    counts, [latest] = spending.releases("s")
    assert (counts, latest.end) == ({("s", "m", "published"): 2}, "2024-01-05T00:00:00Z")


def test_many_short_windows_make_few_points_and_lose_no_charge(ledger):
    Term(ledger, make_spec(window="6m")).statuses(range(20))
    [line] = BurnDown(ledger).chart("s")["metrics"]
    assert line["spent"] == [
        ["2024-01-01T01:00:00Z", pytest.approx(10 / 2400)],
        ["2024-01-01T02:00:00Z", pytest.approx(20 / 2400)],
    ]


def test_a_renewed_budget_starts_a_new_burn_down(ledger):
    Term(ledger, make_spec(budget={"renew": True})).statuses([8, 10, 9])
    found = BurnDown(ledger).chart("s")
    assert (found["period_start"], found["metrics"][0]["spent"]) == (
        "2024-01-11T00:00:00Z",
        [["2024-01-12T00:00:00Z", 0.1]],
    )


def test_gaussian_releases_cost_what_a_peer_library_says_under_each_rule(ledger):
    term = Term(ledger, make_spec(budget={"epsilon": 4, "threshold_delta": 0}))
    [sigma] = {term.release(window)["stats"]["count"]["stddev"] for window in range(5)}
    alone = [dp_accounting.get_epsilon_gaussian(sigma, delta / 5) for delta in (1e-6, 5e-7)]
    renyi = dp_accounting.rdp.RdpAccountant([1 + n / 20 for n in range(1, 2000)])
    renyi.compose(dp_accounting.GaussianDpEvent(sigma), 5)
    assert BurnDown(ledger).chart("s")["epsilon_by_rule"] == pytest.approx(
        {
            "basic": 5 * alone[0],
            "advanced": math.sqrt(2 * 5 * math.log(1 / 5e-7)) * alone[1] + 5 * alone[1] ** 2 / 2,
            "zcdp": renyi.get_epsilon(1e-6),
            "gaussian": dp_accounting.get_epsilon_gaussian(sigma / math.sqrt(5), 1e-6),
        },
        rel=1e-3,
    )


@pytest.mark.parametrize(("delta", "rules"), [(0, 1), (1e-6, 4)])
def test_pure_releases_add_up_under_the_basic_rule_which_is_the_only_one_without_delta(ledger, delta, rules):
    Term(ledger, make_spec(budget={"delta": delta}, noise="laplace", epsilon=0.01)).statuses(range(3))
    found = BurnDown(ledger).chart("s")["epsilon_by_rule"]
    assert (found["basic"], len(found)) == (pytest.approx(0.03), rules)
