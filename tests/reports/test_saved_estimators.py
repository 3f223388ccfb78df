"""What one night saves for the next spares it the history, and changes no answer."""

import json
import os
import pickle

import numpy as np
import pytest

import stream_dp
from stream_dp.analysis.estimates.estimator import Estimator
from stream_dp.reports.estimates import StoredEstimates
from stream_dp.reports.saved_estimators import SavedEstimators
from stream_dp.store.ledger.releases import ReleaseStore
from tests.support.specs import make_spec

NUMBER = {"value": "x", "range": [0, 9], "by": ["k"], "totals": [[]]}
PLAIN = {"by": ["k"], "keys": {"k": ["a", "b"]}}
METRICS = {
    "plain": PLAIN,
    "automatic": NUMBER | PLAIN | {"stats": ["count", "variance"], "bounds": "auto"},
    "discovered": NUMBER | {"discover": True, "stats": ["count", "sum", "p90"]},
}


def release(redis, metric, days=8, start="2024-01-01"):
    """The documents of so many days."""
    first = np.datetime64(start)
    rows = [{"user": n, "time": f"{first + n % days}T10:00:00Z", "k": "a", "x": n % 9} for n in range(200 * days)]
    spec = make_spec({"m": metric}, budget={"start": start, "epsilon": 50})
    found = stream_dp.run(spec, rows, start=start, end=str(first + days), redis=redis.url, new_budget=True, ray="none")
    return [json.dumps(each.to_dict()).encode() for each in found]


@pytest.fixture
def night(ledger, tmp_path, monkeypatch):
    """Estimates a release as a new process would, checks the answer, and returns how many releases it had to learn."""
    learnt, learn = [], Estimator.learn
    monkeypatch.setattr(Estimator, "learn", lambda *args: learnt.append(1) or learn(*args))

    def estimate(document, origin="v1"):
        store = ReleaseStore(ledger, "s")
        expected = StoredEstimates(store).of(document)
        learnt.clear()
        assert StoredEstimates(store, SavedEstimators(tmp_path, store, origin)).of(document) == expected
        return len(learnt)

    return estimate


@pytest.mark.parametrize("metric", METRICS)
def test_each_night_learns_only_the_day_before_and_its_own(redis, night, metric):
    days = release(redis, METRICS[metric])
    assert [night(days[day]) for day in (5, 6, 7, 7, 3)] == [6, 2, 2, 1, 4]


def test_a_saved_estimator_goes_on_into_the_next_era(redis, night):
    # An era of daily windows begins with the one that ends 256 × 77 days after 1970.
    days = release(redis, PLAIN, start=str(np.datetime64(256 * 77 - 5, "D")))
    assert [night(day) for day in days[2:]] == [3, 2, 2, 2, 2, 2]


def test_a_file_from_other_code_or_other_releases_or_cut_short_is_passed_over(redis, night, tmp_path):
    days = release(redis, PLAIN)
    night(days[6])
    assert night(days[7], origin="v2") == 8
    file = tmp_path / "m.estimator"
    file.write_bytes(file.read_bytes()[:-100])
    assert night(days[7], origin="v2") == 8
    document = json.loads(days[6])
    store = type("OtherLedger", (), {"get": lambda self, sequence: json.dumps(document | {"stats": {}}).encode()})()
    assert SavedEstimators(tmp_path, store, "v2").load("m", {day: day + 1 for day in range(7)}) is None


def test_a_file_cannot_run_code(redis, night, tmp_path, monkeypatch):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    days, payload = release(redis, PLAIN), pickle.dumps(Payload())
    with monkeypatch.context() as forging:
        forging.setattr(pickle, "dumps", lambda *args, **options: payload)
        night(days[6])
    assert night(days[7]) == 8
    assert not (tmp_path / "ran").exists()
