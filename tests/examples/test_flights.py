import csv
import io
import json
import subprocess
import sys
import zipfile
from collections import defaultdict
from datetime import UTC, datetime

import numpy as np
import pytest

from examples.flights.run import HERE, flights_file
from tests.support.processes import stream_dp
from tests.support.reference import bounded

pytestmark = pytest.mark.long

# Two parts at sensitivity 4, over 53 windows of (4, 9e-7), from the exact Gaussian curve.
PLANNED = 49.36


@pytest.fixture(scope="module")
def state(tmp_path_factory):
    return tmp_path_factory.mktemp("flights")


def run(state, *args):
    command = [sys.executable, HERE / "run.py", "--state", state, "--format", "jsonl", *args]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=300)


@pytest.fixture(scope="module")
def first(state):
    return run(state)


def weekly_events():
    weeks = defaultdict(list)
    with zipfile.ZipFile(flights_file()) as archive, archive.open("flights.csv") as file:
        for row in csv.DictReader(io.TextIOWrapper(file)):
            if "NA" not in (row["tailnum"], row["arr_delay"]):
                week = (datetime.fromisoformat(row["time_hour"]) - datetime(2013, 1, 1, tzinfo=UTC)).days // 7
                weeks[week].append((row["tailnum"], row["dest"]))
    return weeks


def test_the_years_flights_are_close_to_the_truth(first):
    """Bounding takes about an eighth. The noise of this sum is under 1% of it, so a quarter off is no chance."""
    counts = [json.loads(line)["stats"]["count"]["value"] for line in first.stdout.splitlines()]
    assert np.sum(counts) == pytest.approx(sum(map(len, weekly_events().values())), rel=0.25)
    assert "2,512 with no user" in first.stderr


def test_with_fixed_bounds_released_counts_are_the_bounded_counts_plus_the_planned_noise(tmp_path):
    """With 5,565 draws, 5% is 5.3 standard errors of their deviation, and the mean is allowed 5.3 of its own.

    Together they raise a false alarm in fewer than 3e-7 of runs.
    """
    (spec := tmp_path / "fixed.toml").write_text((HERE / "flights.toml").read_text() + "max_keys = 4\nmax_events = 2\n")
    options = "--from", "2013-01-01", "--to", "2014-01-07", "--state", "memory", "--ray", "none", "--format", "jsonl"
    done = stream_dp("run", spec, flights_file(), *options)
    releases, weeks, errors = [json.loads(line) for line in done.stdout.splitlines()], weekly_events(), []
    for week, release in enumerate(releases):
        exact, count = bounded(weeks[week], max_keys=4, max_events=2)["count"], release["stats"]["count"]
        errors += [n - exact.get(key, 0) for key, n in zip(release["keys"]["dest"], count["value"], strict=True)]
        assert count["stddev"] == pytest.approx(PLANNED, abs=0.01)
    assert len(errors) == 53 * 105
    assert np.std(errors) == pytest.approx(PLANNED, rel=0.05)
    assert abs(np.mean(errors)) < 5.3 * PLANNED / np.sqrt(len(errors))


def test_a_second_run_prints_the_same_and_charges_nothing(first, state):
    before = stream_dp("budget", "--json", "--state", state).stdout
    assert 3 < json.loads(before)[0]["epsilon_spent"] <= 4
    assert run(state, "--ray", "none").stdout == first.stdout
    assert stream_dp("budget", "--json", "--state", state).stdout == before
