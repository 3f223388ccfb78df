"""Dates and times written as text: ISO 8601, or a `time_format`.

No library reads all the documented forms. Python's `strptime` follows the host's locale and stops at microseconds,
Arrow's has no fractions of a second, `fromisoformat` lacks `2024/1/1 9:30`, and dateutil guesses at `03/04/2024`.
"""

from __future__ import annotations

import re
from datetime import date, timedelta
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from stream_dp.ingest.fields.values import EPOCH, CellError, Instant, quoted
from stream_dp.spec.time_format import FLAGS, OFFSET, compile_format

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_FRACTION = r"(?:[.,](?P<f>\d+))?"
_NAME = r"[a-z]+(?:/[\w+-]+){1,2}"
# After an offset, the zone's name or abbreviation adds nothing, and nor does Go's reading of its monotonic clock.
_ZONE = (
    rf"(?: ?{OFFSET}(?: (?:[a-z]{{2,5}}|[+-]\d\d(?:\d\d)?|{_NAME})|\[[\w/+-]+\])?(?: m=[+-][\d.]+)?"
    rf"| (?P<name>{_NAME}))?"
)
_ISO = (
    re.compile(
        r"(?P<Y>\d{4})(?P<mark>[-/.])(?P<m>\d\d?)(?P=mark)(?P<d>\d\d?)"
        rf"(?:(?:T| +)(?P<H>\d\d?)(?::(?P<M>\d\d)(?::(?P<S>\d\d){_FRACTION})?)?(?: ?(?P<p>[ap]m))?{_ZONE})?",
        FLAGS,
    ),
    re.compile(
        rf"(?P<Y>\d{{4}})(?P<m>\d\d)(?P<d>\d\d)T(?P<H>\d\d)(?:(?P<M>\d\d)(?:(?P<S>\d\d){_FRACTION})?)?{_ZONE}",
        FLAGS,
    ),
)
_zone_names = cache(available_timezones)
_YEAR_LAST = re.compile(r"\d\d?([-/.])\d\d?\1\d\d", FLAGS)


def parse_time(text: str, time_format: str | None) -> Instant:
    for pattern in _ISO if time_format is None else (compile_format(time_format),):
        if found := pattern.fullmatch(text):
            try:
                return _instant({name: part for name, part in found.groupdict().items() if part})
            except (ValueError, OverflowError):
                raise CellError(f"{quoted(text)} is not a date and time that exists") from None
    if time_format is not None:
        raise CellError(f"{quoted(text)} does not fit stream.time_format, which is {time_format!r}")
    if _YEAR_LAST.match(text):
        raise CellError(
            f"{quoted(text)} is in an ambiguous form: set stream.time_format to say which comes first, "
            'as in "%d/%m/%Y" or "%m/%d/%Y"'
        )
    raise CellError(f"{quoted(text)} is neither ISO 8601 nor Unix time: set stream.time_format")


def _instant(parts: dict[str, str]) -> Instant:
    year = int(parts["Y"]) if "Y" in parts else 1969 + (int(parts["y"]) - 69) % 100
    month = _MONTHS.index(parts["b"][:3].lower()) + 1 if "b" in parts else int(parts.get("m", 1))
    day = date(year, month, int(parts.get("d", 1))).toordinal()
    if "j" in parts:
        day = date(year, 1, 1).toordinal() + int(parts["j"]) - 1
        if date.fromordinal(day).year != year:
            raise ValueError
    hour, minute, second = int(parts.get("H", 0)), int(parts.get("M", 0)), int(parts.get("S", 0))
    if "p" in parts:
        if not 1 <= hour <= 12:
            raise ValueError
        hour = hour % 12 + (12 if parts["p"].lower() == "pm" else 0)
    fraction = int(parts.get("f", "")[:9].ljust(9, "0"))
    if minute > 59 or second > 60 or (hour, minute, second, fraction) > (24, 0, 0, 0):
        raise ValueError
    # Unix time has no leap second: it counts as the second before, which is in the same window.
    seconds = (day - EPOCH.toordinal()) * 86_400 + hour * 3600 + minute * 60 + min(second, 59)
    offset = parts.get("z", "").upper().lstrip("ZUTCGM").replace(":", "")
    if offset:
        hours, minutes = int(offset[1:3]), int(offset[3:] or 0)
        if hours > 23 or minutes > 59:
            raise ValueError
        seconds -= (hours * 3600 + minutes * 60) * (-1 if offset[0] == "-" else 1)
    if "name" in parts:
        if parts["name"] not in _zone_names():
            raise CellError(f"{quoted(parts['name'])} is not the name of a time zone")
        ahead = ZoneInfo(parts["name"]).utcoffset(EPOCH + timedelta(seconds=seconds))
        seconds -= (ahead or timedelta()) // timedelta(seconds=1)
    return Instant(seconds * 10**9 + fraction, local=not parts.keys() & {"z", "Z", "name"})
