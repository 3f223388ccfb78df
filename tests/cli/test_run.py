import csv
import gzip
import io
import json
import re
import sys
import time
from datetime import date, timedelta
from pathlib import Path

import pytest

from tests.support.specs import write_spec

EXACT = {"epsilon": 1e9}
KEYS = {"by": ["region"], "keys": {"region": ["eu", "us"]}}
ROWS = "user,time,region\nann,2024-01-01T10:00:00Z,eu\nbob,2024-01-01T11:00:00Z,eu\nbob,2024-01-02T11:00:00Z,us\n"


@pytest.fixture
def run(cli):
    def invoke(*args, rows=ROWS, start="2024-01-01", end="2024-01-03", ledger=("--state", "state"), **spec):
        Path("events.csv").write_text(rows)
        write_spec("spec.toml", **(KEYS | spec))
        return cli("run", "spec.toml", "events.csv", "--from", start, "--to", end, "--ray", "none", *ledger, *args)

    return invoke


def releases(result):
    return [json.loads(line) for line in result.out.splitlines()]


def budgets(cli):
    return json.loads(cli("budget", "--json", "--state", "state").out)


def test_each_window_is_one_json_line_in_the_documented_shape(run):
    result = run("--format", "jsonl", budget=EXACT)
    first, second = releases(result)
    assert result.code == 0
    assert [[round(n) for n in each["stats"]["count"]["value"]] for each in (first, second)] == [[2, 0], [0, 1]]
    assert set(first.pop("stats")["count"]) == {"value", "low", "high", "stddev"}
    assert set(first.pop("budget")) == {"name", "epsilon", "delta", "epsilon_spent", "fraction_left"}
    assert first == {
        "version": 1,
        "sequence": 1,
        "stream": "s",
        "metric": "m",
        "start": "2024-01-01T00:00:00Z",
        "end": "2024-01-02T00:00:00Z",
        "status": "published",
        "noise": "gaussian",
        "keys": {"region": ["eu", "us"]},
    }


def test_a_second_run_from_another_folder_prints_the_same_and_charges_nothing(run, cli, monkeypatch, tmp_path):
    first = run("--format", "jsonl", ledger=())
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    second = run("--format", "jsonl", ledger=(), rows=ROWS + "cy,2024-01-01T12:00:00Z,us\n")
    assert second.out == first.out != ""
    assert "created budget s" in first.err
    assert "2 of 2 windows were already published" in second.err
    assert json.loads(cli("budget", "--json").out)[0]["fraction_left"] == 0.8


def test_releases_go_out_by_window_end_and_then_by_name(run):
    metrics = {"z": {}, "two_days": {"window": "2d"}, "a": {}}
    found = [(r["sequence"], r["metric"], r["end"][8:10]) for r in releases(run("--format", "jsonl", metrics=metrics))]
    assert found == [(1, "a", "02"), (2, "z", "02"), (3, "a", "03"), (4, "two_days", "03"), (5, "z", "03")]


CALENDAR = {"metrics": {"daily": {}, "weekly": {"window": "1w"}, "monthly": {"window": "1mo"}}}
YEAR = {"budget": EXACT | {"period": "1y"}}
EVERY_DAY = "user,time,region\n" + "".join(f"u{day},{date(2024, 1, 1) + timedelta(day)},eu\n" for day in range(90))


def counts(result, metric):
    found = (each for each in releases(result) if each["metric"] == metric)
    return {each["start"][5:10]: round(each["stats"]["count"]["value"][0]) for each in found}


def test_each_metric_releases_the_windows_that_lie_wholly_in_the_range_and_the_rest_wait(run):
    first = run("--format", "jsonl", rows=EVERY_DAY, start="2024-01-20", end="2024-02-10", **CALENDAR, **YEAR)
    assert (len(counts(first, "daily")), counts(first, "weekly")) == (21, {"01-22": 7, "01-29": 7})
    assert counts(first, "monthly") == {}
    assert re.search("weekly: left .* 2024-01-15T.* to 2024-01-22T.* and 2024-02-05T.* to 2024-02-12T", first.err)
    assert re.search("monthly: left .* 2024-01-01T.* to 2024-02-01T.* and 2024-02-01T.* to 2024-03-01T", first.err)
    assert "daily: left" not in first.err
    later = run("--format", "jsonl", rows=EVERY_DAY, start="2024-01-01", end="2024-03-01", **CALENDAR, **YEAR)
    assert (counts(later, "monthly"), set(counts(later, "weekly").values())) == ({"01-01": 31, "02-01": 29}, {7})


def test_a_range_on_no_metrics_grid_is_an_error(run):
    result = run("--metric", "weekly", "--metric", "monthly", start="2024-01-03", end="2024-03-03", **CALENDAR, **YEAR)
    assert (result.code, result.out, "off the grid" in result.err) == (2, "", True)


def test_a_metric_that_is_not_chosen_needs_no_field_and_keeps_its_share(run, cli):
    metrics = {"a": {}, "b": {"value": "absent", "range": [0, 1]}}
    result = run("--metric", "a", "--format", "jsonl", metrics=metrics)
    assert [each["metric"] for each in releases(result)] == ["a", "a"]
    # Two of ten windows, of one of two equal shares.
    assert budgets(cli)[0]["fraction_left"] == pytest.approx(0.9)
    assert "--metric 'c' is not in spec.toml" in run("--metric", "c", metrics=metrics).err


def test_relative_times_follow_the_clock(run, monkeypatch):
    monkeypatch.setattr(time, "time_ns", lambda: (1_704_067_200 + 2 * 86_400 + 3600) * 10**9)
    assert counts(run("--format", "jsonl", start="-2d", end="yesterday", budget=EXACT), "m") == {"01-01": 2}
    assert counts(run("--format", "jsonl", start="yesterday", end="today", budget=EXACT), "m") == {"01-02": 0}


@pytest.mark.parametrize("name", ["empty.csv", "empty.jsonl.gz", "-"])
def test_a_job_can_stop_at_an_input_with_no_bytes_and_still_release_one_with_no_rows(run, cli, monkeypatch, name):
    Path("empty.csv").touch()
    Path("empty.jsonl.gz").write_bytes(gzip.compress(b""))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO()))
    stopped = run(name, "--allow-empty", "--require-input")
    assert (stopped.code, stopped.out, "has no bytes" in stopped.err, budgets(cli)) == (2, "", True, [])
    assert run("--allow-empty", "--require-input", rows="user,time,region\n").code == 0


def test_a_withheld_window_has_a_reason_and_exit_code_three(run):
    result = run("--format", "jsonl", end="2024-01-05", budget={"epsilon": 0.3, "delta": 0}, epsilon=0.1)
    assert result.code == 3
    assert [each["status"] for each in releases(result)] == ["published"] * 3 + ["withheld"]
    assert "is spent" in releases(result)[3]["reason"]
    assert not {"keys", "stats"} & releases(result)[3].keys()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rows": ROWS + "cy,soon,eu\n"}, "events.csv: line 5: time:"),
        ({"rows": ROWS + 'cy,2024-01-01T10:00:00Z,"eu\n' + ROWS[17:]}, "events.csv: line 5:"),
        ({"rows": "usr,time,region\nann,2024-01-01,eu\n"}, "user"),
        ({"rows": ""}, "Nothing was spent|empty"),
        ({"rows": "user,time,region\n"}, "no usable row"),
        ({"start": "2024-01-05", "end": "2024-01-06"}, "no usable row.*from 2024-01-01 to 2024-01-02"),
        ({"rows": ROWS.replace(",eu", ",EU")}, "the input has 'EU' where the spec lists 'eu'"),
        ({"where": {"region": ["asia"]}}, "none of 3 rows passes `where`"),
        ({"start": "2024-01-01T06:00"}, "--from .* is off the grid"),
        ({"end": "2024-01-12"}, "outside the budget's period"),
        ({"start": "2023-12-31"}, "outside the budget's period"),
        ({"end": "2099-01-01", "budget": {"period": "100y"}}, "is in the future"),
        ({"end": "2024-01-01"}, "must be before --to"),
        ({"start": "last week"}, "--from: 'last week' is not a time"),
        ({"stream": {"time": None}}, "stream.time: is missing"),
        ({"max_keys": 0}, "spec.toml: metrics.m.max_keys"),
    ],
)
def test_bad_input_stops_with_its_cause_and_writes_nothing(run, cli, change, message):
    result = run(**change)
    assert (result.code, result.out) == (2, "")
    assert re.search(message, result.err), result.err
    assert budgets(cli) == []


def test_a_missing_file_is_named(cli):
    write_spec("spec.toml")
    result = cli("run", "spec.toml", "nowhere.csv", "--from", "2024-01-01", "--to", "2024-01-02")
    assert result.code == 2
    assert "nowhere.csv" in result.err


def test_an_unattended_job_goes_on_past_bad_rows_and_empty_input(run):
    result = run("--skip-bad-rows", "--allow-empty", "--format", "jsonl", rows="user,time,region\ncy,soon,eu\n,1,eu\n")
    assert result.code == 0
    assert [each["keys"] for each in releases(result)] == [{"region": ["eu", "us"]}] * 2
    assert "1 with no user, 1 unreadable" in result.err


def test_a_dry_run_shows_and_spends_nothing(run, cli):
    result = run("--dry-run")
    assert (result.code, result.out, budgets(cli)) == (0, "", [])
    assert "read 3 rows" in result.err


def test_messages_hold_no_user_and_no_unlisted_key(run):
    rows = ROWS + "".join(f"secret-user,2024-01-01T10:00:00Z,secret-key-{i}\n" for i in range(9)) + "secret-user,x,y\n"
    result = run("--skip-bad-rows", rows=rows)
    assert "9 of 12 rows lack a listed key" in result.err
    assert "secret" not in result.err + result.out


def test_a_changed_definition_is_refused_by_name(run):
    run()
    result = run(max_events=2)
    assert result.code == 2
    assert "spec.toml: metrics.m.max_events: is 2, but the ledger pinned 1" in result.err


def test_ones_own_redis_needs_leave_to_create_a_budget(run, redis):
    refused = run(ledger=("--redis", redis.url))
    assert (refused.code, redis.client.dbsize()) == (2, 0)
    assert "--new-budget" in refused.err
    assert run(ledger=("--redis", redis.url, "--new-budget")).code == 0
    assert run(ledger=("--redis", redis.url)).code == 0


def test_an_unreachable_redis_is_a_failed_service_and_its_password_is_not_shown(run, redis):
    redis.kill()
    result = run(ledger=("--redis", redis.url.replace("//", "//:hunter2@")))
    assert (result.code, result.out) == (1, "")
    assert "not available" in result.err
    assert "hunter2" not in result.err


def test_a_trial_in_memory_warns_and_forgets(run):
    first, second = (run("--format", "jsonl", ledger=("--state", "memory")) for _ in range(2))
    assert "forgotten" in first.err
    assert releases(first)[0]["stats"] != releases(second)[0]["stats"]


def test_too_many_cells_stop_the_run_before_it_spends(run, cli):
    result = run("--max-cells", "1", "--shards", "1")
    assert (result.code, budgets(cli)) == (2, [])
    assert "--max-cells" in result.err


HOSTILE = ["=cmd|' /C calc'!A0", "@sum(1)", "\x1b[2Jclear", "\x9b31m", "[bold]x", "-5"]


@pytest.mark.parametrize("form", ["table", "csv", "jsonl"])
def test_keys_stay_text_in_every_format(run, form):
    rows = "user,time,region\n" + "".join(f"{key}{i},2024-01-01,{key}\n" for key in HOSTILE for i in range(9))
    result = run("--format", form, rows=rows, end="2024-01-02", keys=None, discover=True, budget=EXACT)
    assert not set("\x1b\x9b") & set(result.out)
    if form == "csv":
        found = {row["region"] for row in csv.DictReader(io.StringIO(result.out))}
        assert found == {"'=cmd|' /C calc'!A0", "'@sum(1)", r"\x1b[2Jclear", r"\x9b31m", "[bold]x", "-5"}
    elif form == "jsonl":
        assert releases(result)[0]["keys"]["region"] == sorted(HOSTILE)
    else:
        assert "[bold]x" in result.out


def test_every_statistic_prints_as_a_table_and_as_csv(run):
    metrics = {
        "one": {"value": "v", "range": [0, 4], "buckets": 2, "stats": ["sum", "variance", "histogram", "p95"]},
        "many": {"value": "w", "dimensions": 2, "max_norm": 5, "stats": ["sum"]},
    }
    options = {"rows": 'user,time,v,w\nann,2024-01-01,3,"[3,4]"\n', "metrics": metrics, "end": "2024-01-02"}
    rows = csv.DictReader(io.StringIO(run("--format", "csv", budget=EXACT, **options).out))
    found = {(row["metric"], row["stat"], row["index"]): round(float(row["value"])) for row in rows}
    assert found == {
        ("many", "sum", "0"): 3,
        ("many", "sum", "1"): 4,
        ("one", "sum", ""): 3,
        ("one", "variance", ""): 0,
        ("one", "histogram", "0.0"): 0,
        ("one", "histogram", "2.0"): 1,
        ("one", "p95", ""): 4,
    }
    assert "█" in run(budget=EXACT, **options).out


def test_stored_releases_roll_up_for_free(run, cli):
    run(budget=EXACT)
    before = budgets(cli)
    result = cli("rollup", "s", "m", "--by", "", "--state", "state", "--format", "jsonl")
    assert round(releases(result)[0]["stats"]["count"]["value"][0]) == 3
    assert budgets(cli) == before
    gap = cli("rollup", "s", "m", "--to", "2024-01-05", "--state", "state")
    assert gap.code == 2
    assert "2024-01-03T00:00:00Z has no release" in gap.err


def test_an_unattended_job_logs_nothing_from_its_input(run):
    result = run("--allow-empty", rows=ROWS.replace(",eu", ",E.U.") + "cy,1999-09-09,eu\n" * 9)
    assert (result.code, "only in spelling" in result.err) == (0, True)
    assert "E.U." not in result.err
    assert "1999" not in result.err


def test_one_user_with_endless_keys_cannot_stop_a_run_or_change_it(run):
    rows = ROWS + "".join(f"ann,2024-01-01,k{i % 3000}\n" for i in range(6000))
    rows += "".join(f"u{i},2024-01-01,eu\n" for i in range(50))
    result = run("--max-cells", "500", "--format", "jsonl", rows=rows, keys=None, discover=True, budget=EXACT)
    first = releases(result)[0]
    assert first["keys"] == {"region": ["eu"]}
    assert first["stats"]["count"]["value"][0] == pytest.approx(51, abs=0.2)
