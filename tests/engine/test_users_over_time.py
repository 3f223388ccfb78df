"""Before noise, `steps` and `entry` give the figures of plain SQL, however the events reach them."""

import numpy as np
import pyarrow as pa
import pytest

from benchmarks.accuracy.real_streams import groceries
from stream_dp import Release
from stream_dp.engine.serve.partition import Partition
from stream_dp.reports.verification import verify_budget
from tests.support.over_time import REACHED, by_metric, chains, database_of, entered, expected, released, run_exactly
from tests.support.services import START
from tests.support.specs import UNSTATED, make_spec

WINDOWS, SECONDS = 8, 10
# A row may fit two steps, and many of a user's rows have one time.
STEPS = ["kind in ('view', 'cart')", "kind in ('cart', 'buy')", "kind = 'cart' or x > 6"]
SIGNUP, OTHER = "kind = 'signup'", "if({0} in ('a', 'ab') or {0} is null, {0}, 'rest')"
FUNNEL = {"steps": STEPS, "stats": ["funnel"]}
BY_K = {"by": ["k"], "keys": {"k": ["ab", "a"]}}
BY_CHANNEL = {"by": ["entry.k"], "keys": {"entry.k": ["ab", "a"]}}
WIDE = {"max_keys": 4, "max_events": 100}

# Each metric's table; then the SQL of its rows, of its keys, and of its first statistic.
QUESTIONS = {
    "funnel": (FUNNEL | {"where": "x > 0"}, chains(STEPS, rows="from events where x > 0"), [], REACHED),
    "quick funnel": (
        FUNNEL | BY_K | {"within": "2s"},
        f"from ({chains(STEPS, 2, 'k')}) where k <> 'b'",
        ["k"],
        REACHED,
    ),
    "funnel with totals": (
        FUNNEL | BY_K | {"other": "rest", "totals": [[]], "bounds": "auto"},
        chains(STEPS, field="k"),
        [OTHER.format("k")],
        REACHED,
    ),
    "funnel by entry": (
        FUNNEL | {"by": ["entry.k", "k"], "discover": True, "entry": {"where": SIGNUP}},
        chains(STEPS, field="k", rows=entered(entry=SIGNUP, field="k")),
        ["remembered", "k"],
        REACHED,
    ),
    "retention": (
        {
            **BY_CHANNEL,
            "by": ["entry.age", "entry.k"],
            "entry": {"where": SIGNUP, "ages": 3},
            "where": "kind = 'buy'",
            "other": "rest",
            "totals": [["entry.age"]],
            "stats": ["users"],
        },
        entered("kind = 'buy'", SIGNUP, "k"),
        ["age", OTHER.format("remembered")],
        "count(distinct user)",
    ),
    "growth": (
        {"by": ["entry.status"], "entry": {"forget_after": "17s"}, "where": "x > 2", "stats": ["users"]},
        entered("x > 2", forget_after=17),
        ["status"],
        "count(distinct user)",
    ),
    "automatic counts": (
        BY_K | {"by": ["k", "entry.status"], "entry": {"where": SIGNUP, "forget_after": "10s"}, "where": "x > 4"},
        f"from ({entered('x > 4', SIGNUP, forget_after=10)}) where k <> 'b'",
        ["k", "status"],
        "count(*)",
    ),
    "best by channel": (
        BY_CHANNEL | {"entry": {}, "value": "x", "per_user": "max", "range": [0, 9], "stats": ["sum"]},
        f"select w, user, remembered, max(x) as x from ({entered(field='k')}) where remembered <> 'b' group by all",
        ["remembered"],
        "sum(x)",
    ),
    "tags": (
        WIDE
        | {
            "stats": ["count", "users"],
            "totals": [["entry.k"]],
            "each": "tags",
            "by": ["tags", "entry.k"],
            "discover": True,
            "entry": {"where": SIGNUP},
        },
        f"select w, remembered, unnest(tags) as tag from ({entered(entry=SIGNUP, field='k')})",
        ["tag", "remembered"],
        "count(*)",
    ),
}


def spec_of(questions, window, **budget):
    tables = {name.replace(" ", "_"): UNSTATED | {"window": window} | table for name, (table, *_) in questions.items()}
    return make_spec(tables, {"grace": "0s"}, {"epsilon": 1e13, "renew": True} | budget)


SPEC = spec_of(QUESTIONS, f"{SECONDS}s", period=f"{3 * SECONDS}s")


@pytest.fixture(scope="module")
def events():
    """Some users send a row now and then, and some send many each second."""
    random, rows = np.random.default_rng(0), 6000
    return pa.table(
        {
            "user": (random.random(rows) ** 2 * 300).astype(int),
            "time": START + 2 * random.integers(WINDOWS * SECONDS // 2, size=rows),
            "kind": random.choice(["view", "cart", "buy", "signup", "other"], rows, p=[0.3, 0.15, 0.2, 0.15, 0.2]),
            "k": pa.array(["a", "ab", "b", None]).take(random.integers(4, size=rows)),
            "x": random.integers(9, size=rows),
            "tags": pa.array([[], ["t"], ["t", "u"]]).take(random.integers(3, size=rows)),
        }
    )


def check(questions, database, releases):
    found = by_metric(releases)
    for name, (table, *query) in questions.items():
        own, stat = found[name.replace(" ", "_")], table.get("stats", ["count"])[0]
        wanted = expected(database, *query)
        if "discover" in table:
            # At so large an ε, the threshold hides only what one user alone could have added.
            least = own[0].threshold
            wanted = {key: value for key, value in wanted.items() if np.max(value) >= least}
        assert len(wanted) >= len(own) and wanted == released(own, stat), name


@pytest.mark.parametrize("calls", [[(8, 2)], [(1, 3), (2, 1), (7, 2), (8, 3)]])
def test_run_gives_the_figures_of_sql_in_one_call_or_in_many(ledger, events, calls):
    releases, first = [], 0
    for stop, shards in calls:
        shuffled = events.take(np.random.default_rng(stop + shards).permutation(len(events)))
        in_batches = pa.Table.from_batches(shuffled.to_batches(700 * shards))
        releases += run_exactly(SPEC, ledger, in_batches, START + first * SECONDS, START + stop * SECONDS, shards)
        first = stop
    database = database_of(events, START, SECONDS)
    check(QUESTIONS, database, releases)
    for name, keys in (("retention", ["age"]), ("funnel with totals", [])):
        table, rows, finest, number = QUESTIONS[name]
        with_a_key = f"from ({rows}) where ({finest[-1]}) is not null"
        own = by_metric(releases)[name.replace(" ", "_")]
        assert expected(database, with_a_key, keys, number) == released(own, table["stats"][0], level=1)
    tagged = f"from ({entered(entry=SIGNUP, field='k')}) where len(tags) > 0"
    assert expected(database, tagged, ["remembered"], "count(*)") == released(by_metric(releases)["tags"], "count", 1)
    assert verify_budget(ledger, "s")["problems"] == []


def test_serve_gives_them_too_through_restarts_from_checkpoints(site, events, monkeypatch):
    monkeypatch.setattr(Partition, "_due", lambda partition: partition._saved != partition._offsets)
    rows = events.to_pylist()
    for part, (shards, until) in enumerate([(2, 0), (3, 30), (1, 80)]):
        with site.serve(SPEC, shards=shards) as served:
            # Each window gets events in two terms, and the last term's are all of later windows.
            own = [row for i, row in enumerate(rows) if i % 2 + (i % 2 and row["time"] >= START + 30) == part]
            for first in range(0, len(own), 900):
                served.send(own[first : first + 900])
            served.until(lambda: served.backlog() < 20_000, "checkpoints")
            site.seconds = until
            releases = served.releases(len(QUESTIONS) * until // SECONDS)
    check(QUESTIONS, database_of(events, START, SECONDS), list(map(Release, releases)))


def test_a_rolling_funnel_is_that_of_each_whole_window(ledger, events):
    spec = spec_of({"m": (FUNNEL | BY_K | {"every": "10s", "other": "rest"},)}, "30s", period="80s")
    database = database_of(events, START, SECONDS)
    rows = "select * replace (w + later as w) from events, range(3) as each(later) where w + later < 8"
    wanted = expected(database, chains(STEPS, field="k", rows=rows), [OTHER.format("k")], REACHED)
    assert wanted == released(run_exactly(spec, ledger, events, START, START + 80), "funnel")


@pytest.mark.long
def test_a_year_of_real_groceries_gives_the_figures_of_sql(ledger):
    bought, start, week = groceries(), 1483228800, 7 * 86400
    seconds = bought["time"].cast(pa.timestamp("s")).cast(pa.int64())
    bought = bought.set_column(1, "time", seconds).set_column(2, "key", bought["key"].cast(pa.string()))
    steps, shelves = [f"key = '{key}'" for key in ("PRODUCE", "MEAT", "DELI")], ["GROCERY", "PRODUCE", "DRUG GM"]
    first_shelf = {"keys": {"entry.key": shelves}, "entry": {"ages": 12, "forget_after": "8w"}, "stats": ["users"]}
    questions = {
        "funnel": ({"steps": steps, "within": "3d", "stats": ["funnel"]}, chains(steps, 3 * 86400), [], REACHED),
        "retention": (
            first_shelf | {"by": ["entry.age", "entry.key"]},
            f"from ({entered(field='key', forget_after=8 * week, ages=12)}) where remembered in {tuple(shelves)}",
            ["age", "remembered"],
            "count(distinct user)",
        ),
        "growth": (
            {"by": ["entry.status"], "entry": {"where": steps[2]}, "where": steps[0], "stats": ["users"]},
            entered(steps[0], steps[2]),
            ["status"],
            "count(distinct user)",
        ),
    }
    spec, releases = spec_of(questions, "1w", start="2017-01-01", period="10w"), []
    for first, stop, shards in ((0, 25, 2), (25, 52, 1)):
        releases += run_exactly(spec, ledger, bought, start + first * week, start + stop * week, shards)
    database = database_of(bought, start, week)
    database.execute("delete from events where w >= 52")
    check(questions, database, releases)
