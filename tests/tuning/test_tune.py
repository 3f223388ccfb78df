import json
import math
import tomllib
from pathlib import Path

import numpy as np
import pytest
import tomlkit

from benchmarks.accuracy.flights import Flights, counts_spec
from examples.flights.run import flights_file
from stream_dp import plan
from tests.support.reference import bounded
from tests.support.specs import write_spec

SPEC = """\
# Kept as it is.
[stream]
name = "s"
user = "user"
time = "time"

[budget]
epsilon = 1
delta = 1e-6
period = "10d"

[metrics.m]
window = "1d"
by = ["key"]
keys.key = [0, 1, 2, 3]  # so is this
"""


def write_sample(days=10, users=400):
    """Each user sends three events to each of two keys, every day. Values lie from 20 to 30."""
    events = [(user, (user + n % 2) % 4, 20 + (user + n) % 11) for user in range(users) for n in range(6)]
    rows = [f"{user},2024-03-{day + 1:02},{key},{x},[{x}]\n" for day in range(days) for user, key, x in events]
    Path("sample.csv").write_text("user,time,key,x,vector\n" + "".join(rows))
    return [event[:2] for event in events]


def tuned(cli, *args):
    return json.loads(cli("tune", "spec.toml", "sample.csv", "--json", *args).out)["metrics"]["m"]


def test_it_prints_the_spec_with_its_comments_warns_and_leaves_no_ledger(cli, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(Path("state").absolute()))
    Path("spec.toml").write_text(SPEC + 'stats = ["count"]\n')
    write_sample()
    result = cli("tune", "spec.toml", "sample.csv")
    metric = tomllib.loads(result.out)["metrics"]["m"]
    assert metric.get("max_events", 1) * math.sqrt(metric.get("max_keys", 1)) == pytest.approx(math.sqrt(18), rel=0.06)
    assert SPEC in result.out
    assert all("public, synthetic, or from" in text for text in (result.out, result.err))
    assert all(word in result.err for word in ("clipping", "noise"))
    assert sorted(path.name for path in Path().iterdir()) == ["sample.csv", "spec.toml"]

    Path("spec.toml").write_text(result.out)
    assert cli("tune", "spec.toml", "sample.csv").out == result.out


@pytest.mark.parametrize("noise", ["gaussian", "laplace"])
def test_it_states_every_bound_that_the_spec_left_out_even_one_of_1(cli, noise):
    Path("spec.toml").write_text(SPEC + f'stats = ["count"]\nnoise = "{noise}"\n')
    Path("sample.csv").write_text("user,time,key\n" + "".join(f"{user},2024-03-01,1\n" for user in range(99)))
    result = cli("tune", "spec.toml", "sample.csv")
    assert ("has automatic bounds, and gets fixed ones" in result.err) == (noise == "gaussian")
    assert tomllib.loads(result.out)["metrics"]["m"].items() >= {"max_keys": 1, "max_events": 1}.items()
    Path("spec.toml").write_text(result.out)
    assert cli("plan", "spec.toml").code == 0


def test_it_does_not_make_up_a_bound_that_the_sample_cannot_judge(cli):
    Path("spec.toml").write_text(SPEC + 'stats = ["count"]\ncumulative = true\n')
    write_sample(days=2)
    result = cli("tune", "spec.toml", "sample.csv")
    assert (result.code, result.out, "metrics.m.max_keys: is missing" in result.err) == (2, "", True)


def test_its_errors_are_those_of_the_plain_bounding_and_of_the_plan(cli):
    Path("spec.toml").write_text(SPEC + 'stats = ["count"]\nmax_keys = 1\nmax_events = 2\n')
    kept = bounded(write_sample(), max_keys=1, max_events=2)["count"]
    clipping, noise = 600 - kept[0], plan("spec.toml").metrics["m"].stddev["count"]
    expected = {"clipping": clipping, "noise": noise, "hidden": 0, "total": math.hypot(clipping, noise)}
    assert tuned(cli)["current"]["errors"]["count"] == pytest.approx(expected, rel=1e-4)
    assert tuned(cli, "--scale", 10)["current"]["errors"]["count"]["clipping"] == pytest.approx(10 * clipping, rel=1e-4)


@pytest.mark.parametrize("stat", ["mean", "variance", "median"])
def test_a_range_that_is_far_too_wide_is_narrowed(cli, stat):
    Path("spec.toml").write_text(SPEC + f'stats = ["{stat}"]\nvalue = "x"\nrange = [-1000, 5000]\n')
    write_sample(days=2)
    found = tuned(cli)
    low, high = found["best"]["bounds"]["range"]
    assert 15 <= low < high <= 35
    assert found["best"]["errors"][stat]["total"] < found["current"]["errors"][stat]["total"] / 10


@pytest.mark.parametrize(
    "metric",
    [
        {"by": ["key"], "discover": True},
        {"cumulative": True},
        {"noise": "laplace", "stats": ["users"]},
        {"value": "vector", "dimensions": 1, "max_norm": 1, "stats": ["sum"]},
    ],
    ids=str,
)
def test_every_kind_of_metric_gives_a_spec_that_loads_and_is_no_worse(cli, metric):
    write_spec("spec.toml", **metric)
    write_sample()
    found = json.loads(cli("tune", "spec.toml", "sample.csv", "--json").out)
    [current], [best] = (found["metrics"]["m"][trial]["errors"].values() for trial in ("current", "best"))
    assert best["total"] <= current["total"]
    assert plan(tomllib.loads(found["spec"])).metrics["m"].windows == 10


@pytest.mark.parametrize("window", ["3d", "1mo"])
@pytest.mark.parametrize("stray", ["1677-09-21 00:12:43.145224193", "1900-02-01", "1970-01-01", "2262-04-11"])
def test_a_placeholder_for_a_time_changes_nothing(cli, window, stray):
    Path("spec.toml").write_text(SPEC.replace('"1d"', f'"{window}"').replace("10d", "3mo") + 'stats = ["count"]\n')
    write_sample(users=20)
    clean = tuned(cli)["best"]
    with Path("sample.csv").open("a") as file:
        file.write(f"ann,{stray},0,25,\n")
    assert tuned(cli)["best"] == clean


def test_a_short_sample_does_not_set_an_allowance(cli):
    Path("spec.toml").write_text(SPEC + 'stats = ["count"]\n')
    write_sample(days=2)
    found = tuned(cli)
    assert found["best"]["bounds"]["max_windows"] is None
    assert "covers 2 of the period's 10 windows" in found["notes"][0]


@pytest.mark.parametrize(
    ("sample", "args", "message"),
    [
        ("user,time,key\n", [], "no event"),
        ("user,time,key\n1,yesterday,0\n", [], "line 2"),
        ("user,time\n1,2024-01-01\n", [], "key"),
        ("user,time,key\n1,2024-01-01,0\n", ["--scale", "0"], "--scale"),
    ],
)
def test_a_bad_sample_is_refused_with_its_cause(cli, sample, args, message):
    Path("spec.toml").write_text(SPEC + 'stats = ["count"]\n')
    Path("sample.csv").write_text(sample)
    result = cli("tune", "spec.toml", "sample.csv", *args)
    assert (result.code, result.out, message in result.err) == (2, "", True)


@pytest.mark.parametrize(("days", "target"), [(7, 28.5), (1, 13)])
@pytest.mark.long
def test_the_tuned_flights_reach_their_error_in_real_releases(cli, days, target):
    """Each target is more than 5 standard errors above the expected RMSE: a false alarm in under 3e-7 of runs."""
    Path("spec.toml").write_text(tomlkit.dumps(counts_spec(days)))
    found = json.loads(cli("tune", "spec.toml", flights_file(), "--json").out)
    errors = [Flights().run(tomllib.loads(found["spec"]), days)[0] for _ in range(1 + days // 7)]
    assert np.mean(errors) <= target
    assert np.mean(errors) == pytest.approx(found["metrics"]["flights"]["best"]["errors"]["count"]["total"], rel=0.05)


def test_a_metric_with_automatic_bounds_is_left_as_it_is(cli):
    text = write_spec(Path("spec.toml"), bounds="auto").read_text()
    Path("sample.csv").write_text("user,time\n" + "a,2024-01-01\n" * 9)
    result = cli("tune", "spec.toml", "sample.csv")
    assert (result.code, tomllib.loads(result.out)) == (0, tomllib.loads(text))
    assert "chooses its own bounds" in result.err
