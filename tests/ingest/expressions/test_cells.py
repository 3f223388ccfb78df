"""Where an expression meets the input: how its cells are read, and what rejects a row."""

import math
from dataclasses import replace
from datetime import datetime

import duckdb
import pyarrow as pa
import pytest

from stream_dp.errors import SpecError
from stream_dp.ingest.from_spec import fields_of
from stream_dp.spec.model import IdRules
from tests.ingest.expressions.evaluating import REJECTED, evaluated, fields_for, spec_with
from tests.ingest.reading import NEW_YEAR, SECOND, read_table


@pytest.mark.parametrize("copies", [1, 30])
@pytest.mark.parametrize(
    ("expression", "cells", "expected"),
    [
        ("a >= 500", [503, "404", " 500.0 ", "1,000.5", "NA", None], ["true", "false", "true", "true", None, None]),
        ("a + 1", ["many", True, [1], 1.5], [REJECTED, "2", REJECTED, "2.5"]),
        ("try_cast(a as double) + 1", ["many", True, [1], 1.5], [None, "2", None, "2.5"]),
        ("a = '1.0'", [1, "1.0", 1.0, "1", ""], ["true", "true", "true", "false", "false"]),
        ("not a", [True, "f", "FALSE", 1, "", "maybe", 2], ["false", "true", "true", "false", None, *[REJECTED] * 2]),
        ("a is null", [None, " ", math.nan, "NA", {"b": 1}, 1e300], ["true", "false", "true", *["false"] * 3]),
        ("a is null or a < 0", ["NA", 1], ["true", "false"]),
        (
            "version(a) >= '1.9'",
            ["1.10", "v1.9.0", "1.9-rc.1", "1.8.9", 2, "dev"],
            [*["true"] * 2, *["false"] * 2, "true", None],
        ),
        (
            "version(a) < version('1.0.0-beta.11')",
            ["1.0.0-beta.2", "1.0.0-rc", "1.0.0-beta"],
            ["true", "false", "true"],
        ),
        ("a[-1].b", [[{"b": 1}, {"b": 2}], '[{"b": "x"}]', [], {"b": 3}], ["2", "x", None, None]),
        ("date(a) + 10000000", ["2024-01-01"], [None]),
        ("year(a + interval 100 years)", ["2200-01-01", "2100-01-01"], [None, "2200"]),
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
    return read_table(records, fields_of(spec_with(fields, stream=stream, where="n > 0")))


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


def test_a_difference_of_times_is_the_time_that_passed_also_when_the_clocks_change():
    records = [{"a": "2024-03-31 12:00", "b": "2024-03-30 12:00"}, {"a": "2024-03-30 12:30", "b": "2024-03-30 12:00"}]
    assert evaluated("epoch(a - b)", records, "value", timezone="Europe/Berlin") == [23 * 3600, 1800]
    assert evaluated("a - b > interval '1 hour'", records, "value") == [1, 0]


def test_two_fields_are_compared_as_numbers_or_as_times_but_not_as_one_of_each():
    pairs = [(9, "10"), ("2024-01-01T01:00+02:00", "2024-01-01T00:00Z"), (5, "2024-01-01"), ("x", 1), (None, 1)]
    assert evaluated("a < b", [{"a": a, "b": b} for a, b in pairs], "value") == [1, 1, REJECTED, REJECTED, None]


@pytest.mark.parametrize(
    "record",
    [
        {"received": "2024-01-01T00:10:07Z", "sent": "2031-01-01T08:10:00Z", "created": "2031-01-01T08:00:00Z"},
        {"received": NEW_YEAR // 10**6 + 607_000, "sent": 700_000, "created": 100_000},
    ],
)
def test_a_devices_clock_can_be_corrected_whether_its_times_are_text_or_numbers(record):
    found = outcome({"time": "received - (sent - created)"}, [record | {"user": "u"}])
    assert found.rows == [("u", NEW_YEAR + 7 * SECOND)]


def test_a_time_format_binds_only_the_streams_own_time():
    records = [{"user": "u", "time": "01/01/2024", "seen": seen} for seen in ("2023-05-01", "02/05/2022")]
    spec = spec_with({"x": "year(seen)"}, stream={"time_format": "%d/%m/%Y"}, by=["x"], discover=True)
    found = read_table([*records, {"user": "u", "time": "2024-01-01"}], fields_of(spec))
    assert (found.rows, found.rejected) == ([("u", NEW_YEAR, "2023"), ("u", NEW_YEAR, "2022")], 1)


@pytest.mark.parametrize(
    ("expression", "before", "now"),
    [
        ("substring(s, -6, 4)", "abcd", "abc"),
        ("cast(h as integer)", "4", "5"),
        ("org % 1000", "768", "781"),
        ("cast(org as bigint)", None, "1234567890123456781"),
        ("case when seen >= '2024-01-01 12:00' then 'a' else s end", "a", "abcde"),
    ],
)
def test_a_stream_that_format_2_pinned_keeps_the_users_that_it_had(expression, before, now):
    """`before` is what commit 29ac06a gives."""
    record = {"s": "abcde", "h": "4.5", "org": 1234567890123456781, "seen": "2024-01-01T08:00"}
    spec = spec_with({"who": expression}, stream={"user": "who", "time": None})
    for rules, user in ((IdRules.CANONICAL, before), (IdRules.EXACT, now)):
        assert read_table([record], fields_of(replace(spec, id_rules=rules))).rows == [(user,)] * bool(user)


@pytest.mark.parametrize(
    ("expression", "record"),
    [
        ("a = '1'", {"a": True}),
        ("a = 'f'", {"a": False}),
        ("a = '0.00001'", {"a": 1e-5}),
        ("coalesce(a, '0') = '500'", {"a": 500.0}),
        ("coalesce(a, '2000-01-01') < '2024-01-01T09:00:00'", {"a": datetime(2024, 1, 1, 10)}),
        ("cast(nullif(a, b) as integer)", {"a": "4.5", "b": "1"}),
        ("cast(case when b then a end as integer)", {"a": "4.5", "b": True}),
        ("cast(nullif(a, 'unknown') as double)", {"a": "unknown"}),
        ("nullif(a, '') >= '2024-01-01'", {"a": ""}),
        ("try_cast(coalesce(a, b) as integer)", {"a": "x", "b": "1"}),
        ("try_cast(coalesce(a, b) as double)", {"a": None, "b": "1.5"}),
    ],
)
def test_a_choice_or_a_typed_cell_is_compared_and_cast_as_in_duckdb(expression, record):
    table = pa.table(
        {name: pa.array([cell], None if cell is not None else pa.string()) for name, cell in record.items()}
    )
    [(expected,)] = duckdb.from_arrow(table).select(f"cast(({expression}) as varchar)").fetchall()
    assert evaluated(expression, [record]) == [expected]


@pytest.mark.parametrize("literal", ["500", "1.9", "2024/01/01", "2024-01-01 9:00:00"])
def test_an_order_against_a_quoted_number_or_an_odd_time_is_refused(literal):
    with pytest.raises(SpecError, match="letter by letter"):
        fields_for(f"a >= '{literal}'")


def test_a_label_that_ends_in_a_zero_is_compared_as_text():
    assert evaluated("a >= '17.0'", [{"a": "17.0"}, {"a": "17"}, {"a": "17.1"}]) == ["true", "false", "true"]
