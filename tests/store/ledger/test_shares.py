"""How a budget is divided among metrics, windows and periods. Specs have ten daily windows."""

import pytest

from stream_dp.errors import SpecError
from stream_dp.reports.budgets import budget_statuses
from stream_dp.store.ledger.registry import Registrar
from tests.support.ledgers import WHOLE, Term, charges, everything, spent
from tests.support.specs import make_spec

PURE = {"delta": 0}


def costs(redis, metric, budget="s"):
    """As fractions of the budget."""
    found = [charge["loss"] / WHOLE for charge in charges(redis.client, budget) if charge["metric"] == metric]
    return pytest.approx(found, abs=1e-11)


def sharing(name, **metric):
    return make_spec({name: metric}, {"name": name}, {"name": "b"})


def test_metrics_without_a_share_split_what_the_stated_ones_leave(ledger, redis):
    term = Term(ledger, make_spec({"a": {"share": 0.5}, "b": {}, "c": {"window": "5d"}}))
    for metric in "abc":
        term.release(0, metric)
    assert [costs(redis, metric) for metric in "abc"] == [[0.05], [0.025], [0.125]]


def test_exactly_the_planned_windows_fit_when_they_do_not_divide_the_budget(ledger, redis):
    assert Term(ledger, make_spec(budget={"period": "7d"})).statuses(range(7)) == ["published"] * 7
    assert WHOLE - 7 < spent(redis.client) <= WHOLE


@pytest.mark.parametrize("shares", [(0.6, 0.5), (1, None)])
def test_shares_of_more_than_the_whole_are_refused_and_write_nothing(ledger, redis, shares):
    with pytest.raises(SpecError, match="share"):
        Term(ledger, make_spec({"a": {"share": shares[0]}, "b": {"share": shares[1]}}))
    assert everything(redis.client) == {}


def test_a_changed_share_plans_what_is_unspent_over_the_windows_left(ledger, redis):
    Term(ledger, make_spec(share=0.5)).statuses(range(4))
    Term(ledger, make_spec(share=0.8)).statuses(range(4, 10))
    assert costs(redis, "m") == [0.05] * 4 + [0.1] * 6


def test_a_share_lowered_below_what_is_spent_withholds(ledger, redis):
    Term(ledger, make_spec()).statuses(range(4))
    assert Term(ledger, make_spec(share=0.3)).statuses([4]) == ["withheld"]
    assert spent(redis.client) == 4 * WHOLE // 10


def test_an_added_metric_gets_half_of_what_is_unspent(ledger, redis):
    Term(ledger, make_spec()).statuses(range(4))
    term = Term(ledger, make_spec({"m": {}, "new": {}}))
    term.statuses(range(4, 10))
    term.statuses(range(10), "new")
    assert (costs(redis, "m"), costs(redis, "new")) == ([0.1] * 4 + [0.05] * 6, [0.03] * 10)


def test_a_metric_added_to_a_service_is_planned_over_the_windows_still_to_come(ledger, redis):
    first = Term(ledger, make_spec())
    first.statuses(range(4))
    both = make_spec({"m": {}, "new": {}})
    Registrar(ledger, 0, serving_at=both.budget.start + 4 * 86400 * 10**9).register([both])
    Term(ledger, both).statuses(range(4, 10), "new")
    assert costs(redis, "new") == [0.05] * 6


def test_a_removed_metric_frees_only_what_it_has_not_spent(ledger, redis):
    Term(ledger, make_spec({"m": {}, "old": {}})).statuses(range(4), "old")
    Term(ledger, make_spec()).statuses(range(10))
    assert costs(redis, "m") == [0.08] * 10


def test_removing_a_metric_and_adding_it_again_refunds_nothing(ledger, redis):
    first = Term(ledger, make_spec()).release(0)
    Term(ledger, make_spec({"other": {}})).statuses(range(10), "other")
    again = Term(ledger, make_spec())
    assert again.release(0) == first
    assert again.statuses([1]) == ["withheld"]
    assert spent(redis.client) == WHOLE


def test_streams_registered_together_split_the_budget_that_they_name(ledger, redis):
    Registrar(ledger, 0).register([sharing("x"), sharing("y")])
    Term(ledger, sharing("x")).release(0, "x")
    assert Term(ledger, sharing("y")).release(0, "y")["budget"]["fraction_left"] == 0.9
    assert (costs(redis, "x", "b"), costs(redis, "y", "b")) == ([0.05], [0.05])


def test_a_later_stream_can_take_only_what_the_others_have_not_reserved(ledger, redis):
    Term(ledger, sharing("x", share=0.7))
    with pytest.raises(SpecError, match=r"other streams hold 0\.7"):
        Term(ledger, sharing("y", share=0.4))
    Term(ledger, sharing("y")).release(0, "y")
    assert costs(redis, "y", "b") == [0.03]


def test_what_one_stream_has_spent_is_not_handed_to_another(ledger, redis):
    Term(ledger, sharing("x")).statuses(range(8), "x")
    Term(ledger, sharing("x", share=0.5))
    assert Term(ledger, sharing("y", share=0.5)).statuses(range(10), "y") == ["published"] * 10
    assert costs(redis, "y", "b") == [0.02] * 10


def test_a_budget_of_three_tenths_pays_for_one_tenth_three_times(ledger):
    term = Term(ledger, make_spec(budget=PURE | {"epsilon": 0.3}, epsilon=0.1))
    assert term.statuses(range(4)) == ["published"] * 3 + ["withheld"]


def test_a_withheld_window_has_a_reason_and_no_numbers_and_stays_withheld(ledger, redis):
    term = Term(ledger, make_spec(budget=PURE, epsilon=0.5, share=0.5))
    term.release(0)
    withheld = term.release(1)
    assert "spent" in withheld["reason"]
    assert not {"keys", "stats"} & withheld.keys()
    assert spent(redis.client) == WHOLE // 2
    raised = Term(ledger, make_spec(budget=PURE, epsilon=0.5, share=1))
    assert (raised.release(1), raised.statuses([2])) == (withheld, ["published"])


def test_a_metric_that_runs_out_does_not_starve_another(ledger):
    term = Term(ledger, make_spec({"greedy": {"epsilon": 0.25}, "m": {}}, budget=PURE))
    assert term.statuses(range(10), "greedy").count("published") == 2
    assert term.statuses(range(10)) == ["published"] * 10


def test_a_renewing_budget_starts_afresh_each_period_and_shows_the_lifetime_loss(ledger):
    term = Term(ledger, make_spec(budget=PURE | {"period": "3d", "renew": True}, epsilon=0.5))
    assert term.statuses(range(7)) == ["published", "published", "withheld"] * 2 + ["published"]
    [status] = budget_statuses(ledger)
    assert (status["period_start"], status["epsilon_spent"]) == ("2024-01-07T00:00:00Z", 0.5)
    assert status["lifetime"] == {"periods": 3, "epsilon": 2.5, "delta": 0}


def test_a_window_is_charged_to_the_period_in_which_it_starts(ledger, redis):
    Term(ledger, make_spec(budget={"period": "3d", "renew": True}, window="2d")).statuses(range(3))
    assert [(c["period"], c["loss"]) for c in charges(redis.client)] == [(0, WHOLE // 2), (0, WHOLE // 2), (1, WHOLE)]


def test_shares_changed_in_one_period_are_whole_again_in_the_next(ledger, redis):
    budget = {"period": "2d", "renew": True}
    Term(ledger, make_spec(budget=budget)).release(0)
    Term(ledger, make_spec({"m": {}, "new": {}}, budget=budget)).statuses([1, 2, 3], "new")
    assert costs(redis, "new") == [0.125, 0.25, 0.25]


def test_a_status_shows_what_each_metric_spent_and_when_the_budget_runs_out(ledger):
    term = Term(ledger, make_spec({"fixed": {"epsilon": 0.125}, "m": {}}, budget=PURE))
    term.statuses(range(2))
    term.statuses(range(1), "fixed")
    [status] = budget_statuses(ledger)
    assert (status["epsilon_spent"], status["fraction_left"]) == (0.225, 0.775)
    assert (status["projected_end"], status["ends_early"]) == ("2024-01-05T00:00:00Z", True)
    shown = [(m["metric"], m["fraction_spent"], m["releases"], m["windows_left"]) for m in status["metrics"]]
    assert shown == [("fixed", 0.125, 1, 3), ("m", 0.1, 2, 8)]
