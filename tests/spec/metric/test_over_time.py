import re

import pytest

from stream_dp import SpecError
from tests.support.specs import UNSTATED, make_spec

FUNNEL = {"steps": ["a = 1", "a = 2"], "stats": ["funnel"]}
AGES = {"by": ["entry.age"], "entry": {"ages": 2}}
CHANNEL = {"by": ["entry.k"], "keys": {"entry": {"k": ["a"]}}, "entry": {}}
VALUE = {"value": "x", "range": [0, 1]}


@pytest.mark.parametrize(
    ("metric", "message"),
    [
        ({"stats": ["funnel"]}, "steps: is missing"),
        ({"within": "1h"}, "steps: is missing"),
        (FUNNEL | {"steps": ["a = 1"]}, "steps: must list 2 to 20 conditions"),
        (FUNNEL | {"steps": ["a = 1", 2]}, "steps: must be a SQL condition"),
        (FUNNEL | {"steps": ["a = 1", "a ="]}, "steps[2]: "),
        (FUNNEL | {"steps": ["a = 1", "lower(a)"]}, "steps[2]: "),
        (FUNNEL | {"stats": ["funnel", "users"]}, 'stats: must be ["funnel"] beside steps'),
        (FUNNEL | VALUE, "value: has no use with steps"),
        (FUNNEL | {"per_user": "count"}, "per_user: has no use with steps"),
        (FUNNEL | {"each": "tags"}, "each: cannot stand beside steps"),
        (FUNNEL | {"within": "2d"}, "within: is longer than window (1d)"),
        (FUNNEL | {"cumulative": True}, "stats: running totals are of count"),
        ({"by": ["entry.age"]}, "entry: is missing, and entry.age comes from it; add entry.ages = 12"),
        ({"by": ["entry.status"]}, "entry: is missing, and entry.status comes from it; add entry = {}"),
        ({"entry": True}, "entry: must be a table"),
        ({"entry": {"were": "a"}}, "entry.were: unknown field; did you mean where?"),
        ({"entry": {"where": {"a": [1]}}}, "entry.where: must be a SQL condition"),
        ({"entry": {"where": "a = ''"}}, "entry.where: `a = ''` is never true of an empty cell"),
        (AGES | {"entry": {}}, "entry.ages: is missing"),
        (AGES | {"entry": {"ages": 0}}, "entry.ages: must be a whole number"),
        (AGES | {"by": None}, "entry.ages: has no use"),
        (AGES | {"keys": {"entry.age": [0]}}, "keys.entry.age: follows from `entry`"),
        (AGES | {"discover": True}, "discover: has no use"),
        (AGES | {"other": "rest"}, "other: stands for the values that are not listed"),
        (AGES | {"by": ["entry.age", "k"]}, "keys: is missing; list keys.k"),
        (AGES | {"window": "2d", "every": "1d"}, "every: cannot stand beside entry"),
        (AGES | {"where": "entry.age > 1"}, "where: sees one row, and not the user's entry"),
        ({"entry": {"forget_after": "1h"}}, "entry.forget_after: is shorter than window (1d)"),
        ({"entry": {}, "by": ["entry.user"], "discover": True}, "by: holds the user field"),
    ],
)
def test_a_combination_that_makes_no_sense_is_refused_with_the_reason(metric, message):
    with pytest.raises(SpecError, match=re.escape(f"metrics.m.{message}")):
        make_spec(**metric)


@pytest.mark.parametrize(
    ("metric", "is_automatic"),
    [
        (FUNNEL | {"by": ["k"], "discover": True}, False),
        (AGES | {"stats": ["users"]}, False),
        (CHANNEL | VALUE | {"per_user": "sum", "stats": ["mean"]}, False),
        (CHANNEL | {"stats": ["count"]}, True),
        (AGES | {"stats": ["users"], "by": ["entry.age", "k"], "discover": True}, True),
        (CHANNEL | {"stats": ["users"], "entry": None}, True),
    ],
)
def test_bounds_are_fixed_at_one_key_and_one_event_only_where_none_could_cut(metric, is_automatic):
    found = make_spec(**UNSTATED | metric).metrics["m"]
    assert (found.bounds == "auto", found.max_keys, found.max_events) == (is_automatic, 1, 1)


def test_ages_and_statuses_are_listed_in_order_and_get_no_other():
    spec = make_spec(**AGES | {"by": ["entry.status", "k", "entry.age"], "keys": {"k": ["a"]}, "other": "rest"})
    assert spec.listed_keys("m") == tuple(
        f"{status}\0{key}\0{age}"
        for status in ("new", "returning", "resurrected")
        for key in ("a", "rest")
        for age in ("0", "1", "2+")
    )
