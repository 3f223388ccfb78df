"""A metric's own `start` and `end`: its grid, its share in each period, and what it leaves when it ends."""

import json
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_dp import DefinitionChangedError, LedgerError, SpecError, UsageError, plan, run
from stream_dp.engine import release as releasing
from stream_dp.privacy.accounting.cost import Cost
from stream_dp.privacy.schedule import Schedule, in_release_order
from stream_dp.reports.budgets import budget_status
from stream_dp.reports.rollups import RollupChoice, stored_rollup
from stream_dp.reports.verification import verify_budget
from stream_dp.store.ledger.accountant import Offer
from stream_dp.store.ledger.accounts import Accounts
from stream_dp.store.ledger.group import Group
from stream_dp.store.ledger.ledger import Ledger
from stream_dp.store.ledger.releases import ReleaseStore
from stream_dp.store.redis.connection import Server
from tests.support.ledgers import WHOLE, NoEvents, Term, charges, everything
from tests.support.services import events, served_spec
from tests.support.specs import UNSTATED, make_spec, write_spec

RENEWED = {"renew": True}
PURE = {"delta": 0}


def day(number):
    return f"2024-01-{number:02}"


def dates(first, last, **more):
    return {"start": day(first), "end": day(last)} | more


def costs(redis, metric):
    found = [charge["loss"] / WHOLE for charge in charges(redis.client) if charge["metric"] == metric]
    return pytest.approx(found, abs=1e-10)


def release_until(term, last):
    """Every window that ends by that day, in the public order, and as many to a commit as may share one."""
    spec = term.registration.spec
    end = spec.budget.start + (last - 1) * 86_400 * 10**9
    waiting = list(in_release_order(spec, {name: Schedule.of(spec, name).within(0, end) for name in spec.metrics}))
    while waiting:
        waiting = waiting[len(term.releaser.release(waiting, NoEvents())) :]


def status_of(ledger, metric):
    return next(each for each in budget_status(ledger, "s")["metrics"] if each["metric"] == metric)


# On day d, d users send one event each.
ROWS = [{"user": user, "time": f"{day(number)}T12:00:00"} for number in range(1, 31) for user in range(number)]


def released(redis, spec, first, last, **options):
    found = run(spec, ROWS, start=day(first), end=day(last), redis=redis.url, new_budget=True, ray="none", **options)
    return [(each.metric, each.start.day, each.end.day, round(each.stats["users"]["value"][0])) for each in found]


@pytest.mark.parametrize("way", [{}, {"max_windows": 3}, {"bounds": "auto"}], ids=str)
def test_runs_release_the_metrics_own_windows_over_renewed_periods(redis, ledger, way):
    metrics = {
        "trial": dates(4, 13, window="3d", stats=["users"], **way),
        "always": {"window": "5d", "stats": ["users"]},
    }
    spec = make_spec(metrics, budget=RENEWED | {"epsilon": 1e9, "period": "5d"})
    assert released(redis, spec, 1, 11) == [
        ("always", 1, 6, 5),
        ("trial", 4, 7, 6),
        ("trial", 7, 10, 9),
        ("always", 6, 11, 10),
    ]
    assert released(redis, spec, 10, 30, metrics=["trial"]) == [("trial", 10, 13, 12)]
    assert released(redis, spec, 11, 21) == [("always", 11, 16, 15), ("always", 16, 21, 20)]
    assert costs(redis, "always") == [0.5, 0.5, 1, 1]
    assert verify_budget(ledger, "s")["problems"] == []
    assert not redis.client.keys("*journal*:0") + redis.client.keys("*journal*:1")


def test_a_roll_up_goes_by_the_metrics_own_grid(redis, ledger):
    spec = make_spec(budget={"epsilon": 1e9}, **dates(2, 8, window="3d", max_events=3))
    run(spec, ROWS, start=day(1), end=day(11), redis=redis.url, new_budget=True, ray="none")
    added = stored_rollup(ReleaseStore(ledger, "s"), "m", day(2), day(8), RollupChoice(None, None, {}))
    assert round(added["stats"]["count"]["value"][0]) == sum(range(2, 8))


def test_a_range_outside_the_dates_says_when_the_metric_runs(redis):
    spec = make_spec(**dates(4, 6, stats=["users"]))
    with pytest.raises(UsageError, match="m starts at 2024-01-04"):
        released(redis, spec, 1, 4)
    with pytest.raises(UsageError, match="m ended at 2024-01-06"):
        released(redis, spec, 6, 9)


def test_a_budget_without_a_start_begins_with_its_earliest_metric(redis, ledger):
    spec = make_spec(budget={"start": None, "epsilon": 1e9}, **dates(3, 6, stats=["users"]))
    assert plan(spec).metrics["m"].scheduled == 3
    assert released(redis, spec, 5, 6) == [("m", 5, 6, 5)]
    assert budget_status(ledger, "s")["period_start"] == "2024-01-03T00:00:00Z"


def test_dates_are_in_the_streams_zone_and_follow_its_clocks():
    stream, budget = {"timezone": "Europe/Berlin"}, {"start": "2024-03-01", "period": "60d"}
    spec = make_spec(stream=stream, budget=budget, start="2024-03-25", end="2024-04-08", window="1w")
    found = run(spec, [], start="2024-03-01", end="2024-04-30", state="memory", ray="none", allow_empty=True)
    assert [each.end_text for each in found] == ["2024-03-31T22:00:00Z", "2024-04-07T22:00:00Z"]


def test_a_share_is_planned_over_the_metrics_own_windows_in_each_of_its_periods(ledger, redis):
    metrics = {"m": {}, "first": dates(8, 13, share=0.6), "second": dates(21, 23, share=0.8)}
    release_until(Term(ledger, make_spec(metrics, budget=RENEWED)), 41)
    assert (costs(redis, "first"), costs(redis, "second")) == ([0.2] * 3 + [0.3] * 2, [0.4] * 2)
    assert costs(redis, "m") == [0.04] * 20 + [0.02] * 10 + [0.1] * 10


def test_plan_and_report_show_the_least_share_and_the_dates(cli, tmp_path):
    path = write_spec(tmp_path / "s.toml", {"m": {}, "trial": dates(12, 16, share=0.3)}, budget=RENEWED)
    planned = json.loads(cli("plan", path, "--json").out)["metrics"]
    assert [(each["scheduled"], each["share"]) for each in planned.values()] == [(10, 0.7), (4, 0.3)]
    for command in ("plan", "report"):
        assert "from 2024-01-12T00:00:00Z until 2024-01-16T00:00:00Z" in cli(command, path).out


def test_a_last_window_that_reaches_into_the_next_period_is_warned_of():
    assert not plan(make_spec(budget=RENEWED, **dates(3, 10, window="1w"))).warnings
    [warning] = plan(make_spec(budget=RENEWED, **dates(8, 15, window="1w"))).warnings
    assert "straddle" in warning


# Half of the budget is reserved for it, and its two windows cost a tenth each.
THRIFTY = {"m": {}, "stated": {"share": 0.1}, "brief": dates(3, 5, share=0.5, epsilon=0.1)}
# `brief` is released before `m` on the day that it ends, and leaves 0.3 to the seven windows from then on.
WITH_WHAT_IT_LEFT = [0.04] * 3 + [0.04 + 0.3 / 7] * 7


def test_what_a_metric_has_not_spent_goes_to_those_without_a_share_when_it_ends(ledger, redis):
    release_until(Term(ledger, make_spec(THRIFTY, budget=PURE)), 11)
    assert (costs(redis, "m"), costs(redis, "stated")) == (WITH_WHAT_IT_LEFT, [0.01] * 10)
    assert status_of(ledger, "brief")["share"] == pytest.approx(0.2)
    assert verify_budget(ledger, "s")["problems"] == []


def test_a_crash_after_a_metrics_last_release_changes_no_later_price(ledger, redis, monkeypatch):
    spec = make_spec(THRIFTY, budget=PURE)
    term = Term(ledger, spec)
    release_until(term, 4)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(releasing, "free_ended_shares", lambda *_: 1 / 0)
        release_until(term, 5)
    release_until(Term(ledger, spec), 11)
    assert costs(redis, "m") == WITH_WHAT_IT_LEFT


def test_a_skipped_window_keeps_its_part_until_it_is_released(ledger, redis):
    term = Term(ledger, make_spec({"m": {}, "brief": dates(3, 5)}))
    assert term.statuses([1, 0], "brief") == ["published"] * 2
    assert costs(redis, "brief") == [0.25] * 2


def test_another_stream_can_claim_what_an_ended_metric_left(ledger):
    brief = Term(ledger, make_spec(budget=PURE, **dates(1, 3, share=0.9, epsilon=0.1)))
    other = make_spec(stream={"name": "other"}, budget=PURE | {"name": "s"}, share=0.8)
    with pytest.raises(SpecError, match=r"other streams hold 0\.9"):
        Term(ledger, other)
    brief.statuses(range(2))
    assert Term(ledger, other).statuses(range(10)) == ["published"] * 10
    assert budget_status(ledger, "s")["fraction_left"] == pytest.approx(0, abs=1e-6)


def test_a_metric_for_a_later_period_leaves_the_present_one_as_it_was(ledger, redis):
    metrics = {"m": {}, "whole": {"window": "10d"}}
    release_until(Term(ledger, make_spec(metrics, budget=RENEWED)), 9)
    release_until(Term(ledger, make_spec(metrics | {"later": dates(15, 17, share=0.5)}, budget=RENEWED)), 21)
    assert (costs(redis, "m"), costs(redis, "whole")) == ([0.05] * 10 + [0.025] * 10, [0.5, 0.25])


def test_the_ledger_itself_holds_a_metric_to_its_share_in_each_period(ledger):
    term = Term(ledger, make_spec({"m": {}, "later": dates(11, 12, share=0.9)}, budget=RENEWED))

    def offer(window):
        charge = Offer("m", window, Cost(WHOLE // 5), b'{"status": "published"}', b"{}")
        return term.accountant.publish(*Group(term.accountant)._position, [charge])

    assert offer(0) and offer(20)
    with pytest.raises(LedgerError, match="overspend"):
        offer(10)


SOME_METRICS = st.lists(
    st.tuples(st.integers(1, 14), st.integers(1, 4), st.sampled_from([None, 0.2]), st.sampled_from([None, 0.02])),
    min_size=1,
    max_size=3,
)


@settings(max_examples=12)
@given(SOME_METRICS, st.integers(2, 12))
def test_no_period_reserves_or_spends_more_than_the_budget_as_metrics_come_and_end(redis, some, changed_on):
    redis.client.flushall()
    ledger = Ledger(Server(redis.url))
    tables = {
        f"d{number}": dates(first, first + 2 * windows, window="2d", share=share, epsilon=epsilon)
        for number, (first, windows, share, epsilon) in enumerate(some)
    }
    for metrics, last in (({"m": {}} | dict(list(tables.items())[1:]), changed_on), ({"m": {}} | tables, 26)):
        release_until(Term(ledger, make_spec(metrics, budget=PURE | RENEWED | {"period": "5d"})), last)
        accounts = Accounts.read(ledger, "s")
        assert max(sum(accounts.reserved(period, each) for each in accounts.terms) for period in range(7)) <= WHOLE
    spent = Counter()
    for charge in charges(redis.client):
        spent[charge["period"]] += charge["loss"]
    assert WHOLE * 0.999 < max(spent.values()) <= WHOLE
    assert verify_budget(ledger, "s")["problems"] == []
    ledger.server.close()


def test_a_metric_that_ends_or_has_not_started_does_not_make_the_budget_end_early(ledger, redis, cli):
    metrics = {"m": {}, "brief": dates(3, 5), "later": dates(12, 14)}
    term = Term(ledger, make_spec(metrics, budget=RENEWED))
    release_until(term, 4)
    assert [(each["windows_left"], each["share"]) for each in budget_status(ledger, "s")["metrics"]] == [
        (1, 0.5),
        (0, 0),
        (7, 0.5),
    ]
    assert not budget_status(ledger, "s")["ends_early"]
    release_until(term, 6)
    shown = cli("budget", "--redis", redis.url).out
    assert all(text in shown for text in ("lasts to the end", "ended 2024-01-05", "starts 2024-01-12"))
    assert [each.share for each in plan(term.registration.spec, redis=redis.url).metrics.values()] == [0.5] * 3


def test_a_share_that_runs_out_before_the_metrics_end_is_projected(ledger):
    Term(ledger, make_spec(budget=PURE, **dates(3, 9, share=0.4, epsilon=0.1)))
    status = budget_status(ledger, "s")
    assert (status["ends_early"], status["projected_end"]) == (True, "2024-01-07T00:00:00Z")


@pytest.mark.parametrize("changed", [{"start": day(2)}, {"end": day(9)}, {"end": None}])
def test_the_dates_are_pinned_and_cannot_be_amended(ledger, redis, changed):
    Term(ledger, make_spec(**dates(3, 6)))
    before = everything(redis.client)
    with pytest.raises(DefinitionChangedError, match=r'pinned "2024-01-0[36]T00:00:00Z". That cannot be amended'):
        Term(ledger, make_spec(**dates(3, 6) | changed), amend=True)
    assert everything(redis.client) == before


def test_an_amendment_takes_effect_on_the_metrics_own_grid_and_never_after_its_end(ledger):
    Term(ledger, make_spec(**dates(2, 8, window="3d"))).release(0)
    second = Term(ledger, make_spec(**dates(2, 8, window="3d", max_events=2)), amend=True).release(1)
    assert (second["start"], second["revision"]) == ("2024-01-05T00:00:00Z", 2)
    with pytest.raises(SpecError, match="only once the metric has ended"):
        Term(ledger, make_spec(**dates(2, 8, window="3d", max_events=3)), amend=True)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"start": "soon"}, "m.start: 'soon' is not a time"),
        ({"start": 2024}, "m.start: 2024 is not a time"),
        ({"start": "2023-12-31"}, "m.start: is before the budget's start"),
        ({"start": day(11)}, "m.start: leaves a window that starts after the budget's period"),
        (dates(8, 12), "m.end: leaves a window that starts after the budget's period"),
        (dates(4, 4), "m.end: must be after"),
        (dates(2, 8, window="1w"), "m.end: is not where a window ends; move it to 2024-01-09T00:00:00Z$"),
        ({"end": day(5), "budget": {"start": None}}, "m.start: is missing"),
        (
            {"metrics": {"a": dates(9, 12, share=0.6), "b": dates(20, 22, share=0.6)}, "budget": RENEWED},
            r"add up to 1\.2 of budget s in the period from 2024-01-11",
        ),
    ],
)
def test_dates_that_cannot_be_served_are_refused(table, message):
    with pytest.raises(SpecError, match=message):
        plan(make_spec(**table))


@pytest.mark.parametrize("table", [{}, {"window": "20s", "every": "10s"}, UNSTATED | {"stats": ["count"]}], ids=str)
def test_serve_takes_only_events_between_the_dates_and_calls_no_others_late(site, table):
    own = {"start": "2024-01-01T00:00:15Z", "end": "2024-01-01T00:00:35Z"}
    spec = served_spec({"brief": own | table, "m": {"window": "100s"}}, epsilon=1e6)
    late = 0
    for seconds in (10, 20, 30, 40, 70):
        site.seconds = seconds
        with site.serve(spec) as served:
            # One more user's event is from long before the start, and another's from just after the end.
            outside = events(1, at=1, first=100) + events(seconds > 35, at=36, first=101)
            reply = served.send(events(seconds, at=seconds) + outside)
            late += reply["late"] + reply.get("partly_late", 0)
            served.reach("leading")
            site.seconds = min(seconds + 6, 100) if seconds < 70 else 100
            releases = served.releases({10: 0, 20: 1, 30: 2, 40: 2, 70: 3}[seconds])
    found = [(each["metric"], each["end"][-6:-1], round(each["stats"]["count"]["value"][0])) for each in releases]
    assert found == [("brief", "00:25", 20), ("brief", "00:35", 50 if "every" in table else 30), ("m", "01:40", 177)]
    assert late == 0
