"""`stream.time_format` as a pattern, whose groups are named after its % codes.

`strptime` would read month names in the host's language, and would refuse nanoseconds.
"""

from __future__ import annotations

import re
from functools import lru_cache

_MONTH = (
    "(?P<b>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    "|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
_WEEKDAY = "(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6}"
OFFSET = r"(?P<z>Z|UTC|GMT|(?:UTC|GMT)?[+-]\d\d(?::?\d\d)?)"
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
    "z": OFFSET,
    "Z": "(?P<Z>Z|UTC|GMT)",
    "%": "%",
}
FLAGS = re.IGNORECASE | re.ASCII


@lru_cache(maxsize=64)
def compile_format(time_format: str) -> re.Pattern[str]:
    """Raises ValueError if the format cannot be used."""

    def translate(part: re.Match[str]) -> str:
        if not part[0].startswith("%"):
            return r"\s+" if part[0].isspace() else re.escape(part[0])
        if part[1] not in _DIRECTIVES:
            known = " ".join(f"%{letter}" for letter in [*_DIRECTIVES, "F", "T"])
            raise ValueError(f"{part[0]!r} is not one of {known}")
        return _DIRECTIVES[part[1]]

    spelled = time_format.strip().replace("%F", "%Y-%m-%d").replace("%T", "%H:%M:%S")
    try:
        pattern = re.compile(re.sub(r"%[-:]?(.?)|\s+|.", translate, spelled), FLAGS)
    except re.error:
        raise ValueError("a part of the time is given twice") from None
    if not pattern.groupindex.keys() & {"Y", "y"}:
        raise ValueError("the year is missing: add %Y or %y")
    if "%I" in spelled and "%p" not in spelled:
        raise ValueError("%I is an hour from 1 to 12, and needs %p: add it, or use %H")
    return pattern
