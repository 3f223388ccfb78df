"""Parquet and SQL get each release exactly once."""

import hashlib
import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import pytest

from stream_dp import Release, estimate
from stream_dp.filesystem import open_filesystem
from tests.export.rows import expected
from tests.support.exports import exported, query, withheld
from tests.support.ledgers import stored_releases
from tests.support.processes import PROGRAM, wait_for
from tests.support.served import live_spec, served

ZIPS = ["007", "1e3", "=SUM(A1)", "Zoë's;\t\\N --"]
METRICS = {
    "cells": {
        "by": ["zip", "os"],
        "keys": {"zip": ZIPS, "os": ["ios", "web"]},
        "totals": [["zip"], []],
        "value": "v",
        "range": [0, 10],
        "stats": ["count", "mean", "histogram"],
    },
    "found": {"by": ["page"], "discover": True},
    # Its share pays for a few windows only.
    "greedy": {"epsilon": 0.2, "delta": 1e-7},
}
ROOT = Path(__file__).parents[2]


def into(*kinds):
    return pytest.mark.parametrize("destination", kinds, indirect=True)


@into("folder", "s3", "sqlite", "postgres")
def test_releases_arrive_once_with_their_totals_their_times_and_their_keys_as_text(cli, release, destination):
    documents = release(1, 2, metrics=METRICS)
    assert "exported 6 new releases of s" in cli("export", "s", "--to", destination).err
    documents += release(3, 10, metrics=METRICS)
    assert "exported 24 new releases of s; the destination has 30" in cli("export", "s", "--to", destination).err
    assert "exported 0 new" in cli("export", "s", "--to", destination).err
    for metric in METRICS:
        assert exported(destination, metric) == expected(documents, metric)
    first = exported(destination, "cells")[:13]
    assert [row["zip"] for row in first[8:]] == [*ZIPS, None]
    assert {(row["start"], row["end"]) for row in first} == {tuple(datetime(2024, 1, d, tzinfo=UTC) for d in (1, 2))}
    kept_back = [(each["sequence"], "greedy", each["reason"]) for each in documents if each["status"] == "withheld"]
    assert [(row["sequence"], row["metric"], row["reason"]) for row in withheld(destination)] == kept_back != []


@into("folder", "postgres")
def test_estimates_have_tables_of_their_own_and_go_on_from_the_whole_history(cli, release, destination):
    auto = {"by": ["zip"], "keys": {"zip": ZIPS}, "totals": [[]], "bounds": "auto"}
    metrics, documents = METRICS | {"auto": auto, "rolling": {"window": "3d", "every": "1d"}}, []
    for days in ((1, 4), (5, 10)):
        documents += release(*days, metrics=metrics)
        assert cli("export", "s", "--to", destination, "--estimates").code == 0
    cli("export", "s", "--to", destination)
    estimates = [each.to_dict() for each in estimate(map(Release, documents))]
    for metric in metrics:
        assert exported(destination, metric, "s_estimates") == expected(estimates, metric)
        assert exported(destination, metric) == expected(documents, metric)
    assert {"count_change", "count_kept"} <= exported(destination, "auto", "s_estimates")[0].keys()


@into("folder", "sqlite", "postgres")
def test_an_amended_metric_keeps_its_table_which_gains_columns(cli, release, destination):
    first = {"by": ["zip"], "keys": {"zip": ZIPS}}
    second = {"by": ['50% "off"'], "keys": {'50% "off"': ["yes"]}, "value": "v", "range": [0, 9], "stats": ["sum"]}
    documents = release(1, 2, **first)
    cli("export", "s", "--to", destination)
    documents += release(3, 4, "--amend", **second)
    assert cli("export", "s", "--to", destination).code == 0
    rows = exported(destination, "m")
    assert rows == expected(documents, "m")
    assert [row["revision"] for row in rows] == [1] * 8 + [2] * 2
    for day in (5, 6):
        [*_, vector] = release(day, day, "--amend", value="w", dimensions=2, max_norm=1, stats=["sum"])
        cli("export", "s", "--to", destination)
        last = exported(destination, "m")[-1]
        assert (last["sum"], [last["sum_list"]], last["revision"]) == (None, vector["stats"]["sum"]["value"], 3)


@into("s3")
def test_an_upload_that_was_left_empty_is_made_again(cli, release, destination):
    documents = release(1, 2)
    filesystem, root = open_filesystem(destination)
    filesystem.open_output_stream(f"{root}/s/m/000000000001.parquet").close()
    assert cli("export", "s", "--to", destination).code == 0
    assert exported(destination, "m") == expected(documents, "m")


def test_a_service_gives_the_same_estimates_as_its_ledger(cli, ledger, redis):
    with served(ledger, live_spec("0.5s", budget={"epsilon": 1})) as service:
        service.releases(3)
        assert cli("export", "s", "--to", "asked", "--estimates", "--url", service.url).code == 0
    cli("export", "s", "--to", "read", "--estimates", "--redis", redis.url)
    asked, read = (exported(folder, "m", "s_estimates") for folder in ("asked", "read"))
    assert asked == read[: len(asked)]
    assert "count_change" in asked[5]


# Kills itself just after the Nth write: a file that is full but has no name yet, or rows that are not committed.
DYING = """
import os, signal, sys
from stream_dp.cli.main import main
from stream_dp.export import exporter

exporter._BATCH_RELEASES, left = 4, int(sys.argv.pop(1))

def count(*_):
    global left
    left -= 1
    if not left:
        os.kill(os.getpid(), signal.SIGKILL)

if "://" in sys.argv[-1]:
    from stream_dp.export import sql
    insert, sql._insert = sql._insert, lambda *args: (insert(*args), count())
else:
    os.fsync = lambda descriptor: os.path.isfile(f"/dev/fd/{descriptor}") and count()
main()
"""


@into("folder", "sqlite", "postgres")
@pytest.mark.long
def test_an_exporter_that_is_killed_in_mid_write_leaves_whole_releases_and_resumes(cli, release, destination):
    metrics = {"a": METRICS["cells"], "b": {}}
    documents, sizes = release(1, 10, metrics=metrics), []
    for writes in (2, 3, 4):
        command = [sys.executable, "-c", DYING, str(writes), "export", "s", "--to", destination]
        assert subprocess.run(command, timeout=120).returncode == -9
        if writes > 2:
            rows = exported(destination, "a")
            assert rows == expected(documents[: rows[-1]["sequence"]], "a")
            sizes.append(len(rows))
    assert 0 < sizes[0] < sizes[1] < 130
    assert cli("export", "s", "--to", destination).code == 0
    for metric in metrics:
        assert exported(destination, metric) == expected(documents, metric)
    assert not list(Path().rglob(".partial*"))


@into("postgres")
@pytest.mark.long
def test_two_followers_of_a_service_ride_out_a_restart_of_the_database(ledger, postgres, destination):
    def latest():
        if query(destination, "SELECT 1 FROM pg_tables WHERE tablename = 's_m'"):
            return exported(destination, "m")[-1]["sequence"]
        return 0

    with served(ledger, live_spec("0.5s"), tokens={"STREAM_DP_READ_TOKENS": "read"}) as service:
        command = [*PROGRAM, "export", "s", "--to", destination, "--url", service.url, "--follow"]
        followers = [subprocess.Popen(["env", "STREAM_DP_TOKEN=read", *command]) for _ in range(2)]
        try:
            wait_for(lambda: latest() > 3)
            postgres.stop()
            before = len(stored_releases(ledger))
            wait_for(lambda: len(stored_releases(ledger)) > before + 2)
            postgres.start()
            wait_for(lambda: latest() > before + 4)
        finally:
            for follower in followers:
                follower.terminate()
        assert [follower.wait(60) for follower in followers] == [0, 0]
        assert exported(destination, "m") == expected(stored_releases(ledger)[: latest()], "m")


@into("postgres")
def test_rows_that_the_database_refuses_stop_the_export_at_their_release(cli, release, destination):
    documents = release(1, 1)
    cli("export", "s", "--to", destination)
    documents += release(2, 2)
    query(destination, "ALTER TABLE s_m ADD CONSTRAINT first_only CHECK (sequence = 1)")
    result = cli("export", "s", "--to", destination)
    assert (result.code, "first_only" in result.err) == (1, True)
    query(destination, "ALTER TABLE s_m DROP CONSTRAINT first_only")
    cli("export", "s", "--to", destination)
    assert exported(destination, "m") == expected(documents, "m")


@into("folder", "sqlite")
def test_a_destination_that_another_ledger_filled_is_refused(cli, release, redis, destination):
    documents = release(1, 2)
    cli("export", "s", "--to", destination)
    redis.client.flushall()
    for last_day in (1, 3):
        release(1, last_day)
        result = cli("export", "s", "--to", destination)
        assert (result.code, "release 2 that is not this ledger's" in result.err) == (2, True)
    assert exported(destination, "m") == expected(documents, "m")


@into("sqlite", "postgres")
def test_awkward_names_neither_collide_nor_touch_a_table_that_is_not_ours(cli, release, destination):
    fields = ["sequence", "Count", 'a "b" %s :c', "x" * 70 + "1", "x" * 70 + "2"]
    metrics = {name: {"by": fields, "keys": {field: [f"{name} {n}"] for n, field in enumerate(fields)}}
               for name in ("a.b", "A-b", "mine", "y" * 64)}  # fmt: skip
    query(destination, "CREATE TABLE s_mine AS SELECT 1 AS mine")
    release(1, 1, metrics=metrics)
    cli("export", "s", "--to", destination)
    release(2, 2, metrics=metrics)
    assert cli("export", "s", "--to", destination).code == 0
    tables = query(destination, "SELECT DISTINCT metric, table_name FROM stream_dp_releases")
    assert len({each["table_name"] for each in tables}) == len(tables) == 4
    for each in tables:
        for row in (rows := query(destination, f"SELECT * FROM {each['table_name']}")):
            keys = [value for value in row.values() if isinstance(value, str)]
            assert keys == [f"{each['metric']} {n}" for n in range(5)]
            assert (row["key_sequence"], row[fields[2]]) == (keys[0], keys[2])
        assert len(rows) == 2
    assert query(destination, "SELECT * FROM s_mine") == [{"mine": 1}]


@into("postgres")
def test_the_grafana_query_draws_the_example_stream_at_its_windows_own_times(cli, redis, destination):
    spec = (ROOT / "deploy/telemetry.toml").read_text().replace("[budget]", 'time = "t"\n[budget]\nstart = 2024-01-01')
    Path("spec.toml").write_text(spec)
    Path("events.csv").write_text("user,t,region,latency_ms\nann,2024-01-01T00:01:00Z,asia,5\n")
    options = ["--from", "2024-01-01", "--to", "2024-01-01T00:20:00Z", "--ray", "none", "--format", "jsonl"]
    lines = cli("run", "spec.toml", "events.csv", *options, "--redis", redis.url, "--new-budget").out.splitlines()
    cli("export", "telemetry", "--to", destination, "--redis", redis.url)
    # As Grafana expands its macro.
    between = "\"end\" BETWEEN '2024-01-01T00:08:00Z' AND '2024-01-01T00:16:00Z'"
    text = (ROOT / "deploy/monitoring/grafana/queries/releases.sql").read_text()
    rows = query(destination, text.replace('$__timeFilter("end")', between))
    assert {(row["time"], row["metric"]): row["count"] for row in rows} == {
        (datetime(2024, 1, 1, 0, minute, tzinfo=UTC), region): count
        for minute, document in ((10, json.loads(lines[1])), (15, json.loads(lines[2])))
        for region, count in zip(document["keys"]["region"], document["stats"]["count"]["value"], strict=True)
    }


def test_a_wrong_destination_or_stream_is_explained_and_no_password_is_shown(cli, release, postgres, monkeypatch):
    release(1, 1)
    Path("file").write_text("")
    for arguments, code, words in [
        (["s", "--to", "ftp://127.0.0.1/x"], 2, "a folder, or a URL"),
        (["s", "--to", "out.db"], 2, "sqlite:///out.db"),
        (["s", "--to", "sqlite://"], 2, "sqlite:///FILE"),
        (["s", "--to", "file"], 1, "file/s cannot be written"),
        (["s", "--to", "out", "--cursor", "c"], 2, "hold their own position"),
        (["s", "--to", "out", "--kafka-option", "a=b"], 2, "need --to kafka://"),
        (["s", "--to", postgres.url.replace("@", ":hunter2@") + "/absent"], 1, '"absent" does not exist'),
        (["s", "--to", "postgresql://me:hunter2@127.0.0.1:port/x"], 2, "postgresql://USER@"),
        (["typo", "--to", "out"], 2, "no stream 'typo'"),
    ]:
        result = cli("export", *arguments, "--retry-for", "0")
        assert (result.code, words in result.err, "hunter2" in result.err) == (code, True, False), result.err
    monkeypatch.setitem(sys.modules, "sqlalchemy", None)
    monkeypatch.delitem(sys.modules, "stream_dp.export.sql")
    assert "pip install 'stream-dp[sql]'" in cli("export", "s", "--to", "sqlite:///out.db").err


@into("sqlite", "postgres")
def test_a_key_named_like_a_statistic_or_a_system_column_gets_a_prefix(cli, release, destination):
    release(1, 1, by=["Count", "xmin"], keys={"Count": ["1"], "xmin": ["0"]})
    assert cli("export", "s", "--to", destination).code == 0
    [row] = query(destination, "select * from s_m")
    assert (row["key_Count"], row["xmin" if "sqlite" in destination else "key_xmin"]) == ("1", "0")
    assert isinstance(row["count"], float)


@into("sqlite")
def test_a_table_in_which_such_a_key_took_the_statistics_name_is_mended(cli, release, destination):
    spec = {"by": ["Count"], "keys": {"Count": ["1"]}}
    release(1, 1, **spec)
    cli("export", "s", "--to", destination)
    with closing(sqlite3.connect(destination.removeprefix("sqlite:///"))) as database:
        # The names that commit 29ac06a gave them.
        database.execute(f"alter table s_m rename column count to count_{hashlib.sha256(b'count/').hexdigest()[:8]}")
        database.execute("alter table s_m rename column key_Count to Count")
    documents = release(1, 2, **spec)
    assert cli("export", "s", "--to", destination).code == 0
    found = [(row["key_Count"], row["count"]) for row in query(destination, "select * from s_m order by sequence")]
    assert found == [("1", each["stats"]["count"]["value"][0]) for each in documents]
