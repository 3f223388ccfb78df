"""`serve` tells the operator how many rows each metric used, and of windows that it finds unreleased."""

import logging

from tests.server.prometheus.test_monitoring import lint, values
from tests.support.services import events, served_spec
from tests.support.stepped import stepped

OS = {"by": ["os"], "keys": {"os": ["ios", "android"]}}


def on(system, count, at=11):
    return [row | {"os": system} for row in events(count, at)]


def test_every_process_reports_each_metrics_rows_and_a_near_miss(redis, tool, caplog):
    spec = served_spec({"keyed": OS, "slow": {"window": "100s", "where": {"os": ["web"]}}})
    with stepped(redis, spec) as leader, stepped(redis, spec, ingest_only=True) as other, other.listening() as http:
        leader.close_until(10, 1)
        for _ in range(2):
            leader.served.send(on("ios", 11) + on("iOS", 9) + on("web", 2) + on("ios", 4, at=1), key="once")
        [pipeline], page = http.get("/v1/pipeline").json(), http.get("/metrics").text
    assert pipeline["metrics"] == {
        "keyed": {
            "used": 11,
            "left_out": {"window": 4, "where": 0, "value": 0, "key": 11},
            "near_misses": {"key": {"seen": "iOS", "listed": "ios"}},
        },
        "slow": {"used": 2, "left_out": {"window": 0, "where": 24, "value": 0, "key": 0}, "near_misses": {}},
    }
    assert sum(each["count"] for each in pipeline["rows"]) == 26
    lint(tool, page)
    assert values(page, "metric_rows_used_total") == [11, 2]
    assert values(page, "metric_rows_left_out_total", metric="slow", reason="where") == [24]
    assert values(page, "metric_near_miss") == [1, 0]
    assert (caplog.text.count("only in spelling"), "iOS" in caplog.text + page) == (1, False)
    [example] = redis.client.keys("*near-miss*")
    assert 0 < redis.client.ttl(example) <= 3600


def said_at_start(redis, caplog, seconds):
    caplog.clear()
    with caplog.at_level(logging.INFO), stepped(redis, served_spec(grace="5s"), seconds=seconds, ingest_only=True):
        return "\n".join(record.getMessage() for record in caplog.records if record.name.endswith("gaps"))


def test_a_first_start_names_the_past_windows_that_it_skips_and_the_run_that_releases_them(redis, caplog):
    said = said_at_start(redis, caplog, 35)
    assert "s/m: 3 windows ended with no release" in said
    assert "run --metric m --from 2024-01-01T00:00:00Z --to 2024-01-01T00:00:30Z" in said


def test_a_restart_names_the_windows_whose_grace_ran_out_meanwhile(redis, caplog):
    assert [said_at_start(redis, caplog, seconds) for seconds in (0, 14)] == ["", ""]
    said = said_at_start(redis, caplog, 64)
    assert "s/m: 5 windows between 2024-01-01T00:00:00Z and 2024-01-01T00:00:50Z ended while nothing was" in said
