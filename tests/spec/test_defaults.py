"""The bounds and the grace that a spec gets when it states none."""

import re

import pytest

from stream_dp.errors import SpecError
from tests.support.specs import UNSTATED, make_spec

BY = {"by": ["k"], "keys": {"k": ["a", "b"]}}
NUMBER = {"value": "v", "range": [0, 9], "stats": ["mean"]}
VECTOR = {"value": "v", "dimensions": 2, "max_norm": 1}
USERS = {"stats": ["users"]}


def loaded(metric, budget=None):
    return make_spec(budget=budget, **UNSTATED | metric).metrics["m"]


@pytest.mark.parametrize(
    "metric",
    [{}, NUMBER, BY | USERS, BY | NUMBER | {"per_user": "max"}, {"cumulative": False}, {"stats": ["users", "count"]}],
)
@pytest.mark.parametrize("composition", ["gaussian", "zcdp"])
def test_a_metric_that_a_bound_could_cut_is_automatic(metric, composition):
    assert loaded(metric, {"composition": composition}).mode == "auto"


@pytest.mark.parametrize(
    "metric",
    [
        USERS,
        USERS | {"noise": "laplace"},
        USERS | {"max_windows": 2},
        NUMBER | {"per_user": "sum", "stats": ["count", "median"]},
        BY | VECTOR | {"stats": ["sum"]},
        VECTOR | {"stats": ["mean"]},
        {"max_events": 1},
        BY | USERS | {"max_keys": 1},
        BY | USERS | {"max_keys": 1, "max_events": 1},
    ],
)
def test_a_metric_is_fixed_if_it_states_every_bound_that_could_cut_it(metric):
    found = loaded(metric)
    assert (found.bounds, found.max_keys, found.max_events) == (None, 1, 1)


@pytest.mark.parametrize(
    ("metric", "budget", "missing", "reason"),
    [
        (BY | {"max_keys": 3}, {}, ["max_events"], 'states max_keys without bounds = "auto"'),
        (BY | {"max_events": 3}, {}, ["max_keys"], "states max_events"),
        (BY | {"max_windows": 3}, {}, ["max_keys", "max_events"], "states max_windows"),
        (NUMBER | {"per_user": "sum", "cumulative": True}, {}, ["max_events"], "states cumulative"),
        (BY | USERS | {"epsilon": 0.1, "delta": 1e-9}, {}, ["max_keys"], "states epsilon"),
        (BY | VECTOR | {"stats": ["mean"]}, {}, ["max_keys"], "states max_norm"),
        (VECTOR | {"stats": ["count", "sum"]}, {}, ["max_events"], "states max_norm"),
        (VECTOR | {"stats": ["sum"], "by": ["k"], "discover": True}, {}, ["max_keys"], "states max_norm"),
        ({"noise": "laplace"}, {}, ["max_events"], "it has Laplace noise"),
        ({}, {"delta": 0}, ["max_events"], "delta = 0 has Laplace noise"),
        ({}, {"composition": "advanced"}, ["max_events"], 'composition is "advanced"'),
    ],
)
def test_incomplete_fixed_bounds_are_refused_with_the_reason_and_the_lines_to_add(metric, budget, missing, reason):
    with pytest.raises(SpecError, match=f"metrics.m.{missing[0]}: is missing.*{reason}") as error:
        loaded(metric, budget)
    assert re.findall(r"`(\w+) = 1`", str(error.value)) == missing
    assert loaded(metric | dict.fromkeys(missing, 1), budget).bounds is None


@pytest.mark.parametrize(
    ("windows", "grace"),
    [
        ([{"window": "1m"}], "30s"),
        ([{"window": "1d"}, {"window": "1h"}], "150s"),
        ([{"window": "1w", "every": "6h"}], "15m"),
        ([{"window": "1d"}], "1h"),
        ([{"window": "1w"}], "1h"),
    ],
)
def test_grace_is_a_24th_of_the_shortest_step_from_30_seconds_to_an_hour(windows, grace):
    metrics = {f"m{number}": each for number, each in enumerate(windows)}
    assert str(make_spec(metrics).stream.grace) == grace
    assert str(make_spec(metrics, {"grace": "30s"}).stream.grace) == "30s"
