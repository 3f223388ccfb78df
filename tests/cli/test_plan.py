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
    result = cli("plan", "spec.toml")
    assert 'composition = "gaussian" is better' in result.err
    assert "above 10" in result.err
    assert "▶ basic" in result.out


def test_discovery_says_how_many_users_a_key_needs(cli):
    write_spec("spec.toml", by=["k"], discover=True)
    assert "95% of the time with" in cli("plan", "spec.toml").out


@pytest.mark.parametrize("mode", [{"max_windows": 3}, {"cumulative": True}], ids=str)
def test_a_mode_that_spans_the_period_is_explained(cli, mode):
    write_spec("spec.toml", **mode)
    told = " ".join(cli("plan", "spec.toml").out.split())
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
