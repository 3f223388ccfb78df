import pytest

from stream_dp.engine.run.relative_time import parse_time
from stream_dp.spec.times import format_instant, parse_instant


@pytest.mark.parametrize(
    ("now", "zone", "text", "expected"),
    [
        ("2024-03-15T10:20:30Z", "UTC", "today", "2024-03-15T00:00:00Z"),
        ("2024-03-01T00:00:00Z", "UTC", "Yesterday", "2024-02-29T00:00:00Z"),
        ("2024-03-15T10:20:30Z", "UTC", "-7d", "2024-03-08T00:00:00Z"),
        ("2024-03-15T10:20:30Z", "UTC", "-2w", "2024-03-01T00:00:00Z"),
        ("2024-01-31T10:20:30Z", "UTC", "-1mo", "2023-12-01T00:00:00Z"),
        ("2024-01-31T10:20:30Z", "UTC", "-0mo", "2024-01-01T00:00:00Z"),
        ("2024-03-15T10:20:30Z", "UTC", "-1y", "2023-01-01T00:00:00Z"),
        ("2024-03-15T10:20:30Z", "UTC", "-24h", "2024-03-14T10:00:00Z"),
        ("2024-03-15T10:20:30.5Z", "UTC", "-5m", "2024-03-15T10:15:00Z"),
        ("2024-03-15T10:20:30.5Z", "UTC", "-10s", "2024-03-15T10:20:20Z"),
        # It is still the 14th in New York, and already 15:50 in India.
        ("2024-03-15T02:00:00Z", "America/New_York", "today", "2024-03-14T04:00:00Z"),
        ("2024-03-15T10:20:00Z", "Asia/Kolkata", "-0h", "2024-03-15T09:30:00Z"),
        # The 10th had 23 hours there, and on 3 November one o'clock came twice.
        ("2024-03-11T12:00:00Z", "America/New_York", "yesterday", "2024-03-10T05:00:00Z"),
        ("2024-11-03T06:30:00Z", "America/New_York", "-0h", "2024-11-03T06:00:00Z"),
    ],
)
def test_a_relative_time_counts_back_from_the_start_of_the_current_unit(now, zone, text, expected):
    assert format_instant(parse_time(text, zone, parse_instant(now))) == expected


@pytest.mark.parametrize("text", ["-1.5d", "7d", "tomorrow", "-", "-999y"])
def test_anything_else_is_refused(text):
    with pytest.raises(ValueError, match=r"not a time|100 years"):
        parse_time(text, "UTC", 0)
