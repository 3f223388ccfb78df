"""A dotted name gives a row the same value by every way in, whatever the other rows hold."""

import json

import polars as pl
import pyarrow as pa
import pytest

from stream_dp.ingest.fields.names import LONGEST_NAME, names_inside
from stream_dp.ingest.from_spec import fields_of
from tests.ingest.reading import as_parquet, columns_of, read_file, read_table, sent
from tests.support.specs import make_spec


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


def test_a_polars_list_of_texts_has_its_elements_read():
    columns = columns_of(pl.DataFrame({"user": ["a"], "tags": [["x", "y", "x"]]}), reading(by=["tags"], each="tags"))
    assert columns.each["tags"].rows.tolist() == [0, 0]


def test_a_long_key_is_not_copied_into_the_name_of_each_field_inside_it():
    record = {"k" * 100 * LONGEST_NAME: dict.fromkeys(map(str, range(1000))), "a": {"b": 1}}
    assert names_inside([record]) == ["a", "a.b"]
