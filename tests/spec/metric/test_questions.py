"""Mistakes in `totals`, `discover`, `per_user` and `every`."""

import re

import pytest

from stream_dp import SpecError
from stream_dp.spec.pins import metric_pin
from tests.support.specs import make_spec

BY = {"by": ["a", "b"], "keys": {"a": [1, 2], "b": [1]}}
VALUE = {"value": "v", "range": [0, 1], "stats": ["mean"]}
MISTAKES = [
    ({"totals": [[]]}, "totals: has no use without `by`"),
    ({**BY, "totals": ["a"]}, "totals: must be a list of levels"),
    ({**BY, "totals": []}, "totals: must be a list of levels"),
    ({**BY, "totals": [["aa"]]}, "totals: 'aa' is not a field of `by`; did you mean a?"),
    ({**BY, "totals": [["b", "a"]]}, "totals: ['b', 'a'] is all of `by`"),
    ({**BY, "totals": [[], []]}, "totals: has the level [] twice"),
    ({**BY, "totals": [[]] * 64}, "totals: has 64 levels, and the limit is 63"),
    ({**BY, "totals": [[]], "max_keys": 10**5, "max_events": 10**5}, "max_events: times max_keys can be at most"),
    ({**BY, "discover": ["b"]}, "keys.b: is in discover too"),
    ({**BY, "discover": ["c"]}, "discover: 'c' is not a field of `by`"),
    ({**BY, "discover": "b"}, "discover: must be true or false"),
    ({"by": ["a", "b"], "discover": ["b"]}, "keys.a: is missing; list its values, or add it to discover"),
    ({**VALUE, "per_user": "maximum"}, "per_user: 'maximum' is not known"),
    ({**VALUE, "per_user": "max", "value": None}, "value: is missing"),
    ({**VALUE, "per_user": "count", "value": None, "range": None}, "range: is missing"),
    ({**VALUE, "per_user": "max", "max_events": 2}, "max_events: has no use with per_user"),
    ({"window": "7d", "every": "2d"}, "every: must divide window (1w) evenly"),
    ({"window": "1d", "every": "24h"}, "every: must be shorter than window (1d)"),
    ({"window": "1mo", "every": "1d"}, "every: cannot divide window, as months differ in length"),
    ({"window": "7d", "every": "1m"}, "every: gives a window 10,080 steps, and the limit is 2,000"),
    ({"window": "7d", "every": "1d", "cumulative": True}, "every: cannot stand beside cumulative"),
    ({"per_user": "count"}, "per_user: has no use here"),
    ({**VALUE, "range": None, "dimensions": 2, "max_norm": 1, "per_user": "sum"}, "per_user: is for a single number"),
]


@pytest.mark.parametrize(("metric", "message"), MISTAKES)
def test_a_mistake_is_named_with_its_place(metric, message):
    with pytest.raises(SpecError, match=re.escape(f"metrics.m.{message}")):
        make_spec(**metric)


def test_the_listed_values_beside_discovered_ones_are_pinned():
    one, other = (metric_pin(make_spec(by=["a", "b"], discover=["b"], keys={"a": [a]}), "m") for a in (1, 2))
    assert one != other
