"""However odd a cell is, it is read in a column as it is alone: one user's cell cannot change another's.

What the readings should be is tested in `test_bulk_reading.py` and `test_cells.py`.
"""

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_dp.ingest.fields.cells import python_cells
from stream_dp.ingest.fields.column import read_column
from stream_dp.ingest.fields.numbers import EITHER_MARK, Number
from stream_dp.ingest.fields.texts import KEY
from stream_dp.ingest.fields.times import Time
from stream_dp.ingest.fields.users import USER
from stream_dp.ingest.fields.values import CellError
from stream_dp.spec.text import canonical

quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)


def made_of(*parts):
    return st.lists(st.sampled_from(parts), max_size=5).map("".join)


def joined(*choices):
    return st.tuples(*map(st.sampled_from, choices)).map("".join)


TEXTS = (
    made_of(*"07.-+ \t\x1f\0\xa0\u2000\u0301e\u212b\u1100\u1161", ".0", "NA", "True", "1E+18", "x" * 1024)
    | st.text(max_size=4)
    | joined(["", " ", "-"], ["1", "00", "v1"], ["", ".", ".0", ".00", ".50", ".5e+20"], ["", " "])
)
NUMBERS = made_of(*"019.,-+e ", "234", "inf", "nan", "NA", "inity", "(1)", "0x", "999") | st.floats().map(repr)
TIMES = (
    joined(
        ["2024-03-10", "2024-11-03", "2024-02-30", "1677-09-21", "2262-04-11", "1969-12-31", " 2024-01-01"],
        ["", "T02", "T02:30", " 01:30:00", "T23:47:16.854775807", "T24:00:00", "T00:00:60", "T00:00:00.5"],
        ["", "", "Z", "+01", "-0530", "+23:59", "+24:00", "+01:60", " UTC"],
    )
    | made_of(*"019.-", "17040672", "000", "20240101", "NA", "0x")
    | st.floats(0, 2e12).map(repr)
)
INTEGERS = st.integers(-(2**63), 2**63 - 1) | st.sampled_from(
    [0, 20240101, 2**53 + 1, *(10**power + step for power in (10, 11, 14, 17) for step in (-1, 0))]
)
FLOATS = st.floats() | st.floats(0, 2e15) | INTEGERS.map(float)
TYPED = [
    (pa.int64(), INTEGERS),
    (pa.uint64(), st.integers(0, 2**64 - 1)),
    (pa.float64(), FLOATS),
    (pa.float32(), st.floats(width=32)),
    (pa.bool_(), st.booleans()),
    (pa.decimal128(20, 3), st.decimals(-(10**16), 10**16, places=3)),
    (pa.timestamp("s"), INTEGERS | st.integers(1710030000, 1710050000)),
    (pa.timestamp("ns"), INTEGERS),
    (pa.timestamp("ms", "Asia/Tokyo"), INTEGERS),
    (pa.date32(), st.integers(-(2**31), 2**31 - 1)),
    (pa.binary(), st.binary(max_size=3)),
]
KINDS = [
    (USER, TEXTS),
    (KEY, TEXTS),
    *((Number(decimal), NUMBERS) for decimal in (None, ".", ",", EITHER_MARK)),
    *((Time(None, zone), TIMES) for zone in ("UTC", "America/New_York")),
]


def reference(kind, cell):
    try:
        return kind.one(cell)
    except CellError:
        return CellError


def check(kind, column, cells):
    reading = read_column(column, kind)
    reading.values.validate(full=True)
    values = reading.values.to_pylist()
    found = [CellError if bad else value for value, bad in zip(values, reading.bad, strict=True)]
    assert found == [reference(kind, cell) for cell in cells]


@pytest.mark.parametrize(("kind", "texts"), KINDS)
@quick
@given(data=st.data())
def test_text_is_read_the_same_in_bulk(kind, texts, data):
    cells = data.draw(st.lists(texts | st.none(), min_size=1, max_size=12))
    column = pa.array(["sliced off", *cells], pa.string())[1:]
    check(kind, column, cells)
    check(kind, column.dictionary_encode(), cells)
    for row, cell in enumerate(cells):
        check(kind, column[row : row + 1], [cell])


@pytest.mark.parametrize(("arrow_type", "values"), TYPED)
@quick
@given(data=st.data())
def test_typed_cells_are_read_the_same_in_bulk(arrow_type, values, data):
    column = pa.array([None, *data.draw(st.lists(values | st.none(), max_size=8))], arrow_type)[1:]
    for kind in (USER, Number(None), Time(None, "America/New_York")):
        check(kind, column, python_cells(column))


@quick
@given(st.lists(TEXTS | TIMES | FLOATS | st.integers() | st.sampled_from([None, True, "\ud800", [], 2**70])))
def test_a_column_of_mixed_types_is_read_as_its_cells_are_alone(cells):
    for kind in (USER, Number(None), Time(None, "UTC")):
        check(kind, cells * 24, cells * 24)


@quick
@given(st.lists(TEXTS | st.integers() | st.booleans() | st.floats(-1e15, 1e15), min_size=8))
def test_a_key_in_an_event_is_the_text_that_the_spec_gives_it(cells):
    cells = [*cells, "plain"] * 3
    reading = read_column(cells, KEY)
    assert reading.values[-1].as_py() == "plain"
    for cell, value, bad in zip(cells, reading.values.to_pylist(), reading.bad, strict=True):
        assert bad or (value or "") == canonical(cell)
