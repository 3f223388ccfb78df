"""Which metric, window, key and user each readable row becomes."""

import json
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from stream_dp.ingest.events import EventReader
from stream_dp.ingest.from_spec import fields_of
from stream_dp.ingest.rows import read_pieces
from stream_dp.ingest.sources.inputs import body_pieces, table_pieces
from stream_dp.ingest.timing import Admission
from stream_dp.privacy.bounding.event_table import EventTable
from stream_dp.privacy.bounding.texts import Texts
from tests.privacy.driving import SECRET, release_of, totals_of
from tests.support.specs import make_spec

SECOND = 10**9
DAY = 86_400 * SECOND
START = 1_704_067_200 * SECOND
PERIOD = Admission(START, START + 10 * DAY)
NOON = "2024-01-01T12:00:00Z"
REGIONS = {"by": ["region"], "keys": {"region": ["eu", "us", "NA", "5"]}}


def read(spec, data, admission=PERIOD, secret=SECRET):
    """`data` is CSV text, an Arrow table, or rows that are sent as JSON with a user and time filled in."""
    if isinstance(data, list):
        data = "".join(json.dumps({"user": f"u{i}", "time": NOON} | row) + "\n" for i, row in enumerate(data))
    if isinstance(data, str):
        [piece] = body_pieces(data.encode(), None, None, fields_of(spec).wanted, limit=1 << 26)
    else:
        [piece] = table_pieces(data, fields_of(spec).wanted)
    [columns] = read_pieces([piece], fields_of(spec))
    return EventReader(spec, secret).read(columns, admission)


def exact(spec, data):
    release = release_of(spec, totals_of(spec, *read(spec, data)[0].values()))
    return {stat: found["value"] for stat, found in release.stats.items()}


def fates(report):
    return {fate: count for fate, count in report.reply().items() if count and fate != "errors"}


def test_a_user_is_the_keyed_hash_of_their_text_in_every_format():
    spec, expected = make_spec(), Texts.of(SECRET, ["42"]).hashes.tolist() * 3
    times = [NOON] * 3
    for data in (
        [{"user": 42}, {"user": 42.0}, {"user": " 42 "}],
        f'user,time\n42,{NOON}\n42.0,{NOON}\n" 42 ",{NOON}\n',
        pa.table({"user": [42, 42, 42], "time": times}),
        pa.table({"user": pa.array(["42", "42.0", " 42"]).dictionary_encode(), "time": times}),
    ):
        assert read(spec, data)[0]["m"].user.tolist() == expected


def test_another_secret_gives_another_hash():
    one, other = (read(make_spec(), [{}], secret=secret)[0]["m"].user[0] for secret in (SECRET, bytes(16)))
    assert one != other


def test_ids_that_a_number_would_merge_stay_apart():
    users = ["007", "7", 9_007_199_254_740_992_001, 9_007_199_254_740_992_002]
    assert exact(make_spec(), [{"user": user} for user in users]) == {"count": [4]}


@pytest.mark.parametrize("shards", [2, 7])
def test_each_user_goes_to_one_shard_and_the_shards_are_even(shards):
    batch = read(make_spec(), [{"user": i % 1400} for i in range(2800)])[0]["m"]
    users = [set(part.user.tolist()) for _, part in EventTable.of("m", batch).by_partition(shards)]
    assert sum(map(len, users)) == 1400
    assert [len(each) for each in users] == pytest.approx([1400 / shards] * shards, rel=0.25)


def test_a_user_called_zero_counts_and_an_empty_or_null_one_is_skipped():
    batches, report = read(make_spec(), [{"user": 0}, {"user": ""}, {"user": None}])
    assert (len(batches["m"]), fates(report)) == (1, {"accepted": 1, "skipped": 2})


def test_nan_is_missing_and_infinity_is_clamped():
    spec = make_spec(stats=["count", "sum"], value="x", range=[0, 10])
    csv = f"user,time,x\na,{NOON},4\nb,{NOON},NaN\nc,{NOON},Infinity\n"
    assert exact(spec, csv) == {"count": [2], "sum": [14]}


def test_spellings_of_a_key_are_merged_before_the_user_is_bounded():
    rows = [{"user": "a", "region": region} for region in (5, 5.0, " 5")]
    assert exact(make_spec(**REGIONS), rows) == {"count": [0, 0, 0, 1]}
    spec = make_spec(by=["region"], discover=True)
    totals = totals_of(spec, read(spec, rows)[0]["m"])
    assert totals.texts.decode() == ["5"]
    assert totals.sums.tolist() == [[pytest.approx(2**20, abs=1)]]


def test_na_is_a_key_but_not_a_user_a_time_or_a_value():
    spec = make_spec(value="x", range=[0, 1], **REGIONS)
    csv = f"user,time,region,x\na,{NOON},NA,1\nNA,{NOON},NA,1\nb,NA,NA,1\nc,{NOON},NA,NA\n"
    assert exact(spec, csv) == {"count": [0, 0, 1, 0]}


def test_rows_that_a_metric_does_not_read_use_none_of_the_users_weight():
    spec = make_spec(value="x", range=[0, 1], where={"os": ["ios", 17]}, **REGIONS)
    row = {"user": "a", "region": "us", "os": 17.0, "x": 1}
    unread = [{"region": "mars"}, {"region": None}, {"os": "android"}, {"os": None}, {"x": None}]
    assert exact(spec, [row, *(row | change for change in unread)]) == {"count": [0, 1, 0, 0]}


def test_keys_of_several_fields_are_their_product_and_never_run_together():
    spec = make_spec(by=["a", "b"], keys={"a": ["x", "xy"], "b": ["yz", "z"]})
    rows = [{"a": "xy", "b": "z"}, {"a": "xy", "b": "z"}, {"a": "x", "b": "yz"}, {"a": "xyz"}]
    assert exact(spec, rows) == {"count": [1, 0, 0, 2]}


@pytest.mark.parametrize("by", [["a"], ["a", "b"]])
@pytest.mark.parametrize("bad", [b"x\0y", b"\xff\xfe", b"", b"x" * 5000], ids=["nul", "not UTF-8", "empty", "long"])
def test_no_text_in_a_discovered_key_can_break_or_forge_a_release(by, bad):
    spec = make_spec(budget={"epsilon": 1000}, by=by, discover=True)
    columns = {"user": range(40), "time": [NOON] * 40, "a": [b"x", bad] * 20, "b": ["z"] * 40}
    release = release_of(spec, totals_of(spec, read(spec, pa.table(columns))[0]["m"]))
    assert release.keys["a"] == ["x"]
    assert release.stats["count"]["value"] == [20]


def test_a_vector_of_the_wrong_length_or_with_a_non_finite_entry_is_a_rejected_row():
    spec = make_spec(stats=["sum"], value="x", dimensions=2, max_norm=9)
    vectors = [[1.0], [1.0, 2.0], [np.nan, 0.0], None, [np.inf, 0.0], [1.0, 2.0, 3.0], [3.0, 4.0]]
    batches, report = read(spec, pa.table({"user": range(7), "time": [NOON] * 7, "x": vectors}))
    assert batches["m"].value.tolist() == [[1, 2], [3, 4]]
    assert fates(report) == {"accepted": 3, "rejected": 4}


@pytest.mark.parametrize("time", ["2024-01-01T00:00:00.3Z", 1_704_067_200.3, 1_704_067_200_300])
def test_an_event_at_three_tenths_of_a_second_is_in_the_window_that_starts_there(time):
    assert read(make_spec(window="0.1s"), [{"time": time}])[0]["m"].window.tolist() == [3]


def test_times_just_outside_the_period_are_skipped():
    times = ["2023-12-31T23:59:59Z", "2024-01-01T00:00:00Z", "2024-01-10T23:59:59.999Z", "2024-01-11T00:00:00Z"]
    batches, report = read(make_spec(), [{"time": time} for time in times])
    assert (batches["m"].window.tolist(), fates(report)) == ([0, 9], {"accepted": 2, "skipped": 2})


def test_one_time_a_year_ahead_is_rejected_and_makes_nothing_late():
    serving = Admission(START, START + 999 * DAY, START + DAY // 2, {"m": 0}, {"m": 0})
    batches, report = read(make_spec(budget={"period": "999d"}), [{"time": "2025-01-01"}, {}, {}, {}], serving)
    assert (len(batches["m"]), fates(report)) == (3, {"accepted": 3, "rejected": 1})
    assert (report.errors[0].line, report.errors[0].field) == (1, "time")


def test_an_event_that_is_late_for_one_metric_still_counts_in_another():
    spec = make_spec({"hourly": {"window": "1h"}, "daily": {}})
    first_open = {"hourly": 13, "daily": 0}
    serving = Admission(START, START + 10 * DAY, START + DAY - 1, first_open, first_open)
    batches, report = read(spec, [{}, {"time": "2024-01-01T13:00:00Z"}], serving)
    assert {name: batch.window.tolist() for name, batch in batches.items()} == {"hourly": [13], "daily": [0, 0]}
    assert fates(report) == {"accepted": 2, "partly_late": 1}


def test_without_a_time_field_an_event_is_in_the_window_of_its_arrival():
    serving = Admission(START, START + 10 * DAY, now=START + 3 * DAY + 5)
    assert read(make_spec(stream={"time": None}), [{}], serving)[0]["m"].window.tolist() == [3]


def test_local_days_hold_23_and_25_hours_of_events():
    spec = make_spec(stream={"timezone": "Europe/London"}, budget={"period": "1y"})
    rows = [{"time": START // SECOND + 3600 * hour} for hour in range(366 * 24)]
    days = Counter(read(spec, rows, Admission(START, START + 366 * DAY))[0]["m"].window.tolist())
    assert {day: hours for day, hours in days.items() if hours != 24} == {90: 23, 300: 25}
