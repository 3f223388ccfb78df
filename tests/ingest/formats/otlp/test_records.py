import gzip
import json
import zlib

import pyarrow as pa
import pytest

from stream_dp.errors import InputError, InputTooLargeError
from stream_dp.ingest.formats.otlp.export import ENCODINGS, Export
from stream_dp.ingest.rows import read_pieces
from stream_dp.ingest.wanted import Fields
from tests.ingest.reading import NEW_YEAR, Outcome
from tests.support.otlp import JSON, PROTOBUF, any_value, encoded, pairs, record, request

LIMIT = 1 << 26
USER = Fields("user.id")


def columns_in(export, fields):
    return read_pieces(export.pieces(fields.wanted), fields)


@pytest.fixture(params=[JSON, PROTOBUF])
def kind(request):
    return request.param


def read(body, kind, fields=USER, compression=None, limit=LIMIT):
    outcome = Outcome()
    body = body if isinstance(body, bytes) else encoded(body, kind)
    for columns in columns_in(Export(body, ENCODINGS[kind], compression, limit), fields):
        outcome.add(columns)
    return outcome


def test_the_place_nearest_to_the_record_wins(kind):
    body = any_value({"user.id": "body"})
    records = [record({"user.id": "record"}, body=body), record({}, body=body), record({})]
    export = request(records, resource={"user.id": "resource"}, scope={"user.id": "scope"})
    export["resourceLogs"][0]["scopeLogs"].append({"logRecords": [{}]})
    export["resourceLogs"].append({"scopeLogs": [{"logRecords": [{}]}]})
    outcome = read(export, kind)
    assert (outcome.rows, outcome.no_user) == ([("record",), ("body",), ("scope",), ("resource",)], 1)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("resource.k", "of resource"),
        ("resource.attributes.k", "of resource"),
        ("scope.k", "of scope"),
        ("attributes.k", "of record"),
        ("scope.name", "shop"),
        ("device.os", "ios"),
        ("event.name", "tap"),
        ("event_name", "tap"),
        ("severity", "WARN"),
        ("severityNumber", "14"),
        ("body", "hello"),
        ("trace_id", "5b8efff798038103d269b633813fc60c"),
        ("flag", "false"),
        ("raw", "ÿ?>"),
        ("absent", None),
    ],
)
def test_a_field_is_found_under_its_usual_names(kind, name, text):
    one = record(
        {"user.id": 0, "k": "of record", "device": {"os": "ios"}, "flag": False, "raw": "ÿ?>".encode()},
        eventName="tap",
        severityNumber=14,
        body=any_value("hello"),
        traceId="5B8EFFF798038103D269B633813FC60C",
    )
    export = request([one], resource={"k": "of resource"}, scope={"k": "of scope"})
    assert read(export, kind, Fields("user.id", texts=(name,))).rows == [("0", text)]


@pytest.mark.parametrize("name", ["time", "timestamp", "Timestamp", "@timestamp", "ts", "time_unix_nano"])
def test_the_time_is_exact_and_falls_back_to_the_observed_one(kind, name):
    times = [{"timeUnixNano": str(NEW_YEAR + 1), "observedTimeUnixNano": "5"}, {"observedTimeUnixNano": 7}, {}]
    outcome = read(request(times, resource={"u": "ann"}), kind, Fields("u", name, time_format="%d/%m/%Y"))
    assert (outcome.rows, outcome.no_time) == ([("ann", NEW_YEAR + 1), ("ann", 7)], 1)


def test_a_time_with_a_name_of_its_own_does_not_fall_back_to_the_record(kind):
    records = [record({"paid_at": "2024-01-01"}, timeUnixNano=5), record({}, timeUnixNano=5)]
    outcome = read(request(records, resource={"u": "ann"}), kind, Fields("u", "paid_at"))
    assert (outcome.rows, outcome.no_time) == ([("ann", NEW_YEAR)], 1)


def test_numbers_vectors_and_long_ids_are_read_exactly(kind):
    records = [record({"u": 2**63 - 1, "n": 1.5, "v": [1, 0.5]}), record({"u": "bob", "n": {"a": 1}})]
    outcome = read(request(records), kind, Fields("u", numbers=("n",), vectors={"v": 2}))
    assert outcome.rows == [("9223372036854775807", 1.5, [1.0, 0.5])]
    assert [error[:2] for error in outcome.errors] == [(2, "n")]


def test_json_may_have_numbers_either_way_nulls_and_unknown_keys():
    values = [{"intValue": 3}, {"intValue": "4"}, {"doubleValue": "Infinity"}, {"doubleValue": "NaN"}, {}, None]
    records = [{"attributes": [{"key": "n", "value": value}], "body": None, "future": [1]} for value in values]
    export = request(records, resource={"w": "ann"})
    export["resourceLogs"][0]["scopeLogs"][0]["scope"] = None
    numbers = [row[1] for row in read(export, JSON, Fields("w", numbers=("n",))).rows]
    assert numbers == [3, 4, float("inf"), None, None, None]


def test_a_record_that_is_not_utf8_spoils_no_other(kind):
    body = encoded(request([record({"user.id": name}) for name in ("ann", "XXX", "bob")]), kind)
    outcome = read(body.replace(b"XXX", b"\xff\xfe\xff"), kind)
    assert (outcome.rows, [error[0] for error in outcome.errors]) == ([("ann",), ("bob",)], [2])


def test_a_damaged_resource_rejects_its_records_and_no_others(kind):
    export = request([record({"user.id": "ann"})] * 2, resource={"k": "XXX"})
    export["resourceLogs"] += request([record({"user.id": "bob"})])["resourceLogs"]
    outcome = read(encoded(export, kind).replace(b"XXX", b"\xff\xfe\xff"), kind)
    assert (outcome.rows, outcome.rejected) == ([("bob",)], 2)


def test_a_resource_may_follow_its_records_in_protobuf():
    records, resource = (
        encoded({"resourceLogs": [part]}, PROTOBUF)[2:]
        for part in ({"scopeLogs": [{"logRecords": [{}]}]}, {"resource": {"attributes": pairs({"user.id": "ann"})}})
    )
    unknown = b"\x78\x01\x79" + bytes(8)
    content = records + unknown + resource
    assert read(bytes([0x0A, len(content)]) + content, PROTOBUF).rows == [("ann",)]


def test_a_request_that_is_cut_short_anywhere_is_refused(kind):
    body = encoded(request([record({"user.id": "ann"})] * 2), kind)
    for end in range(1, len(body)):
        with pytest.raises(InputError, match="cut short"):
            read(body[:end], kind)


@pytest.mark.parametrize(
    ("compression", "pack"),
    [("gzip", gzip.compress), ("deflate", zlib.compress), ("zstd", lambda b: pa.compress(b, "zstd", asbytes=True))],
)
def test_a_compressed_body_is_held_to_the_limit(compression, pack):
    body = json.dumps(request([record({"user.id": "ann"})])).encode() + b" " * 5000
    assert read(pack(body), JSON, compression=compression).rows == [("ann",)]
    with pytest.raises(InputTooLargeError):
        read(pack(body), JSON, compression=compression, limit=4000)


def test_a_large_resource_is_not_copied_for_each_record(kind):
    resource = {"u": "u" * 1000, "k": "k" * 1000, "huge": "x" * 2**20, "v": [0.5] * 1000}
    export = Export(encoded(request([{}] * 20_000, resource=resource), kind), ENCODINGS[kind], None, LIMIT)
    columns = list(columns_in(export, Fields("u", texts=("k",), vectors={"v": 1000})))
    assert sum(len(each.lines) for each in columns) == 20_000
    assert sum(each.user.nbytes + each.texts["k"].nbytes + each.vectors["v"].values.nbytes for each in columns) < 10**6
    rejected = [each.rejected for each in columns_in(export, Fields("huge"))]
    assert (sum(rejected), len(rejected)) == (20_000, 3)


def test_a_request_of_too_many_records_is_refused(kind, monkeypatch):
    monkeypatch.setattr("stream_dp.ingest.formats.otlp.export.MAX_RECORDS", 10)
    assert read(request([{}] * 10), kind).no_user == 10
    with pytest.raises(InputTooLargeError, match="smaller batches"):
        read(request([{}] * 11), kind)
