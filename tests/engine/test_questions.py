"""Totals, partly discovered keys and `per_user`, from rows to everything that reads a release."""

import csv
import io

import numpy as np
import pytest

import stream_dp
from stream_dp.cli.output import OutputFormat, Printer
from stream_dp.engine.cluster.actors import NO_RAY, Cluster
from stream_dp.engine.run.job import Checks, Job
from stream_dp.ingest.events import EventReader
from stream_dp.ingest.from_spec import fields_of
from stream_dp.ingest.sources.inputs import table_pieces
from stream_dp.ingest.timing import Admission
from stream_dp.release import Release
from stream_dp.release_csv import csv_rows
from stream_dp.reports.verification import verify_budget
from stream_dp.server.prometheus.exposition import Page
from stream_dp.server.prometheus.latest import add_releases
from stream_dp.store.ledger.ledger import Ledger
from stream_dp.store.redis.connection import Server
from stream_dp.tuning.search import tune
from tests.ingest.reading import columns_of
from tests.support.services import START, served_spec
from tests.support.specs import NoNoise

WAYS = {"alone": {}, "allowance": {"max_windows": 2}, "cumulative": {"cumulative": True}}
WAYS["auto"] = {"bounds": "auto", "max_events": None}
PAGES = {"by": ["country", "page"], "keys": {"country": ["DE", "FR"]}, "discover": ["page"], "max_keys": 3}
PAGES |= {"totals": [["country"], ["page"], []]}
VISITS = [
    {"user": f"u{user}", "time": START + 1, "country": country, "page": page}
    for users, country, page in [(range(5), "DE", "/"), (range(3), "DE", "/a"), (range(5, 9), "FR", "/")]
    for user in users
] + [{"user": f"x{user}", "time": START, "country": "US", "page": "/us"} for user in range(9)]


def run(spec, rows, start=0, end=10, ledger=None):
    job = Job(spec, ledger or Ledger(Server(None)), (START + start) * 10**9, (START + end) * 10**9, NoNoise())
    return list(
        map(Release.from_json, job.run(table_pieces(rows, fields_of(spec).wanted), Cluster(NO_RAY, 2), Checks()))
    )


def random_rows(count=3000, seconds=80):
    columns = np.random.default_rng(0).integers((200, seconds, 3, 4, 9), size=(count, 5)).tolist()
    return [
        {"user": f"u{user}", "time": START + at, "country": ["DE", "FR", "US"][country], "page": f"/{page}", "v": value}
        for user, at, country, page, value in columns
    ]


@pytest.fixture(scope="module")
def visits():
    rare = {"user": "alone", "time": START, "country": "FR", "page": "/secret"}
    return run(served_spec({"m": PAGES | {"stats": ["users"]}}, epsilon=1e6), [*VISITS, rare])[0]


def test_a_table_has_the_totals_after_the_keys_and_no_key_that_is_unlisted_or_rare(visits):
    table = visits.to_arrow().select(["country", "page", "users"])
    assert [tuple(row.values()) for row in table.to_pylist()] == [
        *[("DE", "/", 5), ("DE", "/a", 3), ("FR", "/", 4)],
        *[("DE", None, 5), ("FR", None, 5), (None, "/", 9), (None, "/a", 3), (None, None, 10)],
    ]
    assert [level["by"] for level in visits.to_dict()["totals"]] == [["country"], ["page"], []]
    assert ["threshold" in level for level in visits.to_dict()["totals"]] == [False, True, False]
    assert [level.keys for level in visits.totals] == [{"country": ["DE", "FR"]}, {"page": ["/", "/a"]}, {}]


def test_csv_and_prometheus_tell_a_total_from_a_key(visits):
    rows = list(csv.reader(io.StringIO(csv_rows(visits, ["country", "page"]))))
    assert [(row[5], row[6], float(row[9])) for row in rows[-3:]] == [("", "/", 9), ("", "/a", 3), ("", "", 10)]
    page = Page()
    add_releases(page, [visits.to_json().encode()], 1000)
    assert b'value{key_country="FR",metric="m",stat="users",stream="s",total="page"} 5' in page.encode()
    assert b'value{metric="m",stat="users",stream="s",total="country,page"} 10' in page.encode()


def test_a_rollup_takes_a_total_where_there_is_one_so_hidden_keys_and_distinct_users_are_right(visits):
    assert stream_dp.rollup([visits], by=["country"]).stats["users"]["value"] == [5, 5]
    assert stream_dp.rollup([visits], by=[]).stats["users"]["value"] == [10]


def test_values_by_user_do_not_roll_up_unless_they_are_sums():
    metric = {"per_user": "count", "max_events": 1, "range": [0, 99], "stats": ["sum", "mean"]}
    releases = run(served_spec({"m": metric}, epsilon=1e6), random_rows(500, 20), end=20)
    assert stream_dp.rollup(releases, stats=["sum"]).stats["sum"]["value"] == pytest.approx([500], abs=0.1)
    with pytest.raises(stream_dp.RollupError, match="per_user values do not add up"):
        stream_dp.rollup(releases)


@pytest.mark.parametrize("way", WAYS)
def test_run_and_serve_agree_and_the_ledger_and_the_plan_bear_out_the_noise(site, way):
    values = {"value": "v", "range": [0, 5], "stats": ["count", "mean"]} | WAYS[way]
    listed = {"discover": None, "keys": {"country": ["DE", "FR"], "page": ["/0", "/1"]}, "per_user": "max"}
    listed["max_events"] = 1
    spec = served_spec({"a": PAGES | values, "b": PAGES | values | listed}, period="40s", renew=True, epsilon=1e4)
    rows, ledger = random_rows(), Ledger(Server(None))
    with site.serve(spec, shards=3) as served:
        served.send(rows)
        site.seconds = 20
        served.releases(4)
    with site.serve(spec, shards=2) as served:
        served.reach("leading")
        site.seconds = 80
        from_serve = served.releases(16)
    assert [release.to_dict() for release in run(spec, rows[::-1], end=80, ledger=ledger)] == [
        release | {"trial": True} for release in from_serve
    ]
    assert verify_budget(ledger, "s")["problems"] == []
    # Automatic bounds choose their noise as they go.
    if way != "auto":
        planned = [total.stddev["count"] for total in stream_dp.plan(spec).metrics["b"].totals]
        assert planned == pytest.approx([total["stats"]["count"]["stddev"] for total in from_serve[-1]["totals"]])


ORDERS = [
    {
        "user": "a",
        "time": START,
        "shop": "x",
        "paid": 10,
        "items": [{"kind": "toy", "price": 3}, {"kind": "pen", "price": 7}],
    },
    {
        "user": "a",
        "time": START,
        "shop": "x",
        "paid": 4,
        "items": [{"kind": "gum", "price": 1}, {"kind": "pen", "price": 3}],
    },
    {"user": "b", "time": START, "shop": "x", "paid": 5, "items": [{"kind": "toy", "price": 5}]},
]


@pytest.mark.parametrize(
    ("more", "by_kind", "total"),
    [
        ({"value": "paid"}, [(2, 15), (2, 14)], (3, 19)),
        ({"value": "paid", "window": "20s", "every": "10s"}, [(2, 15), (2, 14)], (3, 19)),
        ({"value": "paid", "per_user": "mean", "max_events": None}, [(2, 15), (1, 7)], (2, 12)),
        ({"value": "items.price"}, [(2, 8), (2, 10)], (4, 18)),
    ],
)
def test_a_total_over_a_list_counts_a_row_once_unless_the_value_is_the_elements(more, by_kind, total):
    keys = {"by": ["shop", "items.kind"], "keys": {"shop": ["x"], "items.kind": ["toy", "pen"]}, "max_keys": 2}
    metric = keys | {"each": "items", "totals": [["items.kind"], ["shop"]], "range": [0, 16], "stats": ["count", "sum"]}
    [release] = run(served_spec({"m": metric | more}, epsilon=1e12), ORDERS)
    found = [tuple(row.values()) for row in release.to_arrow().select(["count", "sum"]).to_pylist()]
    assert found == [*by_kind, *by_kind, total]


def test_no_list_moves_a_level_by_more_than_its_sensitivity():
    keys = {"by": ["tags"], "keys": {"tags": list(range(40))}, "totals": [[]], "max_keys": 4, "max_events": 2}
    rows = [{"user": "a", "time": START, "tags": list(range(n))} for n in range(1, 41)]
    [release] = run(served_spec({"m": keys | {"each": "tags"}}, epsilon=1e12), rows)
    assert 3.999 < np.linalg.norm(release.stats["count"]["value"]) <= 4
    assert 7.999 < release.totals[0].stats["count"]["value"][0] <= 8


def test_a_table_shows_a_funnel_in_numbers(capsys):
    metric = {"value": "v", "per_user": "max", "max_events": None, "buckets": [1, 2, 3], "stats": ["histogram"]}
    rows = [{"user": f"u{user}", "time": START, "v": step} for step in (1, 2) for user in range(900 // step**2)]
    Printer(OutputFormat.TABLE).print(run(served_spec({"m": metric}, epsilon=1), rows)[0])
    assert "675 | 225 ±" in capsys.readouterr().out


def test_tune_clamps_a_users_own_value_and_leaves_max_events_alone():
    metric = {"value": "v", "per_user": "sum", "max_events": None, "range": [0, 4], "stats": ["sum"]}
    spec = served_spec({"m": metric}, epsilon=1e6)
    columns = columns_of([{"user": n % 100, "time": START, "v": 3} for n in range(200)], fields_of(spec))
    batches, _ = EventReader(spec, bytes(16)).read(columns, Admission(START * 10**9, (START + 10) * 10**9))
    tuning = tune(spec, batches)["m"]
    assert tuning.current.errors["sum"].clipping == pytest.approx(100 * (6 - 4))
    assert tuning.changes == {"range": (0, 6)}


@pytest.mark.parametrize("way", [{}, {"cumulative": True}, {"each": "page"}])
def test_tune_scores_every_level(way):
    """Four users send four events each to one key. A cell takes two of each user's, and a total all four."""
    spec = served_spec({"m": PAGES | {"max_keys": 4, "max_events": 1} | way}, epsilon=1e9, period="10s")
    rows = [row | {"page": [row["page"]]} if "each" in way else row for row in VISITS[8:] * 4]
    columns = columns_of(rows, fields_of(spec))
    batches, _ = EventReader(spec, bytes(16)).read(columns, Admission(START * 10**9, (START + 10) * 10**9))
    clipping = {name: error.clipping for name, error in tune(spec, batches)["m"].current.errors.items()}
    assert clipping == pytest.approx(
        {"count": 8, "count by country": 0, "count by page": 0, "count overall": 0}, abs=1e-3
    )
