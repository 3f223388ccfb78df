"""Dates and times written as text: ISO 8601, or a `time_format`.

`strptime` is not used: it follows the host's locale and zone names, and stops at microseconds.
"""

from __future__ import annotations

import re
from datetime import date
from functools import lru_cache

from stream_dp.errors import SpecError
from stream_dp.ingest.cells.values import EPOCH, CellError, Instant, quoted

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = (
    "(?P<b>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    "|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
_WEEKDAY = "(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6}"
_OFFSET = r"(?P<z>Z|UTC|GMT|(?:UTC|GMT)?[+-]\d\d(?::?\d\d)?)"
_DIRECTIVES = {
    "Y": r"(?P<Y>\d{4})",
    "y": r"(?P<y>\d\d)",
    "m": r"(?P<m>1[0-2]|0?[1-9])",
    "b": _MONTH,
    "B": _MONTH,
    "d": r"(?P<d>3[01]|[12]\d|0?[1-9])",
    "e": r"(?P<d>3[01]|[12]\d|0?[1-9])",
    "j": r"(?P<j>\d{1,3})",
    "a": _WEEKDAY,
    "A": _WEEKDAY,
    "H": r"(?P<H>2[0-3]|[01]?\d)",
    "I": r"(?P<H>1[0-2]|0?[1-9])",
    "p": "(?P<p>[ap]m)",
    "M": r"(?P<M>[0-5]?\d)",
    "S": r"(?P<S>60|[0-5]?\d)",
    "f": r"(?P<f>\d+)",
    "z": _OFFSET,
    "Z": "(?P<Z>Z|UTC|GMT)",
    "%": "%",
}
_FLAGS = re.IGNORECASE | re.ASCII
_FRACTION = r"(?:[.,](?P<f>\d+))?"
_ZONE = rf"(?: ?{_OFFSET}(?: UTC|\[[\w/+-]+\])?)?"
_ISO = (
    re.compile(
        r"(?P<Y>\d{4})(?P<mark>[-/.])(?P<m>\d\d?)(?P=mark)(?P<d>\d\d?)"
        rf"(?:(?:T| +)(?P<H>\d\d?)(?::(?P<M>\d\d)(?::(?P<S>\d\d){_FRACTION})?)?(?: ?(?P<p>[ap]m))?{_ZONE})?",
        _FLAGS,
    ),
    re.compile(
        rf"(?P<Y>\d{{4}})(?P<m>\d\d)(?P<d>\d\d)T(?P<H>\d\d)(?:(?P<M>\d\d)(?:(?P<S>\d\d){_FRACTION})?)?{_ZONE}",
        _FLAGS,
    ),
)
_YEAR_LAST = re.compile(r"\d\d?([-/.])\d\d?\1\d\d", _FLAGS)


@lru_cache(maxsize=64)
def compile_format(time_format: str) -> re.Pattern[str]:
    """Raises SpecError if the format cannot be used."""

    def translate(part: re.Match[str]) -> str:
        if not part[0].startswith("%"):
            return r"\s+" if part[0].isspace() else re.escape(part[0])
        if part[1] not in _DIRECTIVES:
            known = " ".join(f"%{letter}" for letter in [*_DIRECTIVES, "F", "T"])
            raise SpecError(f"stream.time_format: {part[0]!r} is not one of {known}")
        return _DIRECTIVES[part[1]]

    spelled = time_format.strip().replace("%F", "%Y-%m-%d").replace("%T", "%H:%M:%S")
    try:
        pattern = re.compile(re.sub(r"%[-:]?(.?)|\s+|.", translate, spelled), _FLAGS)
    except re.error:
        raise SpecError("stream.time_format: a part of the time is given twice") from None
    if not pattern.groupindex.keys() & {"Y", "y"}:
        raise SpecError("stream.time_format: the year is missing: add %Y or %y")
    if "%I" in spelled and "%p" not in spelled:
        raise SpecError("stream.time_format: %I is an hour from 1 to 12, and needs %p: add it, or use %H")
    return pattern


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
    return Instant(seconds * 10**9 + fraction, local="z" not in parts and "Z" not in parts)
