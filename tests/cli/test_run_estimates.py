import json
from pathlib import Path

import stream_dp
from tests.support.specs import write_spec

NUMBER = {"value": "x", "range": [0, 9], "by": ["k"]}
METRICS = {
    "plain": {},
    "rolling": {"window": "3d", "every": "1d"},
    "automatic": NUMBER | {"keys": {"k": ["a"]}, "stats": ["count", "variance"], "bounds": "auto", "totals": [[]]},
    "nothing_shown": NUMBER | {"discover": True, "stats": ["count", "sum", "p90"], "totals": [[]]},
    "no_level_shown": {"by": ["k", "x"], "discover": True, "totals": [["k"]]},
}


def test_a_run_of_one_day_estimates_from_the_days_that_earlier_runs_released(cli):
    Path("events.csv").write_text("user,time,k,x\nann,2024-01-02T10:00:00Z,a,1\nbob,2024-01-06T10:00:00Z,a,2\n")
    write_spec("spec.toml", METRICS)

    def run(start, *args):
        result = cli("run", "spec.toml", "events.csv", "--from", start, "--to", "2024-01-07", "--state", "state", *args)
        assert result.code == 0, result.err
        return result.out

    stored = [stream_dp.Release.from_json(line) for line in run("2024-01-01", "--format", "jsonl").splitlines()]
    expected = [each.to_dict() for each in stream_dp.estimate(stored)]
    found = [json.loads(line) for line in run("2024-01-04", "--format", "jsonl", "--estimates").splitlines()]
    assert found[-len(METRICS) :] == expected[-len(METRICS) :]
    assert "s/plain  2024-01-06T00:00:00Z to 2024-01-07T00:00:00Z  estimated" in run("2024-01-06", "--estimates")
