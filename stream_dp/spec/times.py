"""Lengths of time and instants, as people write them. An instant is whole nanoseconds since 1970."""

from __future__ import annotations

import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from fractions import Fraction
from zoneinfo import ZoneInfo

SECOND = 10**9
DAY = 86_400 * SECOND
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

# Differences between any two instants in these years, or a period past them, fit in 64 bits.
FIRST_YEAR, LAST_YEAR = 1900, 2150
_LONGEST = 100 * 366 * DAY

_NANOS = {"ms": SECOND // 1000, "s": SECOND, "m": 60 * SECOND, "h": 3600 * SECOND, "d": DAY, "w": 7 * DAY}
_MONTHS = {"mo": 1, "y": 12}
_SPAN = re.compile(r"([0-9]{1,12}(?:\.[0-9]{1,9})?) ?(ms|mo|[smhdwy])")


@dataclass(frozen=True)
class Span:
    """A length of time. One field is set: days and months follow the calendar, nanoseconds do not."""

    nanos: int = 0
    days: int = 0
    months: int = 0

    @classmethod
    def parse(cls, text: object) -> Span:
        match = _SPAN.fullmatch(text.strip()) if isinstance(text, str) else None
        if match is None:
            raise ValueError(
                f'{text!r} is not a length of time; write a number and a unit in quotes, such as "30s" '
                "(units: ms, s, m, h, d, w, mo, y)"
            )
        count, unit = Fraction(match[1]), match[2]
        if unit in _MONTHS:
            months = count * _MONTHS[unit]
            if months.denominator != 1:
                raise ValueError(f"{text!r} is not a whole number of months; write it in days")
            span = cls(months=int(months))
        else:
            nanos = count * _NANOS[unit]
            if nanos % _NANOS["ms"]:
                raise ValueError(f"{text!r} is not a whole number of milliseconds; round it")
            whole_days = unit in "dw" and nanos % DAY == 0
            span = cls(days=int(nanos // DAY)) if whole_days else cls(nanos=int(nanos))
        if span.typical > _LONGEST:
            raise ValueError(f"{text!r} is longer than 100 years; shorten it")
        return span

    @property
    def typical(self) -> int:
        """Nanoseconds, with days and months at their mean length."""
        return self.nanos + self.days * DAY + self.months * 2_629_746 * SECOND

    def __str__(self) -> str:
        if self.months:
            return f"{self.months // 12}y" if self.months % 12 == 0 else f"{self.months}mo"
        if self.days:
            return f"{self.days // 7}w" if self.days % 7 == 0 else f"{self.days}d"
        unit = next(u for u in ("h", "m", "s", "ms") if self.nanos % _NANOS[u] == 0)
        return f"{self.nanos // _NANOS[unit]}{unit}" if self.nanos else "0s"


def parse_instant(value: object, timezone: str = "UTC") -> int:
    """A date, a datetime or ISO 8601 text. Without an offset it is read in `timezone`."""
    moment = value
    if isinstance(value, str):
        try:
            moment = datetime.fromisoformat(value.strip())
        except ValueError:
            moment = None
    if not isinstance(moment, date):
        raise ValueError(f"{value!r} is not a time; write it as 2024-01-31 or 2024-01-31T09:00:00Z")
    if not isinstance(moment, datetime):
        moment = datetime(moment.year, moment.month, moment.day)
    if not FIRST_YEAR <= moment.year <= LAST_YEAR:
        raise ValueError(f"the year {moment.year} is outside {FIRST_YEAR} to {LAST_YEAR}")
    return from_datetime(moment if moment.tzinfo else moment.replace(tzinfo=ZoneInfo(timezone)))


def from_datetime(moment: datetime) -> int:
    return (moment - EPOCH) // timedelta(microseconds=1) * 1000


def to_datetime(instant: int) -> datetime:
    return EPOCH + timedelta(microseconds=instant // 1000)


def format_instant(instant: int) -> str:
    """ISO 8601 in UTC, with a fraction of a second only where there is one."""
    text = to_datetime(instant).replace(tzinfo=None).isoformat()
    return (text.rstrip("0") if "." in text else text) + "Z"
