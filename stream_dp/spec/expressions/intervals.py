"""The text of an `interval`, such as '1 day 2 hours'."""

from __future__ import annotations

import re
from typing import NamedTuple

from stream_dp.spec.times import DAY, SECOND

# As (months, days, nanoseconds).
_UNITS = {
    "year": (12, 0, 0),
    "quarter": (3, 0, 0),
    "month": (1, 0, 0),
    "week": (0, 7, 0),
    "day": (0, 1, 0),
    "hour": (0, 0, 3600 * SECOND),
    "minute": (0, 0, 60 * SECOND),
    "second": (0, 0, SECOND),
    "millisecond": (0, 0, SECOND // 1000),
}
_TERM = re.compile(rf"\s*(-?[0-9]{{1,12}})\s*({'|'.join(_UNITS)})s?\s*")
_LONGEST = 100 * 366 * DAY


class Interval(NamedTuple):
    """Months and days follow the calendar when they are added to a time."""

    months: int
    days: int
    nanoseconds: int

    @property
    def length(self) -> int:
        """In nanoseconds, for a comparison. A month is then 30 days, as in DuckDB."""
        return (30 * self.months + self.days) * DAY + self.nanoseconds


def parse_interval(text: str) -> Interval:
    """Raises ValueError."""
    terms = _TERM.findall(text)
    if not terms or _TERM.sub("", text):
        raise ValueError(f"write an interval as interval '2 hours', in whole units of {', '.join(_UNITS)}")
    found = Interval(*(sum(int(count) * _UNITS[unit][part] for count, unit in terms) for part in range(3)))
    if Interval(*map(abs, found)).length > _LONGEST:
        raise ValueError(f"interval '{text}' is longer than 100 years")
    return found
