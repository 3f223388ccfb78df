"""Every figure of the example, before bounds and noise, is that of a plain SQL query."""

import re
import runpy
import sys
import tomllib
from datetime import UTC, datetime, timedelta
from pathlib import Path

import duckdb
import pyarrow.parquet as pq
import pytest

from examples.product_analytics.events import FUNNEL, generate
from stream_dp import Release, load_spec, retention
from stream_dp.engine.cluster.actors import NO_RAY, Cluster
from stream_dp.engine.run.job import Checks, Job
from stream_dp.ingest.sources.inputs import file_pieces
from stream_dp.spec.times import from_datetime
from stream_dp.store.ledger.ledger import Ledger
from stream_dp.store.redis.connection import Server
from tests.support.processes import stream_dp
from tests.support.specs import NoNoise

pytestmark = pytest.mark.long

ROOT = Path(__file__).parents[2]
HERE = ROOT / "examples" / "product_analytics"
SPEC = tomllib.loads((HERE / "analytics.toml").read_text())
START = datetime(2025, 3, 3, tzinfo=UTC)

ACTIVE = """
    select country, platform, count(distinct id) as users
    from (select "user".id, lower(context.device.os) as platform,
                 if(upper(context.geo.country) in ('US', 'DE', 'BR'), upper(context.geo.country), '(other)') as country
          from events where not context.bot)
    group by cube (country, platform)"""
QUERIES = {
    "daily_users": ACTIVE,
    "weekly_users": ACTIVE,
    "monthly_users": ACTIVE,
    "error_rate": """
        select count(*) as count, avg((request.status >= 500)::int) as mean from events where request is not null""",
    "crash_free_users": """
        select lower(context.device.os) as platform, count(distinct "user".id) as count,
               1 - count(distinct "user".id) filter (event = 'crash') / count(distinct "user".id) as mean
        from events where context.device.os <> 'Web' group by rollup (platform)""",
    "top_pages": """
        select upper(context.geo.country) as country, regexp_extract(context.url, '^[^?]*') as page,
               count(distinct "user".id) as users
        from events where event = 'page_view' and country in ('US', 'DE', 'BR') group by all having users > 1""",
}
# Each metric's (days in a window, days between windows).
DAYS = {"daily_users": (1, 1), "weekly_users": (7, 1), "monthly_users": (28, 1), "error_rate": (1, 1)}


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    pq.write_table(generate(1500), path := tmp_path_factory.mktemp("app") / "events.parquet")
    return path


@pytest.fixture(scope="module")
def releases(file):
    """At so large an ε the threshold is just above one user. No made-up user passes these bounds."""
    metrics = {
        name: metric | {"max_keys": 4, "max_events": 1 if "per_user" in metric else 8}
        for name, metric in SPEC["metrics"].items()
    }
    spec = load_spec(SPEC | {"budget": SPEC["budget"] | {"epsilon": 1e12}, "metrics": metrics})
    job = Job(spec, Ledger(Server(None)), from_datetime(START), from_datetime(START + timedelta(35)), NoNoise())
    return list(map(Release.from_json, job.run(file_pieces(file, job.wanted), Cluster(NO_RAY, 2), Checks())))


@pytest.fixture
def windows(file, releases):
    """Yields each of a metric's releases, and a function that queries the events of its window."""
    database = duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})
    database.execute("create table raw as from read_parquet(?)", [str(file)])

    def of(metric):
        (length, step), own = DAYS.get(metric, (7, 7)), [each for each in releases if each.metric == metric]
        for release, day in zip(own, range(step, 36, step), strict=True):
            start, end = START + timedelta(max(day - length, 0)), START + timedelta(day)
            assert (release.start, release.end) == (start, end)
            inside = f"epoch(timestamp) >= {start.timestamp()} and epoch(timestamp) < {end.timestamp()}"
            database.execute(f"create or replace view events as from raw where {inside}")
            yield release, database.sql

    return of


@pytest.mark.parametrize("metric", QUERIES)
def test_the_figures_are_those_of_sql(windows, metric):
    for release, sql in windows(metric):
        wanted, fields = sql(QUERIES[metric]), len(release.keys)
        rows = [tuple(row.values()) for row in release.to_arrow().select(wanted.columns).to_pylist()]
        found = {row[:fields]: pytest.approx(row[fields:], abs=1e-4) for row in rows if row[fields]}
        assert found and {row[:fields]: row[fields:] for row in wanted.fetchall()} == found


def test_the_funnel_is_that_of_a_join_of_its_steps(windows):
    def step(name, before):
        inside = f"{name}.timestamp between {before}.timestamp and view_item.timestamp + interval 24 hours"
        return (
            f"""left join events {name} on {name}.event = '{name}' and {name}."user" = view_item."user" and {inside}"""
        )

    query = f"""
        select platform, [count(*), count(*) filter (n > 1), count(*) filter (n > 2), count(*) filter (n > 3)] from (
            select distinct on (view_item."user".id) lower(view_item.context.device.os) as platform,
                   list_count([1, add_to_cart."user".id, checkout."user".id, purchase."user".id]) as n
            from (from events where event = 'view_item') view_item {" ".join(map(step, FUNNEL[1:], FUNNEL))}
            order by view_item."user".id, n desc, view_item.timestamp)
        group by 1"""
    for release, sql in windows("funnel"):
        found = dict(zip(release.keys["platform"], release.stats["funnel"]["value"], strict=True))
        assert found == dict(sql(query).fetchall())


def test_the_cohorts_are_the_weeks_in_which_users_signed_up(windows, releases):
    query = """
        select "user".signup_week, channel, count(distinct "user".id) from events
        join (select "user", lower(context.channel) as channel from raw where event = 'signup') using ("user")
        group by all"""
    table = retention(releases).to_pylist()
    for release, sql in windows("retention"):
        own = (row for row in table if row["start"] == release.start)
        found = {(f"{row['cohort']:%G-W%V}", row["entry.channel"], row["users"]) for row in own}
        assert found == set(sql(query).fetchall())


def test_the_latencies_have_the_buckets_of_sql_and_its_quantiles_to_within_one(windows):
    for release, sql in windows("latency"):
        histogram = release.to_dict()["parts"]["histogram"]
        for row, endpoint in enumerate(release.keys["endpoint"]):
            rows = f"from events where request.path like '{endpoint.replace(':id', '%')}'"
            below = ", ".join(f"count(*) filter (request.duration_ms < {edge})" for edge in histogram["edges"][1:-1])
            counts = histogram["value"][row]
            assert [sum(counts[: i + 1]) for i in range(len(counts))] == list(
                sql(f"select {below}, count(*) {rows}").fetchall()[0]
            )
            [quantiles] = sql(f"select quantile_disc(request.duration_ms, [0.5, 0.95]) {rows}").fetchall()[0]
            for stat, exact in zip(("p50", "p95"), quantiles, strict=True):
                low, value, high = (release.stats[stat][name][row] for name in ("low", "value", "high"))
                assert low <= exact <= high and value == pytest.approx(exact, abs=40)


def test_the_speed_benchmark_has_duckdb_answer_the_same_questions(file, releases):
    database = duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})
    database.execute("set TimeZone = 'UTC'")
    database.read_parquet(str(file)).create_view("events")
    statements = database.extract_statements((ROOT / "benchmarks/speed/peers/analytics.sql").read_text())
    answers = [database.execute(statement).fetchall() for statement in statements]
    _, _, active, errors, crashes, _, funnel, cohorts, pages, latency = answers

    def ours(metric, stat):
        """By the last day of a daily window or the first of a weekly one, and by key."""
        found = {}
        for release in (each for each in releases if each.metric == metric):
            day = (release.end - START).days - 1 if metric in DAYS else (release.start - START).days
            for level in release.levels:
                for row, value in enumerate(level.stats[stat]["value"]):
                    key = [level.keys[field][row] if field in level.keys else None for field in release.keys]
                    found |= {(day, *key): value} if value else {}
        return found

    def theirs(rows, keys, column):
        days = [row[0] if isinstance(row[0], int) else row[0].toordinal() - START.toordinal() for row in rows]
        return {(day, *row[1 : 1 + keys]): row[column] for day, row in zip(days, rows, strict=True) if row[column]}

    for column, metric in enumerate(["daily_users", "weekly_users", "monthly_users"], 3):
        assert ours(metric, "users") == pytest.approx(theirs(active, 2, column))
    for column, stat in enumerate(["count", "mean"], 1):
        assert ours("error_rate", stat) == pytest.approx(theirs(errors, 0, column), abs=1e-4)
        assert ours("crash_free_users", stat) == pytest.approx(theirs(crashes, 1, 1 + column), abs=1e-4)
    assert ours("funnel", "funnel") == theirs(funnel, 1, 2)
    assert ours("retention", "users") == theirs([(*row[:2], str(row[2]), row[3]) for row in cohorts], 2, 3)
    assert {key: users for key, users in ours("top_pages", "users").items() if users > 20} == theirs(pages, 2, 3)
    for place, stat in enumerate(["p50", "p95"]):
        exact = {key: both[place] for key, both in theirs(latency, 1, 2).items()}
        assert ours("latency", stat) == pytest.approx(exact, abs=40)


def test_the_one_command_makes_its_events_and_releases_every_metric(tmp_path, monkeypatch):
    for name in ("run.py", "analytics.toml"):
        (tmp_path / name).write_text((HERE / name).read_text().replace("80_000", "300"))
    commands = []
    monkeypatch.syspath_prepend(HERE)
    monkeypatch.setattr("os.execv", lambda _, command: commands.append(command))
    monkeypatch.setattr(sys, "argv", ["run.py", "--ray", "none", "--format", "jsonl"])
    runpy.run_path(str(tmp_path / "run.py"), run_name="__main__")
    found = list(map(Release.from_json, stream_dp(*commands[0][3:]).stdout.splitlines()))
    assert {(release.metric, release.status) for release in found} == {(name, "published") for name in SPEC["metrics"]}


def test_the_cookbook_shows_the_examples_own_spec():
    shown = {"fields": {}, "metrics": {}}
    for block in re.findall(r"```toml\n(.*?)```", (ROOT / "docs" / "cookbook.md").read_text(), re.DOTALL):
        for table, entries in tomllib.loads(block).items():
            shown[table] = shown.get(table, {}) | entries
    # The example has no experiment. The tests of `compare` run that recipe.
    del shown["metrics"]["new_checkout"], shown["fields"]["bought"]
    alike = {name: SPEC["metrics"][name] for name in ("daily_users", "monthly_users")}
    assert shown | {"metrics": shown["metrics"] | alike} == SPEC
