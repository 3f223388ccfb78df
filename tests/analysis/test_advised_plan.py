"""A plan says what the next releases will look like, and what share a margin needs."""

import itertools
import json
import tomllib
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa
import pytest

import stream_dp
from stream_dp.reports.budgets import budget_status
from tests.privacy.driving import SeededNoise
from tests.support.served import served

STREAM = {"name": "s", "user": "user", "time": "time"}
BUDGET = {"epsilon": 4, "delta": 1e-6, "start": "2024-01-01", "period": "30d"}
BY_PAGE = {"window": "1d", "by": ["page"], "keys": {"page": [0, 1, 2]}}
METRICS = {
    "views": BY_PAGE | {"stats": ["count"]},
    "load": BY_PAGE | {"stats": ["mean"], "value": "ms", "range": [0, 60_000]},
    "spend": BY_PAGE | {"stats": ["sum"], "value": "ms", "range": [0, 1e6]},
    "people": {"window": "1d", "stats": ["users"]},
}


def spec_of(budget=None, **changes):
    metrics = {name: table | changes.get(name, {}) for name, table in METRICS.items()}
    return {"stream": STREAM, "budget": BUDGET | (budget or {}), "metrics": metrics}


def run(spec, first, last, redis):
    random = np.random.default_rng(first)
    rates = np.random.default_rng(0).lognormal(-0.5, 1, 8000)
    day, user = np.divmod(
        np.repeat(np.arange((last - first) * 8000), random.poisson(np.tile(rates, last - first))), 8000
    )
    columns = {"user": user, "time": 1704067200 + 86400 * (day + first - 1), "page": random.integers(3, size=len(user))}
    table = pa.table(columns | {"ms": random.lognormal(5, 0.7, len(user))})
    days = {"start": f"2024-01-{first:02}", "end": f"2024-01-{last:02}"}
    with mock.patch("stream_dp.privacy.noise.sampler.ExactSampler.draw", SeededNoise(first).draw):
        return stream_dp.run(spec, table, redis=redis.url, new_budget=True, ray="none", **days)


def margins(releases):
    found = {}
    for name, table in METRICS.items():
        stats = [release.stats[table["stats"][0]] for release in releases if release.metric == name]
        found[name] = np.median([np.subtract(each["high"], each["low"]) / 2 for each in stats])
    return found


@pytest.mark.parametrize("shares", [{}, {"views": 0.5, "load": 0.16}, {"spend": 0.52, "people": 0.15}], ids=str)
def test_with_a_ledger_margins_are_within_a_quarter_of_the_next_releases_also_after_shares_change(redis, shares):
    run(spec_of(), 1, 11, redis)
    spec = spec_of(**{name: {"share": share} for name, share in shares.items()})
    planned = stream_dp.plan(spec, redis=redis.url).metrics
    assert all(each.from_releases for each in planned.values())
    expected = {name: each.margin[each.statistic] for name, each in planned.items()}
    assert expected == pytest.approx(margins(run(spec, 11, 14, redis)), rel=0.25)


def test_the_shares_that_margins_need_give_those_margins(redis):
    before = margins(run(spec_of(), 1, 11, redis)[-12:])
    wanted = {"views": 0.75 * before["views"], "people": 1.5 * before["people"]}
    plan = stream_dp.plan(spec_of(**{name: {"margin": each} for name, each in wanted.items()}), redis=redis.url)
    assert plan.advised_shares["people"] < 0.25 < plan.advised_shares["views"]
    spec = spec_of(**{name: {"margin": wanted[name], "share": share} for name, share in plan.advised_shares.items()})
    after = margins(run(spec, 11, 14, redis))
    assert {name: after[name] for name in wanted} == pytest.approx(wanted, rel=0.25)


def test_a_service_gives_the_plan_that_its_ledger_gives(redis, ledger):
    spec = spec_of({"period": "10y"})
    run(spec, 1, 7, redis)
    with served(ledger, stream_dp.load_spec(spec)) as service, stream_dp.Client(service.url) as client:
        plan = stream_dp.plan(spec, client=client)
        assert plan == stream_dp.plan(spec, redis=redis.url)
    assert plan.metrics["views"].from_releases


def test_before_any_release_a_share_follows_from_the_gaussian_mechanism():
    # With the whole budget, and none of δ kept for thresholds, a count of 30 windows at ε = 1 has σ = 23.14.
    budget, least = {"epsilon": 1, "threshold_delta": 0}, (1.96 * 23.13952 / 100) ** 2
    plan = stream_dp.plan(spec_of(budget, people={"margin": 100}))
    assert least <= plan.advised_shares["people"] < 1.05 * least
    assert plan.metrics["people"].smallest_key == pytest.approx(20 * 1.96 * 23.13952 * 2, abs=2)


def test_margins_that_do_not_fit_get_the_epsilon_at_which_they_would():
    wanted = {"views": {"margin": 15}, "people": {"margin": 15}}
    plan = stream_dp.plan(spec_of(**wanted))
    assert (plan.margins_fit, plan.advised_shares) == (False, {})
    assert stream_dp.plan(spec_of({"epsilon": plan.needed_epsilon}, **wanted)).margins_fit
    assert not stream_dp.plan(spec_of({"epsilon": plan.needed_epsilon * 0.7}, **wanted)).margins_fit


def test_a_reserve_is_there_for_a_later_question_and_takes_nothing_from_the_others(redis):
    run(spec_of({"reserve": 0.2}), 1, 3, redis)
    later = spec_of()
    later["metrics"]["late"] = {"window": "1d", "stats": ["users"], "share": 0.2}
    run(later, 3, 4, redis)
    shares = [each.share for each in stream_dp.plan(later, redis=redis.url).metrics.values()]
    assert shares == pytest.approx([0.2] * 5, abs=0.06)
    assert stream_dp.plan(spec_of({"reserve": 0.2})).metrics["views"].share == pytest.approx(0.2)


def test_a_reserve_can_be_given_up_in_mid_period(redis, ledger):
    for day, reserve in enumerate((0.2, 0), 1):
        run(spec_of({"reserve": reserve}), day, day + 1, redis)
        assert sum(each["share"] for each in budget_status(ledger, "s")["metrics"]) == pytest.approx(1 - reserve)


def test_five_fields_with_their_pairs_and_a_total_are_planned():
    fields = list("abcde")
    totals = [list(some) for count in (2, 1, 0) for some in itertools.combinations(fields, count)]
    metric = {"window": "1d", "by": fields, "keys": dict.fromkeys(fields, (0, 1)), "totals": totals, "stats": ["count"]}
    rows = [{"user": 1, "time": "2024-01-01", **dict.fromkeys(fields, 1)}]
    spec = spec_of() | {"metrics": {"m": metric}}
    [release] = stream_dp.run(spec, rows, start="2024-01-01", end="2024-01-02", state="memory", ray="none")
    assert len(stream_dp.plan(spec).metrics["m"].totals) == len(release.totals) == 16


SPEC = """# Ours.
[stream]
name = "s"
user = "user"

[budget]
epsilon = 4
delta = 1e-6
period = "30d"

[metrics.people]  # for the board
window = "1d"
stats = ["users"]
margin = 50

[metrics.views]
window = "1d"
stats = ["count"]
"""


def test_the_command_leads_with_a_line_a_metric_and_prints_the_spec_with_its_shares(cli):
    Path("spec.toml").write_text(SPEC)
    lines = cli("plan", "spec.toml").out.splitlines()
    assert [line.split()[:3] for line in lines[2:4]] == [["people", "users", "50.0%"], ["views", "count", "50.0%"]]
    assert len(lines) < 9
    printed = cli("plan", "spec.toml", "--shares").out
    share = tomllib.loads(printed)["metrics"]["people"]["share"]
    assert printed.replace(f"share = {share}\n", "") == SPEC
    Path("spec.toml").write_text(printed)
    assert 48 < json.loads(cli("plan", "spec.toml", "--json").out)["metrics"]["people"]["margin"]["users"] <= 50


@pytest.mark.parametrize(
    ("margin", "said"), [("margin = 1\n", "a new budget with ε ="), ("", "no metric states a margin")]
)
def test_no_spec_is_printed_whose_shares_cannot_be_had(cli, margin, said):
    Path("spec.toml").write_text(SPEC.replace("margin = 50\n", margin))
    result = cli("plan", "spec.toml", "--shares")
    assert (result.code, result.out) == (2, "")
    assert said in result.err


def test_a_reserve_that_comes_late_leaves_the_running_metrics_enough_to_go_on(redis):
    only_people = {"metrics": {"people": METRICS["people"]}}
    run(spec_of() | only_people, 1, 29, redis)
    assert [each.status for each in run(spec_of({"reserve": 0.1}) | only_people, 29, 31, redis)] == ["published"] * 2
