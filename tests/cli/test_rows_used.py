"""`run` tells the operator how many rows each metric used, and why it left out the others."""

from pathlib import Path

import pytest

from tests.support.specs import write_spec

OS = {"by": ["os"], "keys": {"os": ["ios", "android"]}}


@pytest.fixture
def run(cli):
    def invoke(rows, metrics, *args, end="2024-01-02"):
        lines = (f"u{user},{row if ',' in row else f'2024-01-01,{row},1'}\n" for user, row in enumerate(rows))
        Path("events.csv").write_text("user,time,os,ms\n" + "".join(lines))
        write_spec("spec.toml", metrics)
        return cli("run", "spec.toml", "events.csv", "--from", "2024-01-01", "--to", end, "--state", "memory", *args)

    return invoke


def test_every_row_in_range_is_used_or_left_out_for_one_reason(run):
    strict = OS | {"window": "2d", "where": {"os": ["ios", "web"]}, "value": "ms", "range": [0, 9], "stats": ["sum"]}
    rows = 5 * ["ios"] + 4 * ["android"] + 3 * ["2024-01-02,ios,"] + 2 * ["web"] + ["2024-01-03,ios,1"]
    result = run(rows, {"all": {}, "strict": strict}, end="2024-01-04")
    assert (result.code, "warning: metrics" in result.err) == (0, False)
    assert "all: used 15 rows\n" in result.err
    assert (
        "strict: used 5 rows; left out 1 in windows that this run does not release, 4 that fail `where`, "
        "3 with no value in ms, 2 with no listed key in os\n"
    ) in result.err


@pytest.mark.parametrize("metric", [OS, {"where": {"os": ["ios"]}}], ids=["key", "where"])
def test_a_minority_of_near_misses_is_a_warning_that_quotes_one_unless_the_job_is_unattended(run, metric):
    rows = 11 * ["ios"] + 9 * ["iOS"]
    watched, unattended = run(rows, {"m": metric}), run(rows, {"m": metric}, "--allow-empty")
    assert (watched.code, unattended.code) == (0, 0)
    assert "m: used 11 rows; left out 9 " in watched.err
    assert "the input has 'iOS' where the spec lists 'ios'" in watched.err
    assert ("only in spelling" in unattended.err, "iOS" in unattended.err) == (True, False)


def test_a_databases_words_for_true_and_false_are_near_misses_of_a_list_of_truths_alone(run):
    stopped = run(["t", "t", "f"], {"m": {"by": ["os"], "keys": {"os": [True, False]}}})
    assert (stopped.code, "the input has 't' where the spec lists 'true'" in stopped.err) == (2, True)
    numbers = run(["y", "y", "2"], {"m": {"by": ["os"], "keys": {"os": [1, 2]}}})
    assert (numbers.code, "the input has" in numbers.err) == (0, False)
