import csv
import io
import json
import re
import subprocess
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.processes import wait_for
from tests.support.services import START, events, served_spec
from tests.support.stepped import stepped

MONITORING = Path(__file__).parents[3] / "deploy" / "monitoring"
ODD_KEY = '="a\\b"\n} 1'


def series(text):
    families = text_string_to_metric_families(text)
    return [(s.name.removeprefix("stream_dp_"), s.labels, s.value) for family in families for s in family.samples]


def values(text, name, **labels):
    return [value for found, has, value in series(text) if found == name and labels.items() <= has.items()]


def lint(tool, text):
    result = subprocess.run([tool("promtool"), "check", "metrics"], input=text, capture_output=True, text=True)
    assert (result.returncode, result.stdout + result.stderr) == (0, "")


def test_every_process_reports_the_budget_the_releases_and_the_rows_of_all(redis, tool):
    spec = served_spec({"m": {"epsilon": 0.4}}, epsilon=1, delta=0)
    with (
        stepped(redis, spec) as leader,
        stepped(redis, spec, ingest_only=True) as other,
        leader.listening() as http,
        other.listening() as other_http,
    ):
        leader.send([*events(5, 1), {"time": START}])
        other.send([*events(2, 1), {"user": "u", "time": "never"}])
        leader.close_until(30, 3)
        other.close_until(30, 3)
        other.send(events(4, 1))
        wait_for(lambda: values(http.get("/metrics").text, "shard_cells"))
        pages = [each.get("/metrics").text for each in (http, other_http)]
    lint(tool, pages[0])
    for page in pages:
        rows = {(has["fate"], has["cause"]): n for name, has, n in series(page) if name == "rows_total" and n}
        assert rows == {("accepted", ""): 7, ("late", ""): 4, ("skipped", "no_user"): 1, ("rejected", "unreadable"): 1}
        assert [values(page, "releases_total", status=each) for each in ("published", "withheld")] == [[2], [1]]
        expected = {
            "budget_left_ratio": [0.2],
            "budget_ends_early": [1],
            "budget_projected_end_timestamp_seconds": [START + 20],
            "metric_spent_ratio": [0.8],
            "last_release_withheld": [1],
            "last_release_end_timestamp_seconds": [START + 30],
            "release_overdue_seconds": [0],
            "lease_held": [1],
        }
        assert {name: values(page, name) for name in expected} == expected
        assert len(values(page, "shard_lag_bytes")) == 2


def test_with_nobody_to_close_windows_a_release_is_overdue_from_the_end_of_its_grace(redis):
    spec = served_spec(grace="5s")
    with stepped(redis, spec, ingest_only=True):
        pass
    with stepped(redis, spec, seconds=60, ingest_only=True) as service, service.listening() as http:
        page = http.get("/metrics").text
    assert (values(page, "release_overdue_seconds"), values(page, "lease_held")) == ([45], [0])


@pytest.fixture
def two_metrics(redis):
    keys = {"job": [ODD_KEY, *(f"k{n}" for n in range(99))]}
    sizes = {"value": "x", "buckets": [0, 5, 10], "stats": ["histogram"]}
    with (
        stepped(redis, served_spec({"many": {"by": ["job"], "keys": keys}, "sizes": sizes})) as service,
        service.listening() as http,
    ):
        service.send([row | {"job": ODD_KEY, "x": 7} for row in [*events(3, 1), *events(8, 11)]])
        service.close_until(20, 4)
        yield http


def test_the_latest_values_keep_their_keys_as_text_and_stay_within_the_limit(two_metrics, tool):
    page = two_metrics.get("/metrics/releases").text
    lint(tool, page)
    assert values(page, "release_value", key_job=ODD_KEY, stat="count") == [8]
    assert values(page, "release_value", stat="histogram", index="5.0") == [8]
    assert values(page, "release_omitted_series") == [0, 0]

    page = two_metrics.get("/metrics/releases?limit=31").text
    assert sum(len(values(page, f"release_{column}")) for column in ("value", "low", "high")) == 30
    assert len(values(page, "release_value", metric="sizes")) == 2
    assert values(page, "release_omitted_series", metric="many") == [3 * 92]
    assert not values(two_metrics.get("/metrics/releases?metric=sizes").text, "release_value", metric="many")


def test_a_metric_can_be_browsed_and_downloaded_and_a_wrong_name_is_explained(two_metrics):
    [stream] = two_metrics.get("/v1/streams").json()
    assert (stream["latest"], [metric["name"] for metric in stream["metrics"]]) == (4, ["many", "sizes"])
    for after, expected in ((0, [2, 4]), (2, [4])):
        recent = two_metrics.get(f"/v1/streams/s/recent?metric=sizes&after={after}").json()["releases"]
        assert [release["sequence"] for release in recent] == expected
    rows = list(csv.DictReader(io.StringIO(two_metrics.get("/v1/streams/s/releases.csv?metric=many").text)))
    assert len(rows) == 200
    assert [(row["job"][:2], float(row["value"])) for row in rows[::100]] == [("'=", 3), ("'=", 8)]
    for route in ("/v1/streams/s/recent", "/v1/streams/s/releases.csv", "/metrics/releases", "/v1/budgets/x/spending"):
        reply = two_metrics.get(route, params={"metric": "x"})
        assert (reply.status_code, "'x'" in reply.json()["error"]) == (404, True)


def test_alerts_and_grafana_ask_valid_questions_about_series_that_exist(two_metrics, tool, tmp_path):
    wait_for(lambda: values(two_metrics.get("/metrics").text, "shard_cells"))
    served = {name for route in ("/metrics", "/metrics/releases") for name, *_ in series(two_metrics.get(route).text)}
    # It is there only while a key has changed, as in test_estimates.py.
    served.add("estimate_change")
    panels = json.loads((MONITORING / "grafana/dashboards/stream-dp.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    asked = set(re.findall(r"\(stream_dp_(\w+)", " ".join([*queries, (MONITORING / "alerts.yml").read_text()])))
    assert len(asked) > 10
    assert asked <= served
    rules = [{"record": f"query{number}", "expr": query} for number, query in enumerate(queries)]
    (tmp_path / "rules.yml").write_text(json.dumps({"groups": [{"name": "grafana", "rules": rules}]}))
    subprocess.run([tool("promtool"), "check", "rules", tmp_path / "rules.yml"], check=True)


@pytest.mark.parametrize("command", ["test rules alerts.test.yml", "check config --syntax-only prometheus.yml"])
def test_promtool_passes_the_alerts_and_the_configuration(tool, command):
    subprocess.run([tool("promtool"), *command.split()], cwd=MONITORING, check=True)
