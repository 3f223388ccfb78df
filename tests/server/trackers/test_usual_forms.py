"""The quick ways for what clients usually send give what the general ones do."""

import json
from datetime import UTC, datetime

import pytest

from stream_dp.server.trackers.device_clock import instant_of
from stream_dp.server.trackers.upload import as_line, fields_of, value_of

NOON = int(datetime(2024, 2, 29, 12, tzinfo=UTC).timestamp()) * 10**9


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2024-02-29T12:00:00Z", NOON),
        ("2024-02-29T12:00:00.05Z", NOON + 50_000_000),
        ("2024-02-29T12:00:00.000000001+00:00", NOON + 1),
        ("2024-02-29T13:00:00.5+01:00", NOON + 500_000_000),
        ("2024-02-29T21:00:00", NOON),
        ("2024-02-29T11:59:60Z", NOON - 10**9),
        ("2023-02-29T12:00:00Z", None),
        ("2024-02-29T24:00:00.5Z", None),
        (None, None),
    ],
)
def test_a_time_is_read_to_the_nanosecond_and_only_one_without_a_zone_is_local(text, expected):
    assert instant_of(text, "Asia/Tokyo") == expected


@pytest.mark.parametrize(
    "text",
    [
        b'{"a": "x", "\\u00e9\\"\\n": [1,\n2.50], "n": 12345678901234567890123, "z": null}',
        b'{"\\ud800": 1, "a": "\\udc00", "b": Infinity}',
    ],
)
def test_an_event_keeps_its_names_and_values_on_one_line(text):
    event, expected = fields_of(text), json.loads(text)
    assert {name: value_of(event, name) for name in event} == expected
    assert json.loads(line := as_line(event)) == expected
    assert b"\n" not in line
