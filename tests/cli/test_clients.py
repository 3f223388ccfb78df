import csv
import json
import socket
from datetime import UTC, datetime
from pathlib import Path

import pytest

from tests.support.served import live_spec, served
from tests.support.services import events, ndjson, served_spec
from tests.support.specs import write_spec
from tests.support.stepped import stepped


def test_a_sender_a_reader_and_an_operator_are_served(cli, ledger):
    Path("events.csv").write_text("user,region\nann,eu\nbob,eu\n,us\n")
    with served(ledger, live_spec("1s")) as service:
        url = ["--url", service.url]
        assert cli("send", "s", "events.csv", *url).out == "2 accepted, 0 late, 1 skipped, 0 rejected\n"
        assert service.total() == [2, 0]
        lines = cli("subscribe", "s", *url, "--limit", "2", "--format", "jsonl").out.splitlines()
        assert list(map(json.loads, lines)) == service.releases()[:2]
        assert json.loads(cli("budget", "--json", *url).out)[0]["fraction_left"] < 1
        assert "s/m" in cli("budget", *url).out
        assert json.loads(cli("rollup", "s", "m", *url, "--format", "jsonl").out)["stats"]["count"]["value"] == [2, 0]


def test_send_reports_rejected_rows_by_their_line_in_the_file(cli, ledger):
    Path("events.csv").write_text("user,region,v\n" + "ann,eu,1\n" * 600_000 + "bob,eu,much\n")
    with served(ledger, live_spec(value="v")) as service:
        result = cli("send", "s", "events.csv", "--url", service.url)
    assert (result.code, result.out) == (2, "600,000 accepted, 0 late, 0 skipped, 1 rejected\n")
    assert "events.csv: line 600002: v:" in result.err


def test_an_unknown_stream_is_named_with_those_that_exist(cli, ledger):
    with served(ledger, live_spec()) as service:
        result = cli("subscribe", "typo", "--url", service.url)
    assert result.code == 2
    assert "no stream 'typo' is served here, only s" in result.err


def test_a_service_that_is_not_there_is_a_failure(cli):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        result = cli("subscribe", "s", "--url", f"127.0.0.1:{closed.getsockname()[1]}", "--retry-for", "0")
    assert result.code == 1
    assert "no answer from http://127.0.0.1" in result.err


def test_serve_refuses_an_open_address_a_busy_port_and_a_finished_period(cli):
    write_spec("spec.toml")
    assert "without tokens" in cli("serve", "spec.toml", "--host", "0.0.0.0").err
    with socket.create_server(("127.0.0.1", 0)) as busy:
        result = cli("serve", "spec.toml", "--port", busy.getsockname()[1])
    assert (result.code, "choose another --port" in result.err) == (1, True)
    assert "budget.period: ended at 2024-01-11" in cli("serve", "spec.toml", "--port", "0", "--state", "memory").err


def test_subscribe_gives_one_csv_table_also_with_a_metric_that_was_removed(cli, ledger):
    def spec(*fields):
        metrics = {name: {"window": "0.2s", "by": [name], "keys": {name: ["007"]}, "share": 0.1} for name in fields}
        return live_spec(metrics=metrics, budget={"start": start})

    start = datetime.now(UTC).isoformat(timespec="seconds")
    with served(ledger, spec("old", "region")) as service:
        service.releases(1, metric="old")
    with served(ledger, spec("region", "page")) as service:
        service.releases(1, metric="page")
        command = ["subscribe", "s", "--url", service.url, "--format", "csv", "--no-follow"]
        rows = list(csv.DictReader(cli(*command).out.splitlines()))
        one = cli(*command, "--metric", "region").out
    assert {(row["metric"], row["old"], row["region"], row["page"], row["stat"]) for row in rows} == {
        ("old", "007", "", "", "count"),
        ("region", "", "007", "", "count"),
        ("page", "", "", "007", "count"),
    }
    assert one.startswith("stream,metric,start,end,status,region,stat,index,value,low,high,kept,caveats\ns,region,")


def test_serve_warns_of_proxies_at_the_start_unless_it_has_tokens(cli, monkeypatch):
    arguments = ["serve", write_spec("spec.toml"), "--port", "0", "--state", "memory"]
    assert "through a proxy" in cli(*arguments).err
    monkeypatch.setenv("STREAM_DP_READ_TOKENS", "read")
    assert "proxy" not in cli(*arguments).err
    assert "not an origin" in cli(*arguments, "--allow-origin", "shop.example").err


@pytest.mark.parametrize(
    ("metrics", "summary"),
    [({"m": {}}, "1 accepted, 2 late"), ({"m": {}, "n": {"window": "100s"}}, "3 accepted, 0 late")],
)
def test_rows_that_miss_any_window_fail_send(cli, redis, tmp_path, metrics, summary):
    (tmp_path / "events.ndjson").write_bytes(ndjson(events(2, at=5) + events(1, at=25)))
    with stepped(redis, served_spec(metrics), seconds=25) as service, service.listening() as http:
        result = cli("send", "s", "events.ndjson", "--url", http.base_url)
    assert (result.code, summary in result.out, "2 rows came after a window" in result.err) == (2, True, True)
