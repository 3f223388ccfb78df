"""Times that are counted back from the present, so that a scheduled job can keep one command line."""

from __future__ import annotations

import re
from datetime import date, timedelta
from zoneinfo import ZoneInfo

from stream_dp.spec.times import Span, parse_instant, to_datetime

_WORDS = {"today": "-0d", "yesterday": "-1d"}
_BACK = re.compile(r"-([0-9]+(mo|[smhdwy]))")


def parse_time(value: object, timezone: str, now: int) -> int:
    """What `parse_instant` takes, or `today`, `yesterday`, or a whole length of time ago, such as `-7d`."""
    text = value.strip().lower() if isinstance(value, str) else ""
    if match := _BACK.fullmatch(_WORDS.get(text, text)):
        return _ago(Span.parse(match[1]), match[2], timezone, now)
    try:
        return parse_instant(value, timezone)
    except ValueError as error:
        raise ValueError(f"{error}. Relative times are written as today, yesterday or -7d") from None


def _ago(span: Span, unit: str, timezone: str, now: int) -> int:
    """Counts from where the current unit began. Weeks begin on different days for different people, so from today."""
    local = to_datetime(now).astimezone(ZoneInfo(timezone))
    if unit in ("d", "w"):
        return parse_instant(local.date() - timedelta(days=span.days), timezone)
    if unit in ("mo", "y"):
        year, month = divmod(12 * local.year + (local.month - 1 if unit == "mo" else 0) - span.months, 12)
        return parse_instant(date(year, month + 1, 1), timezone)
    began = local.replace(minute=0 if unit == "h" else local.minute, second=local.second * (unit == "s"), microsecond=0)
    return parse_instant(began) - span.nanos
