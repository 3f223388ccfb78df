"""Where an expression meets the input: how its cells are read, and what rejects a row."""

import math

import pytest

from stream_dp.ingest.sources.inputs import table_pieces
from stream_dp.ingest.wanted import fields_of
from tests.ingest.expressions.evaluating import REJECTED, evaluated, spec_with
from tests.ingest.reading import NEW_YEAR, SECOND, read


@pytest.mark.parametrize("copies", [1, 30])
@pytest.mark.parametrize(
    ("expression", "cells", "expected"),
    [
        ("a >= 500", [503, "404", " 500.0 ", "1,000.5", "NA", None], ["true", "false", "true", "true", None, None]),
        ("a + 1", ["many", True, [1], 1.5], [REJECTED, REJECTED, REJECTED, "2.5"]),
        ("try_cast(a as double) + 1", ["many", True, [1], 1.5], [None, "2", None, "2.5"]),
        ("a = '1.0'", [1, "1.0", 1.0, "01", ""], ["true", "true", "true", "false", None]),
        ("not a", [True, "f", "FALSE", 1, "", "maybe", 2], ["false", "true", "true", "false", None, *[REJECTED] * 2]),
        ("a is null", [None, " ", math.nan, "NA", {"b": 1}, 1e300], [*["true"] * 3, *["false"] * 3]),
        ("a is null or a < 0", ["NA", 1], ["true", "false"]),
        ("1 / a", [0, 4, math.inf], [None, "0.25", "0"]),
        ("5 % a", [0, 3], [None, "2"]),
        ("ceil(a)", [-0.5], ["0"]),
        ("least(a, 10)", [9, "100"], ["9", "10"]),
        ("split_part(a, '?', 1)", ["/a?" + "q" * 16_000, "/a?" + "q" * 17_000, "b" * 1025], ["/a", *[REJECTED] * 2]),
        ("length(replace(a, 'x', 'xx'))", ["x" * 8192, "x" * 8193], ["16384", REJECTED]),
        ("regexp_extract(a, '[0-9]+')", ["ab12", "ab"], ["12", None]),
        ("regexp_matches(a, '^(a+)+$')", ["a" * 16_000 + "b"], ["false"]),
        ("date(a)", ["2024-01-01T23:30:00Z", 1_704_067_200, "soon"], ["2024-01-02", "2024-01-01", REJECTED]),
        ("date_trunc('week', a)", ["2024-03-31 23:59", "2024-03-31T22:00Z"], ["2024-03-25", "2024-04-01"]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_cell_is_read_by_its_use(expression, cells, expected, copies):
    records = [{"a": cell} for cell in cells] * copies
    assert evaluated(expression, records, timezone="Europe/Berlin") == expected * copies


def test_as_a_value_true_is_one_text_is_read_and_an_overflow_is_infinite():
    assert evaluated("a = 'crash'", [{"a": "crash"}, {"a": "tap"}, {}], "value") == [1, 0, None]
    assert evaluated("replace(a, 'ms', '')", [{"a": "12ms"}, {"a": "xms"}], "value") == [12, REJECTED]
    assert evaluated("a * a - b", [{"a": 1e300, "b": 0}, {"a": 1e300, "b": math.inf}], "value") == [math.inf, None]


def outcome(fields, records, **stream):
    return read(table_pieces(records, fields_of(spec_with(fields, stream=stream, where="n > 0"))))


def test_the_words_for_a_missing_user_are_null_before_the_users_expression():
    ids = [("Ann", "d1"), ("NULL", "D2"), ("undefined", "d3"), ("None", "N/A")]
    records = [{"id": user, "device": device} for user, device in ids]
    found = outcome({"who": "lower(coalesce(id, device))"}, records, user="who", time=None)
    assert (found.rows, found.no_user) == ([("ann",), ("d2",), ("d3",)], 1)


def test_a_row_with_no_user_is_skipped_and_an_error_names_the_field_but_never_the_user():
    records = [{"n": "x"}, {"id": "secret", "n": "x"}, {"id": "secret" * 200, "n": 1}]
    found = outcome({"user": "lower(id)"}, records, time=None)
    assert found.no_user == 1
    assert found.errors == [(2, "n", "'x' is not a number"), (3, "user", "is longer than 1,024 bytes")]


@pytest.mark.parametrize(
    ("expression", "record", "stream"),
    [
        ("day || ' ' || clock", {"day": "2024-01-01", "clock": "01:00:07"}, {"timezone": "Europe/Paris"}),
        ("day || ' ' || clock", {"day": "01/01/24", "clock": "7"}, {"time_format": "%d/%m/%y %S"}),
        ("coalesce(sent, seen)", {"seen": NEW_YEAR + 7 * SECOND}, {}),
        ("start + ms / 1000", {"start": NEW_YEAR // SECOND, "ms": 7000}, {}),
    ],
)
def test_the_time_may_be_derived(expression, record, stream):
    found = outcome({"time": expression}, [record | {"user": "u"}, {"user": "v"}], **stream)
    assert (found.rows, found.no_time) == ([("u", NEW_YEAR + 7 * SECOND)], 1)
