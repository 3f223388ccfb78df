"""`max_windows` and `cumulative` as users meet them: over separate runs, restarts and renewals."""

import pytest

from stream_dp import RollupError, SpecError, UsageError, plan, rollup, run
from tests.support.ledgers import WHOLE, charges, everything
from tests.support.services import events, served_spec
from tests.support.specs import make_spec

# User u sends one event a day from day u on. At this ε, releases round to the exact counts.
ROWS = [{"user": user, "time": f"2024-01-{day + 1:02}"} for day in range(10) for user in range(day + 1)]
BUDGET = {"epsilon": 1e9, "period": "5d", "renew": True}
MODES = {
    "allowance": ({"max_windows": 2}, [1, 2, 2, 2, 2, 6, 7, 2, 2, 2]),
    "cumulative": ({"cumulative": True, "max_events": 2}, [1, 3, 5, 7, 9, 6, 13, 15, 17, 19]),
}

every_mode = pytest.mark.parametrize(("mode", "expected"), MODES.values(), ids=MODES)


def counts(redis, spec, first, stop, shards=2):
    start, end = (f"2024-01-{day + 1:02}" for day in (first, stop))
    releases = run(spec, ROWS, start=start, end=end, redis=redis.url, new_budget=True, ray="none", shards=shards)
    return [round(release.stats["count"]["value"][0]) for release in releases]


@every_mode
def test_separate_runs_share_the_bound_and_a_new_period_starts_afresh(redis, mode, expected):
    spec = make_spec(budget=BUDGET, **mode)
    found = [counts(redis, spec, first, stop, 1 + first % 3) for first, stop in ((0, 1), (1, 2), (2, 7), (7, 10))]
    assert [count for each in found for count in each] == expected
    assert counts(redis, spec, 0, 10) == expected
    assert [charge["loss"] for charge in charges(redis.client)] == [WHOLE, 0, 0, 0, 0] * 2
    assert not redis.client.keys("*journal*")


@every_mode
def test_a_run_out_of_order_is_refused_untouched(redis, mode, expected):
    spec = make_spec(budget=BUDGET, **mode)
    counts(redis, spec, 2, 3)
    before = everything(redis.client)
    with pytest.raises(UsageError, match="order"):
        counts(redis, spec, 0, 2)
    assert everything(redis.client) == before


@every_mode
def test_a_share_that_changes_after_the_charge_changes_neither_noise_nor_spend(redis, mode, expected):
    def stddev(share, first, stop):
        spec, ends = make_spec(share=share, **mode), {"start": f"2024-01-0{first}", "end": f"2024-01-0{stop}"}
        return run(spec, ROWS, **ends, redis=redis.url, new_budget=True, ray="none")[-1].stats["count"]["stddev"]

    stddev(0.25, 1, 2)
    unchanged = run(
        make_spec(share=0.25, **mode), ROWS, start="2024-01-01", end="2024-01-03", state="memory", ray="none"
    )
    assert stddev(1, 2, 3) == unchanged[-1].stats["count"]["stddev"]
    assert [charge["loss"] for charge in charges(redis.client)] == [WHOLE // 4, 0]


@every_mode
def test_a_service_that_restarts_in_every_window_keeps_the_bound(site, mode, expected):
    spec = served_spec({"m": {"max_events": 1} | mode})
    for window in range(4):
        with site.serve(spec, shards=1 + window % 3) as served:
            served.send(events(window + 1, at=10 * window))
            site.seconds = 10 * (window + 1)
            found = served.counts(window + 1)
    assert found == pytest.approx(expected[:4], abs=0.01)


def test_an_allowance_has_the_noise_of_that_many_windows():
    """At (1, 1e-6), dp-accounting gives 23.13952 for 30 windows."""
    spec = make_spec(budget={"period": "1000d", "threshold_delta": 0}, max_windows=30)
    assert plan(spec).metrics["m"].stddev["count"] == pytest.approx(23.13952, rel=1e-5)


def test_running_totals_do_not_add_up_over_windows():
    releases = run(make_spec(cumulative=True), ROWS, start="2024-01-01", end="2024-01-03", state="memory", ray="none")
    with pytest.raises(RollupError, match="hold the earlier windows already"):
        rollup(releases)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"max_windows": 2, "cumulative": True}, "max_windows: has no use with cumulative"),
        ({"max_windows": 2, "noise": "laplace"}, "max_windows: needs Gaussian noise"),
        ({"cumulative": True, "epsilon": 0.1, "delta": 1e-8}, "epsilon: cannot stand beside cumulative"),
        ({"cumulative": True, "stats": ["users"]}, "stats: running totals are of count"),
        ({"cumulative": True, "budget": {"composition": "advanced"}}, "cumulative: needs budget.composition"),
        ({"cumulative": True, "window": "100ms"}, "running totals allow 1,000,000"),
    ],
)
def test_a_mode_is_refused_where_its_argument_does_not_hold(fields, message):
    with pytest.raises(SpecError, match=message):
        plan(make_spec(**fields))
