"""Columns are read to the values that their cells were written from. Only the standard library writes them."""

import unicodedata
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_dp.ingest.fields.column import read_column
from stream_dp.ingest.fields.numbers import Number
from stream_dp.ingest.fields.texts import KEY
from stream_dp.ingest.fields.times import Time
from stream_dp.ingest.fields.users import USER

quick = settings(max_examples=60)

BAD = object()
EPOCH, TOKYO = datetime(1970, 1, 1, tzinfo=UTC), ZoneInfo("Asia/Tokyo")
WORDS = st.text("abcxyz_/é日e\u0301", min_size=1, max_size=6)
FLOATS = st.floats(-1e300, 1e300)
WHOLE = st.integers(-(2**53), 2**53)
MOMENTS = st.datetimes(datetime(1980, 1, 1), datetime(2100, 1, 1), timezones=st.just(UTC))
SECONDS = st.integers(10**9, 4 * 10**9)


def nanoseconds(moment):
    return (moment - EPOCH) // timedelta(microseconds=1) * 1000


def written(values, write, meaning=lambda value: value):
    """Pairs of a cell and what it must be read as."""
    return values.map(lambda value: (write(value), meaning(value)))


def refused(*cells):
    return st.sampled_from([(cell, BAD) for cell in cells])


def at_offset(minutes):
    return lambda moment: moment.astimezone(timezone(timedelta(minutes=minutes))).isoformat()


NAMES = (
    written(WORDS, " {}\t".format, lambda word: unicodedata.normalize("NFC", word))
    | written(WHOLE, "{}.0".format, str)
    | refused("a\0b", "x" * 1025)
)
TEXT_CELLS = {
    "user": (USER, NAMES),
    "key": (KEY, NAMES),
    "number": (Number("."), written(FLOATS, repr) | written(WHOLE, " {:,} ".format) | refused("ten", "1.2.3", "0x1f")),
    "number with a comma": (
        Number(","),
        written(FLOATS, lambda x: repr(x).replace(".", ",")) | refused("1,2,3", "--1"),
    ),
    "time": (
        Time(None, "Asia/Tokyo"),
        st.one_of(*(written(MOMENTS, at_offset(minutes), nanoseconds) for minutes in (0, 330, -480)))
        | written(MOMENTS, lambda moment: f"{moment:%Y-%m-%dT%H:%M:%S.%f}Z", nanoseconds)
        | written(MOMENTS, lambda moment: str(moment.astimezone(TOKYO).replace(tzinfo=None)), nanoseconds)
        | written(SECONDS, str, lambda seconds: seconds * 10**9)
        | written(SECONDS, "{}123".format, lambda seconds: seconds * 10**9 + 123 * 10**6)
        | refused("2024-02-30", "2024-01-01T25:00", "soon"),
    ),
}
TYPED_CELLS = {
    "integer user": (USER, pa.int64(), written(st.integers(-(2**63), 2**63 - 1), int, str)),
    "unsigned user": (USER, pa.uint64(), written(st.integers(0, 2**64 - 1), int, str)),
    "float user": (USER, pa.float64(), written(st.integers(-(10**15), 10**15), float, str)),
    "boolean key": (KEY, pa.bool_(), st.sampled_from([(True, "true"), (False, "false")])),
    "integer number": (Number(None), pa.int64(), written(WHOLE, int, float)),
    "float number": (Number(None), pa.float64(), written(FLOATS, float)),
    "decimal number": (
        Number(None),
        pa.decimal128(20, 3),
        written(st.integers(-(10**9), 10**9), lambda n: Decimal(n) / 8, lambda n: n / 8),
    ),
    "seconds": (Time(None, "UTC"), pa.int64(), written(SECONDS, int, lambda seconds: seconds * 10**9)),
    "zoned time": (
        Time(None, "UTC"),
        pa.timestamp("us", "Asia/Tokyo"),
        written(MOMENTS, lambda moment: moment, nanoseconds),
    ),
    "local time": (
        Time(None, "Asia/Tokyo"),
        pa.timestamp("us"),
        written(MOMENTS, lambda moment: moment.astimezone(TOKYO).replace(tzinfo=None), nanoseconds),
    ),
}


def read(cells, kind):
    reading = read_column(cells, kind)
    return [BAD if bad else value for value, bad in zip(reading.values.to_pylist(), reading.bad, strict=True)]


def drawn(data, pairs):
    cells, expected = zip(*data.draw(st.lists(pairs | st.just((None, None)), min_size=1, max_size=12)), strict=True)
    return list(cells), list(expected)


@pytest.mark.parametrize("name", TEXT_CELLS)
@quick
@given(data=st.data())
def test_text_is_read_to_the_value_that_it_was_written_from(name, data):
    kind, pairs = TEXT_CELLS[name]
    cells, expected = drawn(data, pairs)
    column = pa.array(["sliced off", *cells], pa.string())[1:]
    assert read(column, kind) == read(column.dictionary_encode(), kind) == read(cells, kind) == expected
    assert read(cells * 24, kind) == expected * 24


@pytest.mark.parametrize("name", TYPED_CELLS)
@quick
@given(data=st.data())
def test_typed_cells_are_read_to_the_value_that_they_were_written_from(name, data):
    kind, arrow_type, pairs = TYPED_CELLS[name]
    cells, expected = drawn(data, pairs)
    assert read(pa.array([None, *cells], arrow_type)[1:], kind) == expected


def test_every_character_is_trimmed_and_composed_as_python_does():
    letters = [chr(code) for code in range(1, 0x3100)]
    for cells in ([f"{letter}e{letter}" for letter in letters[:end]] for end in (127, len(letters))):
        expected = [unicodedata.normalize("NFC", cell.strip()) for cell in cells]
        assert read_column(pa.array(cells), KEY).values.to_pylist() == expected


def test_bad_cells_scattered_through_a_long_column_spoil_no_others():
    seconds = np.arange(5000) + 1_704_067_200
    cells = [f"{datetime(2024, 1, 1) + np.timedelta64(at, 's').item()}Z" for at in range(5000)]
    cells[100::700] = ["2024-02-30 00:00:00Z"] * 7
    expected = [None if row % 700 == 100 else int(second) * 10**9 for row, second in enumerate(seconds)]
    assert read_column(pa.array(cells), Time(None, "UTC")).values.to_pylist() == expected
