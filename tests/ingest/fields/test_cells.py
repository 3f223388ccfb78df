import math
import time
import uuid
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from stream_dp.errors import SpecError
from stream_dp.ingest.columns import MAX_ERRORS
from stream_dp.ingest.wanted import Fields
from tests.ingest.reading import NEW_YEAR, SECOND, Outcome, columns_of, read_table
from tests.support.specs import make_spec

HOUR = 3600 * SECOND


def fate(cell, fields):
    """What a cell is read as, which must be the same alone and in a column long enough to go in bulk."""
    alone, among = (Outcome().add(columns_of([{"user": "u", "x": cell}] * n, fields)) for n in (1, 30))
    assert among.rows == alone.rows * 30
    assert among.rejected == alone.rejected * 30
    if alone.rejected:
        return f"rejected: {alone.errors[0][2]}"
    return alone.rows[0][-1] if alone.rows else "skipped"


def user(cell):
    return fate(cell, Fields("x"))


def key(cell):
    return fate(cell, Fields("user", texts=("x",)))


def number(cell, decimal=None):
    return fate(cell, Fields("user", numbers=("x",), decimal=decimal))


def instant(cell, **options):
    return fate(cell, Fields("user", "x", **options))


def vector(cell, dimensions=2):
    return fate(cell, Fields("user", vectors={"x": dimensions}))


@pytest.mark.parametrize("cell", [42, 42.0, " 42 ", "42.0", "42.00", "\xa042", Decimal("42.0"), np.int8(42), b"42"])
def test_every_spelling_of_a_whole_number_is_one_user(cell):
    assert user(cell) == "42"


@pytest.mark.parametrize("cell", ["007", 0, 1234567890123456789, 2**70, "v1.0", "1.2.0", "Nan", "12e45", "1.50"])
def test_other_ids_stay_as_they_are(cell):
    assert user(cell) == str(cell)


@pytest.mark.parametrize("cell", [None, "", "  ", "NA", "null", "NULL", math.nan])
def test_a_row_with_no_user_or_time_is_skipped(cell):
    assert user(cell) == instant(cell) == "skipped"


@pytest.mark.parametrize("cell", [2.0**53, 1.2345678901234568e18, "1.23457E+18", np.float32(2**24), math.inf])
def test_an_id_that_a_float_has_rounded_is_rejected(cell):
    assert "too large to be exact" in user(cell)


@pytest.mark.parametrize(
    ("cell", "text"),
    [
        ("NA", "NA"),
        ("", None),
        (True, "true"),
        ("FALSE", "false"),
        ("e\u0301", "\xe9"),
        (np.float32(0.1), "0.1"),
        (date(2024, 1, 2), "2024-01-02"),
        (uuid.UUID(int=1), "00000000-0000-0000-0000-000000000001"),
        ("\xe9" * 512, "\xe9" * 512),
    ],
)
def test_keys_are_canonical_text(cell, text):
    assert key(cell) == text


@pytest.mark.parametrize("cell", ["secret\0", "secret" * 171, "secret\ud800", b"secret\xff", ["secret"]])
def test_a_bad_key_rejects_its_row_and_is_not_quoted(cell):
    assert key(cell).startswith("rejected")
    assert "secret" not in key(cell)


@pytest.mark.parametrize(
    ("cell", "decimal", "value"),
    [
        (" 1.5 ", None, 1.5),
        ("1,5", None, 1.5),
        ("1.234", None, 1.234),
        ("0,123", None, 0.123),
        ("1,234.5", None, 1234.5),
        ("1.234,5", None, 1234.5),
        ("1,234,567", None, 1234567),
        ("1\u202f234,5", None, 1234.5),
        ("−2e3", None, -2000),
        ("1,234", ".", 1234),
        ("1,234", ",", 1.234),
        ("1.234", ",", 1234),
        (1.234, ",", 1.234),
        ("-Infinity", None, -math.inf),
        (10**400, None, math.inf),
        *((missing, None, None) for missing in ("NA", "null", "NaN", "", None, math.nan)),
    ],
)
def test_numbers_are_read_as_people_write_them(cell, decimal, value):
    assert number(cell, decimal) == value


@pytest.mark.parametrize(("cell", "decimal"), [("1,234", None), ("1,5", "."), ("1.5", ",")])
def test_a_doubtful_decimal_mark_names_the_setting(cell, decimal):
    assert "stream.decimal" in number(cell, decimal)


@pytest.mark.parametrize("cell", ["many", "0x10", "1_0", "nan(1)", "1,2,3", "١", True, [1], "\x1b[2J" * 99])
def test_junk_in_a_number_rejects_the_row_with_a_short_printable_cause(cell):
    cause = number(cell)
    assert "is not a number" in cause
    assert cause.isprintable()
    assert len(cause) < 120


@pytest.mark.parametrize(
    "cell",
    [
        *("2024-01-01", "2024-01-01T00:00Z", "2024-01-01 00:00:00", "2024-01-01t00:00:00z", "2024/1/1 0:00"),
        *("2024-01-01T05:30:00+05:30", "2023-12-31T19:00:00-0500", "2024-01-01 01:00:00 +01"),
        *("2024-01-01 00:00:00.000 UTC", "20240101T000000Z", "2023-12-31T24:00:00Z", "2024-01-01 12:00 AM"),
        *("2024-01-01T01:00+01:00[Europe/Paris]", "2024-01-01 00:00:00 +0000 UTC"),
        *(form(1_704_067_200 * 1000**power) for power in range(4) for form in (int, str, float)),
        *(datetime(2024, 1, 1), datetime(2024, 1, 1, tzinfo=UTC), date(2024, 1, 1), np.datetime64("2024")),
    ],
)
def test_the_usual_spellings_of_a_time_are_read(cell):
    assert instant(cell) == NEW_YEAR


@pytest.mark.parametrize(
    ("cell", "nanoseconds"),
    [
        (0.3, 300_000_000),
        ("0.3", 300_000_000),
        (-0.3, -300_000_000),
        (1704067200.3, NEW_YEAR + 300_000_000),
        (1704067200000.3, NEW_YEAR + 300_000),
        ("1704067200.123456789", NEW_YEAR + 123_456_789),
        (NEW_YEAR + 1, NEW_YEAR + 1),
        ("2024-01-01T00:00:00,1234567899Z", NEW_YEAR + 123_456_789),
        ("2023-12-31T23:59:60Z", NEW_YEAR - SECOND),
    ],
)
def test_times_are_exact(cell, nanoseconds):
    assert instant(cell) == nanoseconds


@pytest.mark.parametrize("cell", ["03/04/2024", "25.12.2024 10:00", "20240101", 20240101])
def test_an_ambiguous_date_names_the_setting(cell):
    assert "ambiguous" in instant(cell)
    assert "stream.time_format" in instant(cell)


@pytest.mark.parametrize(
    "cell", ["2024-02-30", "9999-12-31", "0001-01-01", 2**63, 10**10, math.inf, "0x10", True, "1.70407E+12"]
)
def test_an_impossible_time_rejects_the_row(cell):
    assert instant(cell, timezone="Asia/Tokyo").startswith("rejected")


@pytest.mark.parametrize(
    ("time_format", "cell"),
    [
        ("%d/%m/%Y", "2/1/2024"),
        ("%m/%d/%y %I:%M %p", "01/02/24 12:00 am"),
        ("%d/%b/%Y:%T %z", "02/Jan/2024:01:00:00 +0100"),
        ("%A, %B %d, %Y", "Tuesday, January 2, 2024"),
        ("%Y%m%d", 20240102),
        ("%Y-%j", "2024-002"),
    ],
)
def test_a_time_format_settles_the_rest(time_format, cell):
    assert instant(cell, time_format=time_format) == NEW_YEAR + 24 * HOUR


@pytest.mark.parametrize("time_format", ["%Y %Q", "%d/%m", "%Y %Y", "%F %I:%M"])
def test_a_time_format_that_cannot_work_is_a_spec_error(time_format):
    with pytest.raises(SpecError, match=r"stream\.time_format"):
        make_spec(stream={"time_format": time_format})


@pytest.mark.parametrize(
    ("local", "utc"),
    [
        ("2024-01-01 00:00", "2024-01-01T05:00Z"),
        ("2024-07-01 00:00", "2024-07-01T04:00Z"),
        ("2024-03-10 02:30", "2024-03-10T07:30Z"),
        ("2024-03-10 03:00", "2024-03-10T07:00Z"),
        ("2024-11-03 01:30", "2024-11-03T05:30Z"),
    ],
)
def test_a_time_without_an_offset_is_in_the_zone_of_the_spec_not_the_host(local, utc, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "Asia/Tokyo")
        time.tzset()
        found = instant(local, timezone="America/New_York")
    time.tzset()
    assert found == int(datetime.fromisoformat(utc).timestamp()) * SECOND


@pytest.mark.parametrize("cell", [[1, 2.5], (1, 2.5), " [1, 2.5]", np.array([1, 2.5]), [np.int8(1), 2.5]])
def test_a_vector_is_a_list_or_its_json(cell):
    assert vector(cell) == [1, 2.5]


@pytest.mark.parametrize("cell", [[1], [], [1, None], [1, math.inf], "[1, NaN]", [1, "2"], [1, 10**400], 3])
def test_a_vector_of_the_wrong_length_or_with_a_gap_rejects_the_row(cell):
    assert vector(cell) == "rejected: is not a list of 2 finite numbers"


def test_typed_vectors_follow_the_same_rules():
    cells = [[1, 2], None, [1], [1, None], [math.nan, 1], [3, 4], [5, 6]]
    table = pa.table({"user": [*"abcde", None, "g"], "x": pa.array(cells, pa.list_(pa.float32()))})
    outcome = read_table(table, Fields("user", vectors={"x": 2}))
    assert outcome.fates == ([("a", [1, 2]), ("b", None), ("g", [5, 6])], [1, 2, 7], 1, 0, 3)


def test_each_row_is_counted_once_and_the_first_errors_are_kept_in_order():
    records = [{"user": "u", "t": 1, "x": "?"}, 7, {"user": "u", "t": "?", "x": "?"}, {"x": "?"}, {"user": 0}]
    outcome = Outcome().add(columns_of(records * 9, Fields("user", "t", numbers=("x",))))
    assert outcome.fates == ([], [], 9, 9, 27)
    assert len(outcome.errors) == MAX_ERRORS
    assert [error[:2] for error in outcome.errors[:4]] == [(1, "x"), (2, None), (3, "t"), (6, "x")]
