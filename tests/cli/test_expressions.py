"""One spec with derived fields, through each way in."""

import json
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pytest

import stream_dp
from stream_dp.ingest.formats.otlp import json as otlp_json
from stream_dp.ingest.formats.otlp import protobuf
from stream_dp.spec.load import load_spec
from tests.support import otlp
from tests.support.served import live_spec, served

SPEC = """
[stream]
name = "s"
user = "who"
time = "time"

[budget]
epsilon = 1e9
delta = 1e-6
start = 2024-01-01
period = "2d"

[fields]
who = "lower(email)"
page = "split_part(url, '?', 1)"
failed = "status >= 500"

[metrics.m]
window = "1d"
where = "not bot and page like '/%'"
by = ["page"]
keys.page = ["/a"]
other = "(other)"
value = "failed"
range = [0, 1]
stats = ["users", "sum"]
max_keys = 1
max_events = 4
"""
EVENTS = [
    dict(zip(("email", "url", "status", "bot"), row, strict=True))
    for row in [
        ("Ann@x.org", "/a?q=1", 503, False),
        ("ann@x.org", "/a", 500, False),
        ("bo@x.org", "/a?q=2", 200, False),
        ("cy@x.org", "/b", 502, False),
        ("dee@x.org", "/a", 500, True),
        ("ed@x.org", "/a", 500, None),
    ]
]
DATED = [event | {"time": "2024-01-01T12:00:00Z"} for event in EVENTS]
USERS, FAILURES = [2, 1], [2, 1]
DAY = ("--from", "2024-01-01", "--to", "2024-01-02", "--ray", "none")


def figures(stats):
    return [[round(value) for value in stats[stat]["value"]] for stat in ("users", "sum")]


@pytest.fixture
def files(cli):
    Path("spec.toml").write_text(SPEC)
    pyarrow.csv.write_csv(pa.Table.from_pylist(DATED), "events.csv")


def test_run_and_python_agree_and_tune_keeps_the_expressions(cli, files):
    result = cli("run", "spec.toml", "events.csv", *DAY, "--state", "memory", "--format", "jsonl")
    [release] = stream_dp.run("spec.toml", DATED, start="2024-01-01", end="2024-01-02", state="memory", ray="none")
    assert figures(json.loads(result.out)["stats"]) == figures(release.stats) == [USERS, FAILURES]
    Path("tuned.toml").write_text(cli("tune", "spec.toml", "events.csv").out)
    assert load_spec("tuned.toml").derived == load_spec("spec.toml").derived


def test_the_ledger_refuses_a_changed_expression(cli, files):
    assert cli("run", "spec.toml", "events.csv", *DAY, "--state", "state").code == 0
    Path("spec.toml").write_text(SPEC.replace("lower(email)", "email"))
    result = cli("run", "spec.toml", "events.csv", *DAY, "--state", "state")
    assert result.code
    assert "lower(email)" in result.err


@pytest.mark.parametrize("way", ["one by one", "send", otlp_json.CONTENT_TYPE, protobuf.CONTENT_TYPE])
def test_the_service_derives_them_too(cli, files, ledger, way):
    start = live_spec().budget.start
    text = SPEC.replace('time = "time"', 'grace = "0s"').replace("start = 2024-01-01", "")
    Path("spec.toml").write_text(text.replace('"1d"', '"1s"').replace('"2d"', '"1h"').replace("1e9", "1e12"))
    with served(ledger, load_spec("spec.toml").starting(start)) as service:
        if way == "one by one":
            # Ann's two events go together, so that they fall in one window.
            for events in (EVENTS[:2], *([event] for event in EVENTS[2:])):
                assert service.send(events).json()["accepted"] == len(events)
        elif way == "send":
            assert cli("send", "s", "events.csv", "--url", service.url).code == 0
        else:
            records = [otlp.record({k: v for k, v in event.items() if v is not None}) for event in EVENTS]
            body = otlp.encoded(otlp.request(records), way)
            service.http.post("/v1/streams/s/otlp/v1/logs", content=body, headers={"Content-Type": way})
        assert [service.total("users"), service.total("sum")] == [USERS, FAILURES]
