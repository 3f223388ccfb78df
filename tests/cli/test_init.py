import json
import tomllib
from pathlib import Path

import pytest

SAMPLE = "Country,userId,latency_ms,created_at\nGB,secret,123,2024-01-01T10:00:00Z\n"


def test_the_spec_runs_once_the_range_is_filled_in(cli):
    Path("page views.csv").write_text(SAMPLE)
    text = cli("init", "page views.csv").out
    assert not any(value in text for value in ("GB", "secret", "123", "2024"))
    Path("spec.toml").write_text(text)
    assert "metrics.daily.range: must be two numbers" in cli("plan", "spec.toml").err

    Path("spec.toml").write_text(text.replace("= []", "= [0, 500]"))
    span = ["--from", "2024-01-01", "--to", "2024-01-02"]
    result = cli("run", "spec.toml", "page views.csv", *span, "--state", "memory", "--ray", "none", "--format", "jsonl")
    assert (result.code, json.loads(result.out)["stream"]) == (0, "page_views")
    assert {"bounds", "remember", "threshold"} <= json.loads(result.out).keys()


@pytest.mark.parametrize(
    ("header", "user", "candidates"),
    [
        ("x,y", "", None),
        ("store_id,basket_id,household_id", "", "household_id, store_id, basket_id"),
        ("flight,tailnum", "", "tailnum"),
        ("id,user_id,email", "", "user_id, email, id"),
        ("user_agent,new_user", "", "user_agent, new_user"),
        ("id,user_agent,user.country,user.id", "user.id", None),
        ("store_id,CustomerID", "CustomerID", None),
        ("User ID", "User ID", None),
    ],
)
def test_the_user_is_left_blank_unless_exactly_one_field_plainly_names_a_person(cli, header, user, candidates):
    Path("a.csv").write_text(header + "\n")
    text = cli("init", "a.csv").out
    assert tomllib.loads(text)["stream"]["user"] == user
    assert f"# Candidates: {candidates}\nuser =" in text if candidates else "Candidates" not in text


@pytest.mark.parametrize("row", ["ann 2024-01-01 5", "ann 2024-01-01 secret,5"])
def test_a_header_of_words_between_spaces_is_not_taken_for_a_field(cli, row):
    Path("a.csv").write_text(f"user time value\n{row}\n{row}\n")
    result = cli("init", "a.csv")
    assert (result.out, "convert the file to CSV" in result.err) == ("", True)


def test_field_names_cannot_add_to_the_spec(cli):
    name = 'user "\n[evil]\x1b\x7f'
    Path("a.ndjson").write_text(json.dumps({name: 1, "país region": 2}) + "\n")
    spec = tomllib.loads(cli("init", "a.ndjson").out)
    assert set(spec) == {"stream", "budget", "metrics"}
    assert (spec["stream"]["user"], spec["metrics"]["daily"]["by"]) == (name, ["país region"])


def test_an_existing_spec_is_not_overwritten(cli):
    assert cli("init", "-o", "spec.toml").code == 0
    Path("spec.toml").write_text("mine")
    assert (cli("init", "-o", "spec.toml").code, Path("spec.toml").read_text()) == (2, "mine")
