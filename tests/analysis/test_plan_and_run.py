"""Every statistic through the public API, with the real sampler.

Results are allowed 20 standard deviations, which Laplace noise passes less than once in 1e12 draws.
"""

import json
import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import stream_dp
from tests.privacy.driving import NOISES, keyed_spec
from tests.support.reference import bounded
from tests.support.specs import document, make_spec

DAY = {"start": "2024-01-01", "end": "2024-01-02", "state": "memory", "ray": "none"}
EVENTS = [(user, "ab"[user % 2], float(user % 97)) for user in range(4000) for _ in range(1 + user % 3)]
SCALARS = ["count", "users", "sum", "mean", "variance", "histogram", "median", "p95"]
BUDGETS = [(rule, noise, 1e-6) for rule in ("basic", "advanced", "zcdp", "gaussian") for noise in NOISES]


def table(events):
    users, keys, values = zip(*events, strict=True)
    return pa.table({"user": users, "time": ["2024-01-01T08:00:00Z"] * len(users), "key": keys, "x": values})


@pytest.mark.parametrize(("rule", "noise", "delta"), [*BUDGETS, ("basic", "laplace", 0)])
def test_every_statistic_is_released_with_the_planned_noise_under_every_rule(rule, noise, delta):
    budget = {"epsilon": 2000, "delta": delta, "composition": rule}
    keys = {"discover": True} if (rule, noise) == ("gaussian", "gaussian") else {"keys": {"key": ["a", "b"]}}
    metric = {"stats": SCALARS, "value": "x", "range": [0, 100], "buckets": 20, "max_events": 2}
    spec = document(budget=budget, by=["key"], noise=noise, **keys, **metric)
    [release] = stream_dp.run(spec, table(EVENTS), **DAY)
    plan = stream_dp.plan(spec)
    planned = plan.metrics["m"]
    assert (list(release.stats), list(planned.margin), planned.windows) == (SCALARS, SCALARS, 10)
    assert json.loads(json.dumps(plan.to_dict(), allow_nan=False))["metrics"]["m"]["stddev"] == planned.stddev

    truth = bounded(EVENTS, noise=noise, max_events=2, bounds=(0, 100), edges=range(0, 101, 5))
    truth |= {"median": {"a": 48, "b": 48}, "p95": {"a": 92, "b": 92}}
    for stat, found in release.stats.items():
        assert found.get("stddev") == planned.stddev.get(stat)
        allowed = 20 * found["stddev"] if "stddev" in found else 0.1 * truth[stat]["a"]
        np.testing.assert_allclose(found["value"], [truth[stat][key] for key in "ab"], atol=allowed, rtol=0)
    assert release.to_arrow().num_rows == 2


@pytest.mark.parametrize("noise", NOISES)
def test_a_vector_of_100000_dimensions_has_the_planned_noise_around_the_clipped_sum(noise):
    """5% is 14 standard errors of the measured spread, and 0.03 is 9 of the mean."""
    vectors = np.random.default_rng(0).normal(size=(12, 100_000))
    vectors[:, :5] += 5000
    described = {"value": "x", "dimensions": 100_000, "max_norm": 3}
    spec = document(budget={"epsilon": 500}, noise=noise, stats=["sum", "mean"], **described)
    [release] = stream_dp.run(spec, table([(user, "a", vector) for user, vector in enumerate(vectors)]), **DAY)
    clipped = 3 * vectors / np.linalg.norm(vectors, 2 if noise == "gaussian" else 1, axis=1, keepdims=True)
    errors = (release.stats["sum"]["value"][0] - clipped.sum(axis=0)) / stream_dp.plan(spec).metrics["m"].stddev["sum"]
    assert abs(errors.mean()) < 0.03
    assert errors.std() == pytest.approx(1, rel=0.05)
    assert abs(errors).max() < 25
    assert len(release.stats["mean"]["low"][0]) == 100_000


def test_a_budget_of_three_tenths_pays_for_three_windows_of_one_tenth():
    spec = document(budget={"epsilon": 0.3, "delta": 0}, epsilon=0.1)
    releases = stream_dp.run(spec, table(EVENTS[:1]), **DAY | {"end": "2024-01-05"})
    assert [release.status for release in releases] == ["published"] * 3 + ["withheld"]
    plan = stream_dp.plan(spec)
    assert plan.metrics["m"].windows == 3
    assert plan.metrics["m"].stddev["count"] == pytest.approx(10 * math.sqrt(2))
    assert any("pays for 3 of its 10 windows" in warning for warning in plan.warnings)


def test_plan_shows_the_reference_noise_of_every_rule_and_names_a_better_one():
    budget = {"epsilon": 4, "period": "53w", "threshold_delta": 0, "composition": "advanced"}
    plan = stream_dp.plan(make_spec(budget=budget, window="1w", max_keys=4, max_events=3))
    found = {rule: outcome.stddev["count"] / 6 for rule, outcome in plan.metrics["m"].rules.items()}
    assert found == pytest.approx(
        {"basic": 58.46371, "advanced": 47.97933, "zcdp": 9.229908, "gaussian": 8.688946}, rel=1e-5
    )
    [warning] = plan.warnings
    assert '"gaussian" is better here: up to 5.52 times' in warning


@pytest.mark.parametrize(
    ("keys", "metric", "size"),
    [
        (41, {"stats": ["sum"], "dimensions": 100_000, "max_norm": 1}, "4,100,000"),
        (500, {"stats": ["count", "p99"], "range": [0, 1], "buckets": 10_000}, "5,000,500"),
    ],
)
def test_plan_and_run_refuse_too_large_a_release_with_its_size(keys, metric, size):
    spec = keyed_spec(keys, value="x", **metric)
    for attempt in (lambda: stream_dp.plan(spec), lambda: stream_dp.run(spec, [], **DAY)):
        with pytest.raises(stream_dp.SpecError, match=f"metrics.m: .*{size} noisy values.*limit is 4,000,000"):
            attempt()


def test_a_product_of_keys_too_large_to_list_is_refused_without_listing_it():
    keys = {name: list(range(1000)) for name in "abcd"}
    with pytest.raises(stream_dp.SpecError, match="1,000,000,000,000 keys"):
        stream_dp.plan(make_spec(by=list(keys), keys=keys))


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"stats": ["sum"], "value": "x"}, "range: is missing"),
        ({"epsilon": 2, "delta": 1e-9}, "one window costs more than the metric's share"),
        ({"budget": {"epsilon": 1e-12, "delta": 0}}, "too little of the budget"),
        ({"seed": 1}, "seed: unknown field"),
    ],
)
def test_a_metric_that_cannot_be_released_safely_is_a_spec_error(settings, reason):
    with pytest.raises(stream_dp.SpecError, match=reason):
        stream_dp.plan(document(**settings))


@pytest.mark.long
def test_the_gradient_descent_example_beats_the_majority_class_and_spends_one_budget(tool):
    """Noise moves the accuracy by about 0.1 points, and 6 are allowed."""
    tool("redis-server")
    script = Path(__file__).parents[2] / "examples/gradient_descent/train.py"
    command = [sys.executable, script, "--rounds", "12", "--rules", "gaussian"]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    rows = {cells[1].strip(): cells for line in output.splitlines() if len(cells := line.split("|")) > 1}
    private, majority = (float(rows[name][4].strip(" %")) for name in ("gaussian", "majority class"))
    assert private > majority + 6
    assert float(rows["gaussian"][3]) == 1
