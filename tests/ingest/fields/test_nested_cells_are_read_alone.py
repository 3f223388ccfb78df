"""What is found inside a typed cell, by a dotted name or by `each`, does not depend on the rest of its column."""

import pyarrow as pa
import pytest

from stream_dp.ingest.fields.column import read_column
from stream_dp.ingest.fields.elements import split_lists
from stream_dp.ingest.fields.paths import descend
from stream_dp.ingest.fields.texts import KEY

NOT_UTF8 = b"\xff"


def column(kind, *cells):
    """Arrow does not check that a string in a file is UTF-8."""
    return pa.array(cells, pa.binary()).view(kind)


def keys(cells):
    return read_column(cells, KEY).values.to_pylist()


@pytest.mark.parametrize("kind", [pa.string(), pa.binary()])
def test_a_cell_that_is_not_utf8_spoils_no_other_path(kind):
    assert keys(descend(column(kind, b'{"os": "ios"}', NOT_UTF8), "os")) == ["ios", None]


@pytest.mark.parametrize("kind", [pa.string(), pa.binary()])
def test_a_cell_that_is_not_utf8_changes_no_other_list(kind):
    assert split_lists(column(kind, b'["a"]', b"[broken")).bad.tolist() == [False, True]
    split = split_lists(column(kind, b'["a"]', b"[broken", NOT_UTF8))
    assert split.bad.tolist() == [False, True, True]
    assert keys(split.cells) == ["a"]


@pytest.mark.parametrize("kind", [pa.binary(), pa.large_binary(), pa.binary(2)])
def test_a_key_that_is_not_utf8_spoils_no_other_map(kind):
    maps = pa.array([[(b"os", "ios")], [(NOT_UTF8 * 2, "android")]], pa.map_(kind, pa.string()))
    assert keys(descend(maps, "os")) == ["ios", None]


def test_a_typed_list_is_a_list_whatever_types_the_other_rows_fill():
    values = [{"list_value": ["a", "b"], "int_value": None}, {"list_value": None, "int_value": 7}]
    pairs = pa.array([[{"key": "tags", "value": value}] for value in values])
    assert keys(split_lists(descend(pairs[:1], "tags")).cells) == ["a", "b"]
    assert keys(split_lists(descend(pairs, "tags")).cells) == ["a", "b", "7"]
