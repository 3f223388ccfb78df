"""An event is logged once for all its metrics, and each metric gets back just its own events."""

import random
from collections import Counter

import pyarrow as pa
import pytest

from stream_dp.ingest import events
from stream_dp.ingest.events import EventReader
from stream_dp.ingest.from_spec import fields_of
from stream_dp.ingest.report import Report
from stream_dp.ingest.rows import read_pieces
from stream_dp.ingest.sources.inputs import table_pieces
from stream_dp.ingest.timing import Admission
from stream_dp.privacy.bounding.event_table import EventTable
from stream_dp.privacy.bounding.texts import Texts
from stream_dp.store.log.envelope import pack_events, unpack_entry
from tests.privacy.driving import SECRET
from tests.support.specs import make_spec

START, HOUR = 1_704_067_200, 3600
PERIOD = START * 10**9, (START + 240 * HOUR) * 10**9
HOURS = {"1h": 1, "6h": 6, "1d": 24}


def logged(spec, rows, admission=None):
    report, reader, admission = Report(), EventReader(spec, SECRET), admission or Admission(*PERIOD)
    pieces = table_pieces(rows, fields_of(spec).wanted)
    return pack_events(
        (table for each in read_pieces(pieces, reader.fields) for table in reader.tables(each, admission, report)), 16
    )


def test_a_keys_totals_weigh_once_in_an_append_and_only_if_the_metric_takes_the_key():
    spec = make_spec(by=["a"], discover=True, where={"b": ["x"]})
    rows = [{"user": row, "time": START, "a": f"k{row % 500}", "b": "xy"[row % 500 >= 7]} for row in range(2000)]
    reader = EventReader(spec, SECRET)
    pieces = [piece for half in (rows[:1000], rows[1000:]) for piece in table_pieces(half, fields_of(spec).wanted)]
    columns = read_pieces(pieces, reader.fields)
    tables = [table for each in columns for table in reader.tables(each, Admission(*PERIOD), Report())]
    assert len(tables) == 2
    assert pack_events(tables, 16, {"m": 8000})[2] - pack_events(tables, 16)[2] == 7 * 8000


def random_metric(rng):
    keys = rng.choice([{}, {"by": ["a"], "discover": True}, {"by": ["a"], "keys": {"a": rng.sample("pqrs", 2)}}])
    where = rng.choice([{}, {}, {"where": {"b": rng.sample("xyz", 2)}}])
    scalar = {"stats": ["sum"], "value": rng.choice("vw"), "range": [0, 9]}
    value = rng.choice([{}, scalar, {"stats": ["sum"], "value": "g", "dimensions": 2, "max_norm": 9}])
    return {"window": rng.choice(list(HOURS)), **keys, **where, **value}


def expected_events(metric, rows, first_open):
    for row in rows:
        window = (row["time"] - START) // HOUR // HOURS[metric["window"]]
        value = row[metric["value"]] if "value" in metric else []
        key = row["a"] if "by" in metric else ""
        if window < first_open or value is None or key is None or key not in metric.get("keys", {"a": [key]})["a"]:
            continue
        if "where" not in metric or row["b"] in metric["where"]["b"]:
            user = int(Texts.of(SECRET, [row["user"]]).hashes[0])
            yield user, window, key, tuple(value) if isinstance(value, list) else (value,)


@pytest.mark.parametrize("seed", range(24))
def test_each_metric_gets_its_own_events_back_however_rows_are_sliced_and_merged(seed, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(events, "_SLICE_NUMBERS", rng.choice([2000, 2**22]))
    metrics = {f"m{number}": random_metric(rng) for number in range(rng.choice([1, 3, 12]))}
    metrics["twin"] = metrics["m0"]
    rows = [
        {"user": f"u{rng.randrange(30)}", "time": START + rng.randrange(50 * HOUR), "b": rng.choice("xyz")}
        | {"a": rng.choice([*"pqrs", None, f"rare{line}"]), "g": rng.choice([None, [1.0, float(line)]])}
        | {name: rng.choice([None, rng.random()]) for name in "vw"}
        for line in range(rng.choice([1, 20, 900]))
    ]
    first_open = {name: rng.choice([0, 0, 1]) for name in metrics}
    spec = make_spec(metrics)
    entries, earliest, _ = logged(spec, rows, Admission(*PERIOD, PERIOD[1], first_open, first_open))

    found = {name: Counter() for name in metrics}
    for partition, entry in entries.items():
        alike = {}
        for table in unpack_entry(entry):
            assert {user % 16 for user in table.user.tolist()} == {partition}
            alike.setdefault(table.views, []).append(table)
        for table in map(EventTable.concatenate, alike.values()):
            for view in table.views:
                batch = table.batch(view)
                for name in view.metrics:
                    keys = spec.listed_keys(name) if batch.texts is None else batch.texts.decode()
                    columns = batch.user.tolist(), batch.window.tolist(), batch.key.tolist(), batch.value.tolist()
                    found[name].update((u, w, keys[k], tuple(v)) for u, w, k, v in zip(*columns, strict=True))
    expected = {name: Counter(expected_events(metric, rows, first_open[name])) for name, metric in metrics.items()}
    assert found == expected
    assert earliest == {name: min(event[1] for event in own) for name, own in expected.items() if own}


@pytest.mark.parametrize(
    "differs",
    [
        lambda n: {"max_events": n + 1},
        lambda n: {"window": f"{n + 1}m"},
        lambda n: {"where": {"kind": [str(n % 9), "9", f"other{n}"]}},
        lambda n: {"keys": {"region": [str((n + k) % 12) for k in range(11)]}},
    ],
    ids=["bounds", "windows", "filters", "keys"],
)
def test_a_hundred_metrics_over_the_same_fields_take_at_most_three_times_the_log_of_one(differs):
    size, plain = 40_000, {"by": ["region"], "keys": {"region": [str(key) for key in range(12)]}}
    columns = {"user": range(size), "time": [START + line // 100 for line in range(size)]}
    rows = pa.table(columns | {"region": [line % 12 for line in range(size)], "kind": [n % 10 for n in range(size)]})
    one, hundred = (
        sum(map(len, logged(make_spec(metrics), rows)[0].values()))
        for metrics in ({"m": plain}, {f"m{n}": plain | differs(n) for n in range(100)})
    )
    assert 8 * size < one < hundred < 3 * one


def test_a_key_or_a_value_that_no_metric_counts_is_not_logged():
    only = {"where": {"kind": ["kept"]}}
    pages, sums = only | {"by": ["page"], "discover": True}, only | {"stats": ["sum"], "value": "x", "range": [0, 9]}
    rows = [
        {"user": "u", "time": START, "kind": "kept", "page": "/public", "x": 1.25},
        {"user": "u", "time": START, "kind": "other", "page": "/private", "x": 7.125},
    ]
    [entry] = logged(make_spec({"all": {}, "pages": pages, "sums": sums}), rows)[0].values()
    doubles = [bytes(pa.array([value]).buffers()[1]) for value in (1.25, 7.125)]
    assert [text in entry for text in (b"/public", b"/private", *doubles)] == [True, False, True, False]


@pytest.mark.parametrize("keys", [127, 128, 129, 32_768, 32_769])
def test_the_last_of_a_list_of_keys_keeps_its_place_beside_another_metrics(keys):
    spec = make_spec({"long": {"by": ["a"], "keys": {"a": list(range(keys))}}, "other": {"where": {"a": [0]}}})
    rows = [{"user": "u", "time": START, "a": key} for key in (0, keys - 1) * 40]
    [entry] = logged(spec, rows)[0].values()
    [table] = unpack_entry(entry)
    assert [table.batch(view).key.tolist() for view in table.views] == [[0, keys - 1] * 40, [0] * 40]
