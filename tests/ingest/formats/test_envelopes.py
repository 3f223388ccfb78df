import json
from dataclasses import replace

import msgpack
import pandas as pd
import pyarrow as pa
import pytest

from stream_dp.ingest.formats.envelopes import event_lines
from stream_dp.ingest.formats.msgpack import unpacked
from stream_dp.ingest.small import body_rows
from tests.ingest.reading import USER_AND_KEY, as_parquet, posted, read_table, sent

BATCH = replace(USER_AND_KEY, records="batch")
EVENTS = [{"user": "a", "key": "x"}, {"user": "b", "key": 'y"],}{\\'}, {"user": "c", "key": "z"}]
ROWS = [tuple(event.values()) for event in EVENTS]
ENVELOPES = [{"at": 1, "batch": EVENTS[:2]}, {"at": 2, "batch": []}, {"at": 3, "batch": EVENTS[2:]}]


@pytest.mark.parametrize(
    "body",
    [
        json.dumps(ENVELOPES),
        "".join(json.dumps(envelope, indent=2) for envelope in ENVELOPES),
        "\n".join(map(json.dumps, ENVELOPES)),
        b"".join(map(msgpack.packb, ENVELOPES)),
        as_parquet(pa.Table.from_pylist(ENVELOPES)),
    ],
    ids=["array", "joined", "lines", "msgpack", "parquet"],
)
def test_the_events_are_the_elements_in_every_format_that_nests(body, tmp_path):
    (path := tmp_path / "events").write_bytes(body.encode() if isinstance(body, str) else body)
    assert posted(body, BATCH).rows == sent(path, BATCH).rows == ROWS


@pytest.mark.parametrize("table", [ENVELOPES, pd.DataFrame(ENVELOPES), pa.Table.from_pylist(ENVELOPES)])
def test_and_in_tables(table):
    assert read_table(table, BATCH).rows == ROWS


def test_only_the_array_at_the_path_is_opened():
    decoys = {"batch": [1], "x": {"data": {"batch": [2]}}, "note": '"data":{"batch":[', 'a,"data': {"batch": [3]}}
    for last in (5, float("nan")):
        text = json.dumps(decoys | {"data": {"more": [[4]], "batch": EVENTS, "z": {}}, "last": [last]}).encode()
        assert list(map(json.loads, event_lines(text, "data.batch"))) == EVENTS


def test_limits_decoding_and_errors_are_each_elements_own():
    odd = [
        b'{"user": "big", "pad": "%s"}' % (b"x" * 9 * 2**20),
        b'{"user": "deep", "pad": %s}' % (b"[" * 5000 + b"]" * 5000),
        b"7",
        b'{"user": "Jose", "key": "k", "note": "\xe9", "pad": NaN}',
        '{"user": "Zoë", "key": "k"}'.encode(),
    ]
    outcome = posted(b'{"batch": [%s]}' % b",".join(odd), BATCH)
    assert outcome.rows == [("Jose", "k"), ("Zoë", "k")]
    assert [line for line, _, _ in outcome.errors] == [1, 2, 3]


@pytest.mark.parametrize(
    "bad",
    [
        '{"batch": [{"user": "a"}',
        '{"batch": {"user": "a"}}',
        '{"batch": null}',
        '{"user": "a"}',
        "7",
        '{"batch": [{"user": a}]}',
    ],
)
def test_an_envelope_that_cannot_be_opened_is_one_rejected_row(bad):
    outcome = posted("\n".join([json.dumps(ENVELOPES[0]), bad, json.dumps(ENVELOPES[2])]), BATCH)
    assert (outcome.rows, outcome.rejected) == (ROWS, 1)


@pytest.mark.parametrize("table", [list, pa.Table.from_pylist])
def test_so_is_a_decoded_one(table):
    outcome = read_table(table([*ENVELOPES, {"batch": None}]), BATCH)
    assert (outcome.rows, outcome.rejected) == (ROWS, 1)
    assert "stream.records" in outcome.errors[0][2]


@pytest.mark.parametrize("encode", [json.dumps, msgpack.packb])
def test_without_records_an_envelope_is_rejected_with_the_remedy(encode):
    [(_, _, cause)] = posted(encode({"data": ENVELOPES[0]}), USER_AND_KEY).errors
    assert 'stream.records = "data.batch"' in cause

    logs = encode({"logEvents": [{"id": "1", "message": json.dumps(event)} for event in EVENTS]})
    [(_, _, cause)] = posted(logs, USER_AND_KEY).errors
    assert 'stream.records = "logEvents"' in cause
    assert "'message.'" in cause
    assert posted(logs, replace(BATCH, user="message.user", texts=("message.key",), records="logEvents")).rows == ROWS


def test_an_event_with_no_user_is_still_skipped_if_it_has_a_list_of_other_things():
    outcome = posted(json.dumps({"items": [{"sku": 1}]}), USER_AND_KEY)
    assert (outcome.no_user, outcome.rejected) == (1, 0)


def test_a_small_request_is_cut_into_the_same_elements():
    rows = body_rows(json.dumps({"batch": EVENTS[::2]}).encode(), "application/json", None, BATCH.wanted, 2**20)
    assert rows.find_cells(rows.items, BATCH.wanted).columns["user"] == ["a", "c"]


@pytest.mark.parametrize("body", [b'{"user": "a"}{"user": "b"}', b'{"resourceLogs": []}'])
def test_a_small_request_whose_line_is_not_one_row_is_read_alone(body):
    assert body_rows(body, "application/json", None, USER_AND_KEY.wanted, 2**20) is None


@pytest.mark.parametrize(
    ("path", "around"),
    [
        ("a.b", lambda events: {"a": {"z": 1}, "a.b": events}),
        ("a.b", lambda events: {"a.b": None, "a": {"b": events}}),
        ("a.b", lambda events: {"a": {"b": EVENTS[:1]}, "a.b": events}),
        ("a[2].b", lambda events: {"a": [7, {"b": events}]}),
    ],
)
def test_a_msgpack_event_that_cannot_be_decoded_changes_no_other_wherever_the_array_is(path, around):
    outcome = posted(msgpack.packb(around([*EVENTS, {(1,): 1}])), replace(BATCH, records=path))
    assert (outcome.rows, len(outcome.errors)) == (ROWS, 1)


def test_a_message_with_more_after_its_envelope_is_not_taken_for_that_envelope():
    assert unpacked(msgpack.packb(ENVELOPES[0]) * 2, "batch") is None
