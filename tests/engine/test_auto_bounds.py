"""`bounds = "auto"` as its users meet it: accuracy, separate runs, faults, roll-ups and verification."""

import re
from dataclasses import replace

import numpy as np
import pytest

import stream_dp
from stream_dp.engine.cluster.shard import Shard
from stream_dp.errors import ShardsRecoveringError, SpecError, UnavailableError, UsageError
from stream_dp.privacy.spending.auto.credit import Purse
from stream_dp.privacy.spending.auto.debits import AutoDebits
from stream_dp.privacy.spending.auto.looks import Looks
from stream_dp.reports.budgets import budget_status
from stream_dp.reports.verification import verify_budget
from stream_dp.store.ledger.charges import charges_after
from stream_dp.store.ledger.ledger import Ledger
from stream_dp.store.redis.connection import Server
from tests.engine.test_journal import FAULTS, JOURNAL
from tests.privacy.driving import SeededNoise, keyed_spec
from tests.support.ledgers import stored_releases
from tests.support.specs import NoNoise, document, make_spec
from tests.support.steered import Steered

BUDGET = {"epsilon": 4, "period": "14d"}


def releases(events, windows=14, keys=2, noise=None, **metric):
    site = Steered(Ledger(Server(None)), keyed_spec(keys, BUDGET, bounds="auto", **metric), events, noise)
    return [site.release(window) for window in range(windows)]


def column(found, stat, name="value"):
    return np.array([release["stats"][stat][name] for release in found], float)


@pytest.mark.parametrize("each", [1, 12])
def test_the_noise_follows_how_much_users_send_from_the_first_window(each):
    found = releases(lambda window: [(user, user % 2) for user in range(600)] * each)
    # Fixed bounds of exactly this many events would have σ = 4.47 for each, at μ = 0.838 over 14 windows.
    assert np.all(column(found, "count", "stddev") < 2.5 * 4.47 * each)
    assert column(found, "count").mean() == pytest.approx(300 * each, rel=0.03)
    assert column(found, "count", "kept") == pytest.approx(1, abs=0.05)


def test_a_few_heavy_users_beside_many_light_ones_are_kept():
    found = releases(lambda window: [(user, 0) for user in range(2000)] + [(-u, 1) for u in range(1, 81)] * 50, 4)
    assert column(found, "count")[:, 1].mean() == pytest.approx(4000, rel=0.15)


def test_one_user_with_a_flood_moves_neither_the_noise_nor_the_count():
    found = releases(lambda window: [(user, 0) for user in range(1000)] + [(-1, 0)] * 5000, 5)
    assert column(found, "count", "stddev").max() < 12
    assert column(found, "count")[:, 0] == pytest.approx(1000, abs=40)


@pytest.mark.parametrize("first", [7, 8], ids=["between profiles", "at a profile"])
def test_a_stream_that_begins_late_is_profiled_again_at_once(first):
    site = Steered(
        Ledger(Server(None)),
        keyed_spec(1, {"epsilon": 4, "period": "120d"}, bounds="auto"),
        lambda window: [(user, 0) for user in range(500)] * 8 * (window >= first),
    )
    found = [site.release(window) for window in range(12)]
    assert [release["stats"]["count"]["kept"] for release in found[:first]] == [None] * first
    assert column(found[first + 1 :], "count")[:, 0] == pytest.approx(4000, rel=0.2)


def values(window):
    return [(user, user % 2, 1000 + 10 * (user % 2) + (user // 2 % 3 - 1) * 3) for user in range(3000)]


def test_a_range_far_too_wide_costs_nothing_once_the_centre_has_found_the_values():
    found = releases(values, stats=["count", "sum", "mean", "variance"], value="x", range=[-1e9, 1e9])
    assert found[-1]["centre"] == pytest.approx(1005, rel=0.01)
    assert column(found[-9:], "mean").mean(axis=0) == pytest.approx([1000, 1010], rel=0.01)
    # The values' standard deviation is 2.4, and is found to be under 3% of their size.
    assert column(found[-9:], "variance").max() < 30**2


def test_a_rare_rate_is_not_cut_off_for_want_of_users_in_the_profile():
    found = releases(
        lambda w: [(u, 0, (u + 7 * w) % 500 == 0) for u in range(2000)],
        stats=["sum"],
        value="x",
        range=[0, 1],
        noise=NoNoise(),
    )
    assert column(found, "sum").sum(axis=1) == pytest.approx(4, rel=0.1)


def test_releases_with_different_centres_roll_up_to_the_sum_of_their_sums():
    found = releases(values, 4, stats=["count", "sum", "mean", "variance"], value="x", range=[0, 2000])
    assert len({release["centre"] for release in found}) > 2
    total = stream_dp.rollup(map(stream_dp.Release, found)).stats
    stddev = np.hypot.reduce(column(found, "sum", "stddev"))
    assert total["sum"]["value"] == pytest.approx(column(found, "sum").sum(axis=0), abs=stddev / 100)
    assert total["sum"]["stddev"] == pytest.approx(stddev)
    assert total["count"]["kept"] == pytest.approx(column(found, "count", "kept").mean(), abs=1e-5)
    exact = releases(values, 4, noise=NoNoise(), stats=["count", "mean", "variance"], value="x", range=[0, 2000])
    together = stream_dp.rollup(map(stream_dp.Release, exact[1:]), by=[]).stats["variance"]
    assert together["value"][0] == pytest.approx(6 + 25, abs=1)


def floods(window):
    """Many users are past their credit, so a spend that is lost or repeated changes a count."""
    return [(user, 0) for user in range(60) for _ in range(1 + 40 * ((user + window) % 5 == 0))]


def steered(ledger):
    return Steered(ledger, keyed_spec(1, {"epsilon": 4}, bounds="auto"), floods, NoNoise())


@pytest.fixture(scope="module")
def undisturbed():
    site = steered(Ledger(Server(None)))
    return [site.release(window) for window in range(10)]


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("restart", [False, True], ids=["same term", "new term"])
def test_a_fault_in_every_window_changes_no_release(ledger, undisturbed, fault, restart):
    site = steered(ledger)
    for window in range(9):
        with pytest.MonkeyPatch.context() as patch:
            FAULTS[fault](patch, ledger.server)
            with pytest.raises(UnavailableError):
                site.release(window)
        if restart:
            site.restart()
        site.release(window)
    assert [release | {"trial": True} for release in stored_releases(ledger)] == undisturbed[:9]


def test_a_committed_profile_is_not_drawn_again_after_its_reply_was_lost(ledger, monkeypatch):
    site = Steered(ledger, keyed_spec(1, bounds="auto"), floods, SeededNoise())
    FAULTS["a lost reply"](monkeypatch, ledger.server)
    with pytest.raises(UnavailableError):
        site.release(0)
    [committed] = stored_releases(ledger)
    site.restart()
    site.draw = None
    assert "profile" in committed["bounds"]
    assert site.release(0) == committed


def test_a_shard_that_is_replaced_between_the_profile_and_the_debit_is_loaded_again(undisturbed, monkeypatch):
    site = steered(Ledger(Server(None)))
    site.release(0)
    ask = site.ask

    def replacing(method, *args):
        answers = ask(method, *args)
        if method is Shard.visit:
            site.shards[0].drop("m")
        return answers

    with monkeypatch.context() as patch, pytest.raises(ShardsRecoveringError):
        patch.setattr(site, "ask", replacing)
        site.release(1)
    assert [site.release(window) for window in range(10)] == undisturbed


@pytest.mark.parametrize("damage", ["deleted", "restored"])
def test_with_the_journal_gone_or_old_earlier_credit_is_forfeit(ledger, redis, damage):
    site = steered(ledger)
    site.release(0)
    old = redis.client.hgetall(JOURNAL)
    site.release(1)
    redis.client.delete(JOURNAL)
    if damage == "restored":
        redis.client.hset(JOURNAL, mapping=old)
    site.restart()
    bounds = site.release(2)["bounds"]
    assert bounds["afresh"]
    assert bounds["credit"] < list(charges_after(ledger, "s"))[2].loss
    assert "afresh" not in site.release(3)["bounds"]
    assert verify_budget(ledger, "s")["problems"] == []


def credit_twice(purse, units):
    purse.saved, purse.credit = purse.saved - units, purse.credit + 2 * units


def free_looks(looks, exact, units, draw=Looks._draw):
    looks._purse.saved += units
    return draw(looks, exact, units)


def spend_too_much(debits, terms, close, bound=AutoDebits.bound):
    return bound(debits, replace(terms, credit=2 * terms.credit, steps=(1e9,)), close)


@pytest.mark.parametrize(
    ("fault", "problem"),
    [
        ((Purse, "grant", credit_twice), "release 1 of s was charged"),
        ((Looks, "_draw", free_looks), "release 1 of s was charged"),
        ((AutoDebits, "bound", spend_too_much), "a user has spent more than their credit"),
    ],
    ids=["credit counted twice", "looks that are not paid for", "a user past their credit"],
)
def test_verification_finds_a_planted_fault(monkeypatch, fault, problem):
    monkeypatch.setattr(*fault)
    site = steered(Ledger(Server(None)))
    site.release(0)
    assert any(problem in found for found in verify_budget(site.ledger, "s")["problems"])


def test_separate_runs_go_on_from_each_others_credit_with_rolling_windows(redis):
    spec = document(budget={"epsilon": 4}, bounds="auto", window="2d", every="1d", stats=["users"])
    events = [{"user": user, "time": f"2024-01-0{day}T12:00:00Z"} for user in range(800) for day in range(1, 7)]
    options = {"redis": redis.url, "new_budget": True, "ray": "none", "start": "2024-01-01"}
    stream_dp.run(spec, [event for event in events if event["time"] < "2024-01-04"], end="2024-01-04", **options)
    found = [release.to_dict() for release in stream_dp.run(spec, events, end="2024-01-07", **options)]
    credits = [release["bounds"]["credit"] for release in found]
    assert len(found) == 6
    assert credits == sorted(set(credits))
    # More than twenty times the noise.
    assert column(found, "users")[:, 0] == pytest.approx(800, abs=250)


def nightly(redis, spec, first, last):
    events = [
        {"user": user, "time": f"2024-01-{day:02}T12:00:00Z"} for user in range(2000) for day in range(first, last)
    ]
    days = {"start": f"2024-01-{first:02}", "end": f"2024-01-{last:02}"}
    return stream_dp.run(spec, events, redis=redis.url, new_budget=True, ray="none", **days)


def test_any_later_run_fills_a_missed_night_also_in_an_earlier_period(redis, ledger):
    spec = document(budget={"epsilon": 4, "period": "4d", "renew": True}, bounds="auto")
    for day in (1, 3, 4, 5, 7):
        nightly(redis, spec, day, day + 1)
    found = [release.to_dict() for release in nightly(redis, spec, 1, 9)]
    # The margin is over ten times the noise, and what bounding may take.
    assert column(found, "count")[:, 0] == pytest.approx(2000, rel=0.2)
    assert [day for day, release in enumerate(found, 1) if release["bounds"].get("afresh")] == [2]
    assert verify_budget(ledger, "s")["problems"] == []


def test_a_metric_whose_windows_go_in_order_may_begin_anywhere_but_leaves_no_gap(redis):
    spec = document(max_windows=3)
    nightly(redis, spec, 3, 4)
    with pytest.raises(UsageError, match="a gap could never be filled; set --from to 2024-01-04T00:00:00Z"):
        nightly(redis, spec, 5, 6)
    assert [release.status for release in nightly(redis, spec, 4, 6)] == ["published"] * 2


def test_the_projection_knows_that_the_share_lasts_after_an_opening_balance(ledger):
    site = steered(ledger)
    site.release(0)
    status = budget_status(ledger, "s")
    [metric] = status["metrics"]
    assert metric["fraction_spent"] > 0.35
    assert (status["ends_early"], metric["windows_left"]) == (False, 9)
    assert metric["fraction_spent"] + 9 * metric["fraction_per_window"] == pytest.approx(1)


@pytest.mark.parametrize(("stat", "told"), [("count", "(79|80)% of the events"), ("users", "1.% of the users")])
def test_the_operator_is_told_the_exact_fraction_that_was_cut_off(stat, told, caplog):
    """A lone heavy user is past what any profile can see."""
    heavy = [(-1, 0)] * 8000 if stat == "count" else [(-1, key) for key in range(400)]
    spec = keyed_spec(400, BUDGET, bounds="auto", stats=[stat])
    site = Steered(Ledger(Server(None)), spec, lambda _: [(user, 0) for user in range(2000)] + heavy)
    site.release(0)
    site.term.releaser.cut_off.warn()
    assert re.search(f"cut off {told}.*do not publish it", caplog.text)


@pytest.mark.parametrize(
    ("table", "budget", "message"),
    [
        ({"bounds": "automatic"}, {}, "metrics.m.bounds: .*auto"),
        ({"bounding": "auto"}, {}, "did you mean bounds"),
        ({"bounds": "auto", "max_events": 5}, {}, "metrics.m.max_events: has no use"),
        ({"bounds": "auto", "max_windows": 5}, {}, "metrics.m.max_windows: has no use"),
        ({"bounds": "auto", "cumulative": True}, {}, "metrics.m.bounds: cannot be automatic for running totals"),
        ({"bounds": "auto", "epsilon": 0.1, "delta": 1e-9}, {}, "metrics.m.epsilon: cannot stand beside"),
        ({"bounds": "auto", "noise": "laplace"}, {}, "metrics.m.bounds: needs Gaussian noise"),
        ({"bounds": "auto"}, {"composition": "advanced"}, "metrics.m.bounds: needs budget.composition"),
        ({"remember": True}, {}, "metrics.m.remember: has no use without discover"),
        ({"remember": 0, "by": ["k"], "discover": True}, {}, "metrics.m.remember: must be true, or"),
    ],
)
def test_a_spec_that_cannot_work_is_refused_with_its_cause(table, budget, message):
    with pytest.raises(SpecError, match=message):
        make_spec(budget=budget, **table)


@pytest.mark.parametrize(
    ("budget", "limit"),
    [({"epsilon": 1e-5}, 1), ({"epsilon": 1e15}, 1e100), ({"epsilon": 4, "period": "1d", "renew": True}, 1e-90)],
    ids=["tiny ε", "huge ε and range", "tiny range and one window a period"],
)
def test_extreme_specs_and_values_give_finite_releases_that_verify(budget, limit):
    table = {"stats": ["sum", "mean", "variance", "p90"], "value": "x", "range": [-limit, limit], "totals": [[]]}
    site = Steered(
        Ledger(Server(None)),
        keyed_spec(None, budget, bounds="auto", remember=True, **table),
        lambda window: [(user, user % 2, [0, 1e-300, 1, -1e300][window] * user) for user in range(200)],
    )
    for release in map(site.release, range(4)):
        assert np.isfinite([stat["value"] for stat in release["totals"][0]["stats"].values()]).all()
    assert verify_budget(site.ledger, "s")["problems"] == []
