import json
import random

import pyarrow as pa
import pytest

from stream_dp.ingest import events
from stream_dp.privacy.bounding.parts import STEP
from tests.ingest.expressions.evaluating import spec_with
from tests.ingest.test_events import NOON, exact, read
from tests.privacy.driving import release_of, totals_of
from tests.support.specs import make_spec

TAGS = {"each": "tags", "by": ["tags"], "keys": {"tags": ["a", "b", "7"]}, "max_keys": 9, "max_events": 9}
LISTS = [["a", "b", "a", " a"], [], None, ["7", "7.0", None, ""], ["b", "z"]]


def table(**columns):
    rows = len(next(iter(columns.values())))
    return pa.table({"user": [f"u{row}" for row in range(rows)], "time": [NOON] * rows} | columns)


@pytest.mark.parametrize(
    "data",
    [
        [{"tags": tags} for tags in LISTS],
        table(tags=LISTS),
        table(tags=pa.array(LISTS, pa.large_list(pa.large_string()))),
        table(tags=[(tags and json.dumps(tags)) or None for tags in LISTS]),
        f'user,time,tags\nu,{NOON},"[""a"",""b"",7]"\nv,{NOON},b\nw,{NOON},\n',
    ],
    ids=["json", "arrow", "large list", "json text", "csv"],
)
def test_a_row_counts_once_for_each_distinct_element(data):
    assert exact(make_spec(**TAGS), data)["count"] == [1, 2, 1]


@pytest.mark.parametrize("bad", [list(range(1001)), [["a"]], "[1,", ["a", "x" * 1025]], ids=lambda bad: str(bad)[:9])
def test_a_list_that_cannot_be_read_rejects_its_row_alone(bad):
    spec, rows = make_spec(**TAGS), [{"tags": ["a"]}, {"tags": bad}, {"tags": ["b", 7]}]
    assert [(error.line, error.field) for error in read(spec, rows)[1].errors] == [(2, "tags")]
    assert exact(spec, rows)["count"] == [1, 1, 1]


@pytest.mark.parametrize("as_table", [False, True])
def test_expressions_and_paths_see_the_element_beside_the_rest_of_its_row(as_table):
    tea, jam, free = ({"sku": sku, "price": price} for sku, price in (("Tea", 2), ("jam", 3), ("jam", 0)))
    carts, rates = [[tea, jam, tea, free], [tea | {"price": 5}], [jam]], [10, 1, None]
    metric = TAGS | {"each": "items", "by": ["sku"], "keys": {"sku": ["tea", "jam"]}, "where": "items.price > 0"}
    fields = {"sku": "lower(items.sku)", "paid": "items.price * rate"}
    spec = spec_with(fields, budget={"epsilon": 1e9}, **metric, value="paid", range=[0, 64], stats=["count", "sum"])
    rows = [{"items": items, "rate": rate} for items, rate in zip(carts, rates, strict=True)]
    assert exact(spec, table(items=carts, rate=rates) if as_table else rows) == {"count": [2, 1], "sum": [25, 30]}


def test_other_metrics_still_count_the_row_once_also_when_rows_are_taken_in_slices(monkeypatch):
    monkeypatch.setattr(events, "_SLICE_NUMBERS", 14)
    spec = make_spec({"tags": TAGS, "rows": {}})
    batches, report = read(spec, [{"user": None, "tags": ["a"]}, *({"tags": tags} for tags in LISTS)])
    assert (batches["tags"].key.tolist(), len(batches["rows"]), report.count("accepted")) == ([0, 1, 2, 1], 5, 5)
    assert batches["tags"].user.tolist() == batches["rows"].user[[0, 0, 3, 4]].tolist()


@pytest.mark.parametrize("noise", ["gaussian", "laplace"])
def test_no_user_moves_a_release_by_more_than_the_sensitivity_however_long_their_lists(noise):
    rng, keys, power = random.Random(0), list(range(40)), 2 if noise == "gaussian" else 1
    spec = make_spec(**TAGS | {"keys": {"tags": keys}, "max_keys": 4, "max_events": 3, "noise": noise})
    crowd = [{"tags": rng.sample(keys, 5)} for _ in range(20)]
    limit, largest = 4 * (3 * STEP) ** power, 0

    def sums(rows):
        return totals_of(spec, *read(spec, rows)[0].values()).sums.ravel().tolist()

    for _ in range(30):
        own = [{"user": "me", "tags": rng.choices(keys, k=rng.choice([1, 4, 1000]))} for _ in range(rng.randint(1, 9))]
        moved = sum(abs(a - b) ** power for a, b in zip(sums(crowd + own), sums(crowd), strict=True))
        largest = max(largest, moved)
    assert 0.99 * limit < largest <= limit


def counts(spec, rows):
    release = release_of(spec, totals_of(spec, *read(spec, rows)[0].values()))
    return list(zip(*release.keys.values(), release.stats["count"]["value"], strict=True))


VISITS = [{"c": c, "os": os} for c, os in [("DE", "ios"), ("FR", "ios"), ("rest", "ios"), ("DE", "bsd"), (None, "ios")]]


def test_each_unlisted_value_becomes_other_which_is_listed_last():
    spec = make_spec(by=["c", "os"], keys={"c": ["rest", "DE"], "os": ["ios"]}, other="rest")
    assert counts(spec, VISITS) == [("DE", "ios", 1), ("DE", "rest", 1), ("rest", "ios", 2), ("rest", "rest", 0)]


def test_with_a_file_of_keys_an_unlisted_key_becomes_other_as_a_whole(tmp_path):
    (tmp_path / "keys.csv").write_text("c,os\nDE,ios\nFR,bsd\n")
    spec = make_spec(by=["c", "os"], keys_file=str(tmp_path / "keys.csv"), other="?")
    assert counts(spec, VISITS) == [("DE", "ios", 1), ("FR", "bsd", 0), ("?", "?", 3)]


def test_beside_a_discovered_field_an_unlisted_value_is_never_shown_and_where_still_sees_it():
    spec = make_spec(by=["c", "os"], keys={"c": ["DE"]}, discover=["os"], other="?", where={"c": ["DE", "FR"]})
    assert sorted(counts(spec, VISITS * 500)) == [("?", "ios", 500), ("DE", "bsd", 500), ("DE", "ios", 500)]
