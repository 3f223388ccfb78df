"""What other systems write. Each input holds the same three events."""

import bz2
import json
import lzma
import uuid
from dataclasses import replace
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import stream_dp
from stream_dp.errors import InputError
from stream_dp.ingest.sources.inputs import expand, file_pieces
from stream_dp.ingest.wanted import Fields
from tests.ingest.reading import FIELDS, NEW_YEAR, as_parquet, posted, read, read_table, sent
from tests.support.specs import make_spec

TIME = "2024-01-01T00:00:00Z"
THREE = [("u1", "ios", 10), ("u2", "ios", 20), ("u3", "android", 30)]
EVENTS = [{"user": user, "time": TIME, "key": key, "value": value} for user, key, value in THREE]
USUAL = [(user, NEW_YEAR, key, value) for user, key, value in THREE]
LINES = [json.dumps(event) for event in EVENTS]
NDJSON = "".join(f"{line}\n" for line in LINES)
INSIDE = replace(FIELDS, texts=("more.key",), numbers=("more.value",))
ID = uuid.UUID("7a7c1a45-0b1e-4c3d-9f00-5e6a7b8c9d0e")


@pytest.fixture
def saved(tmp_path):
    def save(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


def rows_of(name, fields=FIELDS):
    """As `run` reads them, which `send` must match."""
    paths = expand([name])
    run = read((piece for path in paths for piece in file_pieces(path, fields.wanted)), fields)
    assert [row for path in paths for row in sent(path, fields).rows] == run.rows
    assert not run.errors
    return run.rows


def users_of(cells, **options):
    fields = Fields("user", **options)
    table = pa.table({"user": cells}) if isinstance(cells, pa.Array) else [{"user": cell} for cell in cells]
    return [user for (user,) in read_table(table, fields).rows]


@pytest.mark.parametrize("copies", [1, 40])
def test_a_uuid_is_one_user_however_it_is_written(copies):
    for each in (ID, uuid.UUID(int=1), uuid.UUID(bytes=b"abcdefghijklmno\xe0")):
        columns = [
            [str(each), str(each).upper(), f" {str(each).title()} ", each, each.bytes] * copies,
            pa.array([str(each), str(each).upper()] * copies),
            pa.array([str(each), str(each).upper()] * copies).dictionary_encode(),
            *(pa.array([each.bytes] * copies, kind) for kind in (pa.binary(), pa.binary(16), pa.uuid())),
        ]
        for cells in columns:
            assert users_of(cells) == [str(each)] * len(cells)


def test_other_ids_keep_their_case_and_sixteen_bytes_of_text_stay_text():
    ids = ["Ann", "ann", "X" + str(ID).upper()[1:], "0123456789ABCDEF"]
    assert users_of(pa.array(ids)) == users_of(pa.array(ids, pa.binary())) == ids
    assert users_of(pa.array([*ids, ID.bytes], pa.binary())) == [*ids, str(ID)]


@pytest.mark.parametrize("copies", [1, 40])
def test_a_placeholder_is_no_user(copies):
    nobody = ["undefined", "[object Object]", "-", "(null)", "00000000-0000-0000-0000-000000000000"]
    assert users_of([*nobody, bytes(16), uuid.UUID(int=0), "0"] * copies) == ["0"] * copies
    assert users_of(pa.array([bytes(16), ID.bytes] * copies, pa.binary(16))) == [str(ID)] * copies


def test_a_new_stream_still_reads_a_uuid_as_one_user_when_it_is_run_again(tmp_path):
    spec = make_spec(budget={"epsilon": 1e9}, stats=["users"])
    for day in (1, 2):
        start, end = f"2024-01-0{day}", f"2024-01-0{day + 1}"
        events = [{"user": user, "time": start} for user in (str(ID), str(ID).upper(), "undefined")]
        [release] = stream_dp.run(spec, events, start=start, end=end, state=tmp_path, ray="none")
        assert round(release.stats["users"]["value"][0]) == 1


def test_a_stream_from_format_1_reads_ids_as_they_are_written():
    ids = [str(ID), str(ID).upper(), "undefined"] * 10
    assert users_of(ids, ids_as_written=True) == ids


def test_the_times_that_spark_writes_are_utc_in_any_zone(saved):
    instant = datetime(2024, 1, 1, tzinfo=UTC)
    table = pa.Table.from_pylist([event | {"time": instant, "at": {"time": instant}} for event in EVENTS])
    path = saved("a.parquet", as_parquet(table, use_deprecated_int96_timestamps=True, store_schema=False))
    for time in ("time", "at.time"):
        assert rows_of(path, replace(FIELDS, time=time, timezone="America/New_York")) == USUAL


@pytest.mark.parametrize(
    ("marker", "kind"),
    [("_delta_log/0.json", "Delta"), (".hoodie/hoodie.properties", "Hudi"), ("metadata/v1.metadata.json", "Iceberg")],
)
def test_a_lake_table_is_refused_by_name_however_its_files_are_named(saved, marker, kind):
    file = saved("table/data/day=1/a.parquet", as_parquet(pa.Table.from_pylist(EVENTS)))
    table = file.parents[2]
    saved("table/metadata/notes.txt", "")
    assert rows_of(table / "data") == USUAL
    saved(f"table/{marker}", "{}")
    for name in (table, table.parent, table / "data", table / "**" / "*.parquet", file):
        with pytest.raises(InputError, match=f"{kind}.* table"):
            expand([name])


WRITERS = {
    "parquet": lambda events: as_parquet(pa.Table.from_pylist(events)),
    "ndjson": lambda events: "".join(json.dumps(event) + "\n" for event in events),
    "csv": lambda events: "".join(
        ",".join('"{}"'.format(str(cell).replace('"', '""')) for cell in row) + "\n"
        for row in [events[0], *(event.values() for event in events)]
    ),
}


@pytest.mark.parametrize("copies", [1, 600])
@pytest.mark.parametrize("suffix", WRITERS)
def test_folders_give_the_fields_that_a_file_lacks(saved, tmp_path, suffix, copies):
    bare = [{"user": "u", "time": TIME, "value": 1}] * copies
    saved(f"in/Key=A%2Fb%20%C3%A9/x=1/a.{suffix}", WRITERS[suffix](bare))
    saved(f"in/key=__HIVE_DEFAULT_PARTITION__/a.{suffix}", WRITERS[suffix](bare))
    saved(f"in/key=outer/a.{suffix}", WRITERS[suffix]([event | {"key": "own"} for event in bare]))
    keys = [row[2] for row in rows_of(tmp_path / "in")]
    assert keys == [key for key in ("A/b é", None, "own") for _ in range(copies)]


@pytest.mark.parametrize("name", ["a.ndjson", "a.json", "a"])
@pytest.mark.parametrize(
    "text",
    [
        f"{LINES[0]}\n{LINES[1]}{LINES[2]}\n",
        " ".join(LINES),
        json.dumps(EVENTS),
        json.dumps(EVENTS, indent=1),
        "".join(json.dumps(event, indent=1) for event in EVENTS),
    ],
)
def test_json_is_read_in_any_layout_under_any_name(saved, name, text):
    assert rows_of(saved(name, text)) == posted(text, content_type="application/x-ndjson").rows == USUAL


def test_objects_with_no_line_feed_between_them_may_pass_the_limit_of_a_line(saved):
    wide = json.dumps(EVENTS[0] | {"note": '}{"\\' * 20_000})
    assert rows_of(saved("a", wide * 100)) == USUAL[:1] * 100


def test_a_broken_line_does_not_hide_the_joined_objects_below_it():
    outcome = posted(f'{LINES[0]}\n{{"a": "}}{{\n{LINES[1]}{LINES[2]}\n')
    assert (outcome.rows, outcome.rejected) == (USUAL, 1)


def _as_pairs(key, value):
    return [
        {"key": "key", "value": {"string_value": key, "int_value": None, "double_value": None}},
        {"key": "value", "value": {"string_value": None, "int_value": value, "double_value": None}},
    ]


@pytest.mark.parametrize("suffix", WRITERS)
@pytest.mark.parametrize(
    "holder",
    [
        lambda key, value: json.dumps({"key": key, "value": value}),
        lambda key, value: [{"key": "key", "value": key}, {"key": "value", "value": str(value)}],
        _as_pairs,
    ],
)
def test_a_path_goes_into_json_text_and_arrays_of_key_and_value(saved, suffix, holder):
    events = [{"user": user, "time": TIME, "more": holder(key, value)} for user, key, value in THREE]
    if suffix == "csv":
        events = [e | {"more": e["more"] if isinstance(e["more"], str) else json.dumps(e["more"])} for e in events]
    assert rows_of(saved(f"a.{suffix}", WRITERS[suffix](events)), INSIDE) == USUAL


def test_rows_may_hold_a_path_in_different_ways():
    holders = [{"key": "ios", "value": 10}, '{"key": "ios", "value": 20}', _as_pairs("android", 30), "{", 7, [1]]
    users = ["u1", "u2", "u3", "x", "y", "z"]
    events = [{"user": user, "time": TIME, "more": more} for user, more in zip(users, holders, strict=True)]
    assert posted(WRITERS["ndjson"](events), INSIDE).rows == [*USUAL, *((u, NEW_YEAR, None, None) for u in "xyz")]


def test_typed_values_in_parquet_may_differ_by_row():
    values = [{"int_value": 10, "double_value": None}, {"int_value": None, "double_value": 2.5}, None]
    events = [{"user": "u", "time": TIME, "more": [{"key": "value", "value": value}]} for value in values]
    assert [row[3] for row in posted(WRITERS["parquet"](events), INSIDE).rows] == [10, 2.5, None]


def test_a_file_of_otlp_requests_is_read_line_by_line(saved):
    def request(*events):
        attributes = [[{"key": k, "value": {"stringValue": str(v)}} for k, v in e.items()] for e in events]
        return json.dumps({"resourceLogs": [{"scopeLogs": [{"logRecords": [{"attributes": a} for a in attributes]}]}]})

    text = f"{request(*EVENTS[:2])}\n{LINES[2]}\n"
    assert sorted(rows_of(saved("a.jsonl", text))) == USUAL
    outcome = posted(f"{text}{request(EVENTS[0])[:-9]}\n")
    assert (sorted(outcome.rows), outcome.errors) == (USUAL, [(3, None, "is not a whole OTLP export request")])


@pytest.mark.parametrize(
    "time",
    [
        "2024-01-01 01:00:00 +0100 CET",
        "2024-01-01 00:00:00.000 +0000 UTC m=+0.000012",
        "2024-01-01 04:00:00 +0400 +04",
        "2023-12-31 19:00:00.000 America/New_York",
        "2024-01-01T01:00:00+01:00 Europe/Paris",
    ],
)
def test_a_time_may_name_its_zone(time):
    fields = replace(FIELDS, timezone="Asia/Tokyo")
    assert posted(json.dumps(EVENTS[0] | {"time": time}), fields).rows == USUAL[:1]


@pytest.mark.parametrize("zone", ["IST", "CET", "Mars/Olympus", "../../etc"])
def test_an_abbreviation_alone_or_an_unknown_zone_is_rejected(zone):
    assert posted(json.dumps(EVENTS[0] | {"time": f"2024-01-01 00:00:00 {zone}"})).rejected == 1


def test_a_dash_is_a_missing_number():
    assert posted(f"user,time,key,value\nu,{TIME},-,-\n").rows == [("u", NEW_YEAR, "-", None)]


@pytest.mark.parametrize(
    ("suffix", "compress"),
    [
        ("bz2", bz2.compress),
        ("xz", lzma.compress),
        ("lz4", lambda data: pa.compress(data, "lz4", asbytes=True)),
        ("br", lambda data: pa.compress(data, "brotli", asbytes=True)),
    ],
)
def test_more_compressions_are_known_by_their_extension(saved, suffix, compress):
    packed = compress(NDJSON.encode())
    assert rows_of(saved(f"a.jsonl.{suffix}", packed)) == USUAL
    with pytest.raises(InputError, match="damaged"):
        rows_of(saved(f"b.jsonl.{suffix}", packed[:-12]))


@pytest.mark.parametrize("copies", [1, 40])
@pytest.mark.parametrize(
    ("quoting", "cell", "key"),
    [
        ("backslash", r'"{\"a\":1,\"b\":\"c:\\\"}"', r'{"a":1,"b":"c:\"}'),
        ("none", '"Best" deals', '"Best" deals'),
        ("none", '"open', '"open'),
    ],
)
def test_other_quoting_is_named_and_then_settled_by_the_spec(saved, quoting, cell, key, copies):
    text = "user,key,time,value\n" + f"u,{cell},{TIME},1\n" * copies
    with pytest.raises(InputError, match=rf'line 2: .*stream\.quoting.*"{quoting}"'):
        posted(text)
    assert rows_of(saved("a.csv", text), replace(FIELDS, quoting=quoting)) == [("u", NEW_YEAR, key, 1)] * copies


def test_athenas_sidecar_is_left_out_of_a_folder_and_never_quoted(saved):
    saved("in/q.csv", WRITERS["csv"](EVENTS))
    sidecar = saved("in/q.csv.metadata", b'\n\x05query"\x1d\n\x04hive"\x04user*\x04user2\x07varchar8\xff\n')
    assert rows_of(sidecar.parent) == USUAL
    with pytest.raises(InputError, match=r"q\.csv\.metadata") as refusal:
        rows_of(sidecar)
    assert "varchar" not in str(refusal.value)


@pytest.mark.parametrize("gap", ["\t", " "])
def test_a_w3c_log_names_its_columns_in_a_directive(saved, gap):
    head = "#Version: 1.0\n#Fields: time user key value\n"
    rows = "".join(gap.join(map(str, ["2024-01-01", *event])) + "\n" for event in THREE)
    assert rows_of(saved("a.log", (head + rows) * 2)) == USUAL * 2
    with pytest.raises(InputError, match="other columns"):
        rows_of(saved("b.log", head + rows + head.replace("key value", "value key") + rows))


def test_parquet_partitioned_by_a_library_is_read_whole(tmp_path):
    pq.write_to_dataset(pa.Table.from_pylist(EVENTS), tmp_path, partition_cols=["key", "time"])
    assert sorted(rows_of(tmp_path)) == USUAL
