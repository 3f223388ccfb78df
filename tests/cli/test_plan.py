import json
import subprocess
import sys

import pytest

from tests.support.specs import write_spec


def test_the_json_gives_windows_and_noise_for_the_specs_rule(cli):
    write_spec("spec.toml", budget={"period": "30d", "threshold_delta": 0}, max_keys=4, max_events=2)
    metric = json.loads(cli("plan", "spec.toml", "--json").out)["metrics"]["m"]
    assert metric["windows"] == 30
    assert metric["stddev"]["count"] == pytest.approx(4 * 23.13952, rel=1e-5)


def test_a_better_rule_and_a_large_epsilon_are_pointed_out(cli):
    write_spec("spec.toml", budget={"composition": "basic", "epsilon": 11})
    result = cli("plan", "spec.toml", "--verbose")
    assert 'composition = "gaussian" is better' in result.err
    assert "above 10" in result.err
    assert "▶ basic" in result.out


def test_discovery_says_how_many_users_a_key_needs(cli):
    write_spec("spec.toml", by=["k"], discover=True)
    assert "95% of the time with" in cli("plan", "spec.toml", "--verbose").out


@pytest.mark.parametrize("mode", [{"max_windows": 3}, {"cumulative": True}], ids=str)
def test_a_mode_that_spans_the_period_is_explained(cli, mode):
    write_spec("spec.toml", **mode)
    told = " ".join(cli("plan", "spec.toml", "--verbose").out.split())
    assert "charged with the first release" in told
    assert "Late windows can run low" in told


@pytest.mark.parametrize("args", [["--help"], ["run", "--help"], ["plan", "spec.toml"]])
def test_help_and_plan_load_neither_ray_nor_numba(tmp_path, args):
    write_spec(tmp_path / "spec.toml")
    command = [sys.executable, "-X", "importtime", "-m", "stream_dp", *args]
    lines = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stderr.splitlines()
    loaded = {line.rpartition("|")[2].strip() for line in lines}
    assert "typer" in loaded
    assert not loaded & {"ray", "numba", "pyarrow", "opendp"}


def test_automatic_bounds_are_planned_for_users_of_each_activity(cli):
    budget = {"period": "30d", "threshold_delta": 0}
    write_spec("spec.toml", budget=budget, bounds="auto", by=["k"], keys={"k": [1, 2]}, max_keys=4)
    metric = json.loads(cli("plan", "spec.toml", "--json").out)["metrics"]["m"]
    # Fixed bounds of one event give 23.14, and 11% of an even charge goes to looks.
    one = 23.13952 / 0.89**0.5
    assert (metric["mode"], set(metric["rules"])) == ("auto", {"gaussian", "zcdp"})
    assert metric["activity"]["1 event in every window"]["count"] == pytest.approx(one, rel=1e-5)
    assert metric["activity"]["10 events on each of 10 keys"]["count"] == pytest.approx(1000**0.5 * one, rel=1e-5)
    # A check costs 4.5% of an even charge.
    assert metric["check_stddev"] == pytest.approx(23.13952 / 0.045**0.5, rel=1e-4)
    printed = cli("plan", "spec.toml", "--verbose").out
    assert "1 event in one window of 10" in printed
    assert "σ = 109 users" in printed
    assert "436 users" in cli("plan", "spec.toml").out


@pytest.mark.parametrize("stat", ["mean", "median", "variance"])
@pytest.mark.parametrize(("max_events", "warned"), [(1, False), (100, True)])
def test_an_interval_that_covers_most_of_what_is_possible_is_warned_of(cli, stat, max_events, warned):
    write_spec("spec.toml", budget={"epsilon": 4}, stats=[stat], value="x", range=[0, 9], max_events=max_events)
    result = cli("plan", "spec.toml", "--json")
    assert json.loads(result.out)["metrics"]["m"]["typical_events"] == 1000
    assert (f"the interval of {stat} covers most of what is possible" in result.err) == warned


@pytest.mark.parametrize(("max_events", "suggested"), [(1, False), (10, True)])
def test_users_is_suggested_as_the_gate_where_it_needs_far_fewer(cli, max_events, suggested):
    write_spec("users.toml", by=["k"], discover=True, stats=["users"])
    needed = json.loads(cli("plan", "users.toml", "--json").out)["metrics"]["m"]["discovery"]["users_50"]
    write_spec("spec.toml", by=["k"], discover=True, max_events=max_events)
    assert (f'{needed} with "users" in place of "count"' in cli("plan", "spec.toml").err) == suggested
