"""A dotted name gives a row the same value by every way in, whatever the other rows hold."""

import json
import uuid

import polars as pl
import pyarrow as pa
import pytest

from stream_dp.ingest.fields.cells import usual_layout
from stream_dp.ingest.fields.names import LONGEST_NAME, names_inside
from stream_dp.ingest.from_spec import fields_of
from tests.ingest.reading import as_parquet, columns_of, read_file, read_table, sent
from tests.support.specs import make_spec

UUID = uuid.UUID("12345678-9abc-4ef0-9234-56789abcdef0")


def reading(**metric):
    return fields_of(make_spec(stream={"time": None}, discover=True, **metric))


@pytest.mark.parametrize("others", ["", "eve,x,android,\n"])
def test_a_null_that_the_sender_found_is_not_filled_from_another_field(tmp_path, others):
    (path := tmp_path / "country=de" / "a.csv").parent.mkdir()
    path.write_text('user,device,device.os,country\nann,"{""os"":""ios""}",,de\n' + others)
    fields = reading(by=["device", "device.os", "country"])
    assert sent(path, fields).rows[0] == read_file(path, fields).rows[0] == ("ann", '{"os":"ios"}', None, "de")


@pytest.mark.parametrize("others", [[], [None, b"\xff"]])
def test_bytes_that_start_a_list_and_are_none_reject_their_row_in_any_company(tmp_path, others):
    (path := tmp_path / "tags=none" / "a.parquet").parent.mkdir()
    path.write_bytes(as_parquet(pa.table({"user": ["ann", *["eve"] * len(others)], "tags": [b"[x", *others]})))
    assert read_file(path, reading(by=["tags"], each="tags")).errors[0][:2] == (1, "tags")


def test_a_name_leads_through_a_map_into_json():
    cells = pa.array([[("k", json.dumps({"j": "in"}))], [("k.j", "whole")], []], pa.map_(pa.string(), pa.string()))
    found = read_table(pa.table({"user": ["a", "b", "c"], "x": cells}), reading(by=["x.k.j"]))
    assert found.rows == [("a", "in"), ("b", "whole"), ("c", None)]


@pytest.mark.parametrize("as_map", [True, False], ids=["map", "pairs"])
@pytest.mark.parametrize("others", [[], [[("user.id", b"bob"), ("user", b"x")]]], ids=["alone", "beside another"])
def test_a_key_that_one_row_has_does_not_change_how_a_longer_key_is_read_in_another(tmp_path, as_map, others):
    rows, entry = [[("user.id", UUID.bytes)], *others], pa.struct({"key": pa.string(), "value": pa.binary()})
    table = pa.table({"attrs": pa.array(rows, pa.map_(pa.string(), pa.binary()) if as_map else pa.list_(entry))})
    (path := tmp_path / "a.parquet").write_bytes(as_parquet(table))
    fields = fields_of(make_spec(stream={"time": None, "user": "attrs.user.id"}))
    for outcome in (read_table(table, fields), read_file(path, fields), sent(path, fields)):
        assert outcome.rows == [(str(UUID),), *[("bob",)] * len(others)]


def test_a_member_named_like_a_view_does_not_have_its_dictionary_written_out():
    cells = pa.ListArray.from_arrays(
        [0, 1], pa.StructArray.from_arrays([pa.array(["x"]).dictionary_encode()], ["page_view"])
    )
    assert usual_layout(cells).type == cells.type


@pytest.mark.parametrize("kind", [pl.String, pl.Categorical])
def test_a_polars_list_of_texts_has_its_elements_read(kind):
    frame = pl.DataFrame({"user": ["a"], "tags": pl.Series([["x", "y", "x"]]).cast(pl.List(kind))})
    columns = columns_of(frame, reading(by=["tags"], each="tags"))
    assert columns.each["tags"].rows.tolist() == [0, 0]


def test_a_long_key_is_not_copied_into_the_name_of_each_field_inside_it():
    record = {"k" * 100 * LONGEST_NAME: dict.fromkeys(map(str, range(1000))), "a": {"b": 1}}
    assert names_inside([record]) == ["a", "a.b"]
