import gzip
import io
import json
import math
import zipfile

import msgpack
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_dp.errors import InputError
from stream_dp.ingest import streams
from stream_dp.ingest.rows import read_pieces
from stream_dp.ingest.sources.inputs import field_names, file_pieces
from stream_dp.ingest.wanted import Fields
from tests.ingest.reading import (
    FIELDS,
    NEW_YEAR,
    USER_AND_KEY,
    as_arrow,
    as_parquet,
    posted,
    read,
    read_file,
    read_table,
    sent,
)

quick = settings(max_examples=100, derandomize=True, deadline=None, database=None)


def as_csv(events, delimiter=","):
    frame = pd.json_normalize(events)
    return frame.to_csv(sep=delimiter, index=False).encode()


def as_ndjson(events):
    return "".join(json.dumps(event) + "\n" for event in events).encode()


def as_zip(members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


WRITERS = {
    "csv": as_csv,
    "tsv": lambda events: as_csv(events, "\t"),
    "ndjson": as_ndjson,
    "json": lambda events: json.dumps(events, indent=1, ensure_ascii=False).encode(),
    "lines.json": as_ndjson,
    "objects.json": lambda events: "".join(json.dumps(event, indent=1) for event in events).encode("utf-8-sig"),
    "msgpack": msgpack.packb,
    "maps.msgpack": lambda events: b"".join(map(msgpack.packb, events)),
    "parquet": lambda events: as_parquet(pa.Table.from_pylist(events), row_group_size=7),
    "arrows": lambda events: as_arrow(pa.Table.from_pylist(events)),
    "feather": lambda events: as_arrow(pa.Table.from_pylist(events), pa.ipc.new_file, "zstd"),
    "csv.gz": lambda events: gzip.compress(as_csv(events)),
    "ndjson.zst": lambda events: pa.compress(as_ndjson(events), "zstd", asbytes=True),
    "parquet.gz": lambda events: gzip.compress(WRITERS["parquet"](events)),
    "zip": lambda events: as_zip({"a/events.csv": as_csv(events), "__MACOSX/a/._events.csv": b"\0"}),
}
NESTED = Fields("device.id", "time", ("key",), ("value",), {"vector": 2})
EVENTS = st.lists(
    st.fixed_dictionaries(
        {
            "device": st.fixed_dictionaries({"id": st.integers(0, 2**63 - 1)}),
            "time": st.integers(NEW_YEAR, 2 * NEW_YEAR),
            "key": st.sampled_from(["NA", "é", 'a "b", c', "{[\\", "007", None]),
            "value": st.floats(allow_nan=False) | st.none(),
            "vector": st.lists(st.floats(-9, 9), min_size=2, max_size=2) | st.none(),
        }
    ),
    min_size=1,
    max_size=30,
)


def rows_of(events):
    return [(str(e["device"]["id"]), e["time"], e["key"], e["value"], e["vector"]) for e in events]


@pytest.mark.parametrize("suffix", WRITERS)
@settings(quick, max_examples=12)
@given(events=EVENTS)
def test_the_same_events_give_the_same_rows_in_every_format_and_by_every_way_in(tmp_path_factory, suffix, events):
    path = tmp_path_factory.getbasetemp() / f"events.{suffix}"
    path.write_bytes(WRITERS[suffix](events))
    outcome = read_file(path, NESTED)
    assert outcome.rows == rows_of(events)
    assert read_file(path, NESTED, portable=True) == outcome
    assert posted(path.read_bytes(), NESTED) == outcome
    assert sent(path, NESTED, max_bytes=700) == outcome
    assert sorted(field_names(path)) == ["device.id", "key", "time", "value", "vector"]


@pytest.mark.parametrize("make", [list, pa.Table.from_pylist, pa.RecordBatch.from_pylist, pd.DataFrame, pl.DataFrame])
@settings(quick, max_examples=12)
@given(events=EVENTS)
def test_the_same_events_give_the_same_rows_in_every_kind_of_table(make, events):
    assert read_table(make(events), NESTED).rows == rows_of(events)
    assert sent(make(events), NESTED, max_bytes=2000).rows == rows_of(events)


JUNK = st.lists(
    st.sampled_from(
        [*(bytes([byte]) for byte in b'{}[]",:\\ \r\0\xff1'), b'"user"', b'{"user":', b"NaN", b"\xef\xbb\xbf"]
    ),
    max_size=12,
).map(b"".join)


@pytest.mark.parametrize("suffix", ["csv", "ndjson"])
@quick
@given(junk=st.lists(st.tuples(st.integers(1, 40), JUNK), max_size=3))
def test_added_lines_however_broken_change_no_other_row(suffix, junk):
    lines = WRITERS[suffix]([{"user": f"é{row}", "key": f"{row},é"} for row in range(40)]).split(b"\n")
    for place, line in junk:
        # In CSV a stray quote refuses the whole input.
        lines.insert(place, line.replace(b'"', b"'") if suffix == "csv" else line)
    rows = posted(b"\n".join(lines), USER_AND_KEY, "text/csv" if suffix == "csv" else "application/x-ndjson").rows
    assert [row for row in rows if row[0].startswith("é")] == [(f"é{row}", f"{row},é") for row in range(40)]


@quick
@given(st.lists(st.text('\\"[]{},a', max_size=6), max_size=5), st.integers(1, 9))
def test_a_json_array_may_be_cut_anywhere(keys, size):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(streams, "PIECE_BYTES", size)
        outcome = posted(json.dumps([{"key": key, "user": 1} for key in keys]), USER_AND_KEY)
    assert outcome.rows == [("1", key or None) for key in keys]


def test_a_line_of_ndjson_holds_only_whole_objects():
    body = '{"user":1}\n{"user":2}{"user":3}\n{"user":4,"a":\n{"user":5}\n}\n[6]\n\n{"user":7}\r\n'
    outcome = posted(body, Fields("user"))
    assert outcome.fates == ([("1",), ("2",), ("3",), ("5",), ("7",)], [1, 2, 3, 5, 9], 0, 0, 3)


def test_lines_of_json_may_end_in_a_bare_carriage_return():
    assert posted('{"user":1}\r{"user":2}\r', Fields("user")).fates == ([("1",), ("2",)], [1, 2], 0, 0, 0)


def test_json_may_hold_bare_nan_and_infinity():
    body = as_ndjson({"user": 1, "value": value} for value in (4, math.nan, math.inf)) + b'{"user":1,"value":-1e999}'
    rows = posted(body, Fields("user", numbers=("value",))).rows
    assert [value for _, value in rows] == [4, None, math.inf, -math.inf]


@pytest.mark.parametrize("write", [as_ndjson, msgpack.packb])
def test_a_dotted_name_is_a_literal_key_or_a_path_in_each_row(write):
    events = [{"a.b.c": 1}, {"a": {"b": {"c": 2}}}, {"a": {"b.c": 3}}, {"a.b": {"c": 4}}, {"a": 5}]
    assert posted(write(events), Fields("a.b.c")).fates == (
        [("1",), ("2",), ("3",), ("4",)],
        [1, 2, 3, 4],
        1,
        0,
        0,
    )


def test_a_field_may_have_a_quote_in_its_name():
    assert posted(as_ndjson([{'5" disk': 1}]), Fields('5" disk')).rows == [("1",)]


def test_a_dotted_name_reaches_into_a_parquet_map():
    labels = pa.array([None, {"x": "y", "user.id": "a"}, {"other": "b"}], pa.map_(pa.string(), pa.string()))
    outcome = posted(as_parquet(pa.table({"labels": labels})), Fields("labels.user.id"))
    assert (outcome.rows, outcome.no_user) == ([("a",)], 2)


@pytest.mark.parametrize("write", [json.dumps, msgpack.packb])
def test_an_element_that_is_no_object_is_a_rejected_row(write):
    outcome = posted(write([{"user": 1}, [2], None, {"user": 4}]), Fields("user"))
    assert outcome.fates == ([("1",), ("4",)], [1, 4], 0, 0, 2)


def test_msgpack_keeps_nanoseconds_and_a_bad_map_spoils_no_other():
    good = msgpack.packb({"user": 1, "time": msgpack.Timestamp(1_704_067_200, 1)})
    outcome = posted(good + b"\x81\x90\x01" + good, Fields("user", "time"))
    assert outcome.fates == ([("1", NEW_YEAR + 1)] * 2, [1, 3], 0, 0, 1)


@pytest.mark.parametrize("body", ['[{"user":"a}, {"user":1}, {"user":b"}]', "[{}] x", "[{}}", "[{}]]", "[{} {}]"])
def test_a_syntax_error_spoils_a_whole_json_document(body):
    with pytest.raises(InputError, match="request body"):
        posted(body)


@pytest.mark.parametrize("suffix", sorted(WRITERS.keys() - {"csv", "tsv", "ndjson", "lines.json"}))
def test_a_file_that_is_cut_short_is_an_input_error_that_names_it(suffix, tmp_path):
    path = tmp_path / f"events.{suffix}"
    path.write_bytes(WRITERS[suffix]([{"user": "a", "key": "k" * 99}])[:-11])
    with pytest.raises(InputError, match=f"events.{suffix}"):
        read_file(path, USER_AND_KEY)


@pytest.mark.parametrize("write", [as_parquet, as_arrow])
def test_a_schema_that_lacks_a_field_names_the_near_one(write):
    with pytest.raises(InputError, match="no column 'user'; did you mean 'users'"):
        posted(write(pa.table({"users": [1]})))


def test_a_parquet_piece_names_its_file_and_keeps_a_dictionary(tmp_path):
    path = tmp_path / "events.parquet"
    path.write_bytes(as_parquet(pa.table({"user": range(3000), "key": ["5", "5.0", ""] * 1000})))
    [named], [portable] = (list(file_pieces(path, USER_AND_KEY.wanted, portable=flag)) for flag in (False, True))
    assert named.size == portable.size == path.stat().st_size
    assert next(read_pieces([named], USER_AND_KEY)).texts["key"].dictionary.to_pylist() == ["5"]
    path.unlink()
    assert len(read([portable], USER_AND_KEY).rows) == 3000
    with pytest.raises(InputError, match=r"events\.parquet"):
        read([named], USER_AND_KEY)


def test_a_far_future_time_from_spark_does_not_wrap_around():
    table = pa.table({"user": [1], "time": pa.array([253_402_214_400], pa.timestamp("s"))})
    body = as_parquet(table, use_deprecated_int96_timestamps=True, store_schema=False)
    assert posted(body, Fields("user", "time")).rejected == 1


def test_pandas_objects_of_mixed_types_and_a_named_index_are_read_and_sent():
    frame = pd.DataFrame(
        {
            "user": [42, 42.0, " 42", 2**63 + 1, pd.NA, 7],
            "key": pd.Categorical(["a", True, None, "b", "c", "c"]),
            "value": pd.array([1, None, 3, 4, 5, 6], "Int64"),
        },
        index=pd.DatetimeIndex([NEW_YEAR + 1] * 5 + [pd.NaT], name="time"),
    )
    rows = [("42", "a", 1), ("42", "true", None), ("42", None, 3), (str(2**63 + 1), "b", 4)]
    expected = ([(user, NEW_YEAR + 1, key, value) for user, key, value in rows], [1, 2, 3, 4], 1, 1, 0)
    assert read_table(frame, FIELDS).fates == sent(frame).fates == expected


def test_a_column_that_is_not_wanted_may_have_any_type():
    frame = pd.DataFrame({"user": pd.arrays.SparseArray([1]), "x": [1j], "month": [pd.Period("2024-01")]})
    table = pa.table({"user": [1], "x": [[None, None]]})
    for rows in (frame, table):
        assert sent(rows, Fields("user")).rows == [("1",)]
    assert read_table(frame, Fields("user", "month")).rejected == 1


@pytest.mark.parametrize("table", ["events.csv", {"user": [1]}, 7])
def test_what_is_no_table_is_refused(table):
    with pytest.raises(InputError, match="is not a table"):
        read_table(table, FIELDS)
