"""The types of an expression, and the functions that it may call."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum


class Type(StrEnum):
    TEXT = "text"
    NUMBER = "a number"
    TRUTH = "true or false"
    TIME = "a time"
    DATE = "a date"
    DURATION = "a duration"
    VERSION = "a version"


@dataclass(frozen=True)
class Signature:
    """A function of one value. Its further arguments are written out in the spec, and have the types in `constants`."""

    takes: Type
    gives: Type
    usage: str
    constants: tuple[type, ...] = ()
    optional: int = 0


_TEXT, _NUMBER, _TRUTH, _TIME, _DATE, _, _VERSION = Type

SIGNATURES = {
    **{name: Signature(_NUMBER, _NUMBER, "number") for name in ("abs", "floor", "ceil")},
    "round": Signature(_NUMBER, _NUMBER, "number[, 2]", (int,), 1),
    **{name: Signature(_TEXT, _TEXT, "text") for name in ("lower", "upper")},
    "trim": Signature(_TEXT, _TEXT, "text[, 'characters']", (str,), 1),
    "length": Signature(_TEXT, _NUMBER, "text"),
    "substring": Signature(_TEXT, _TEXT, "text, 1[, 10]", (int, int), 1),
    "replace": Signature(_TEXT, _TEXT, "text, 'old', 'new'", (str, str)),
    "split_part": Signature(_TEXT, _TEXT, "text, 'separator', 1", (str, int)),
    **{name: Signature(_TEXT, _TRUTH, "text, 'part'", (str,)) for name in ("starts_with", "ends_with", "contains")},
    "regexp_extract": Signature(_TEXT, _TEXT, "text, 'pattern'[, 1[, 'i']]", (str, int, str), 2),
    "regexp_replace": Signature(_TEXT, _TEXT, "text, 'pattern', 'new'[, 'g']", (str, str, str), 1),
    "regexp_matches": Signature(_TEXT, _TRUTH, "text, 'pattern'[, 'i']", (str, str), 1),
    **{
        name: Signature(_TIME, _NUMBER, "time")
        for name in ("minute", "hour", "weekday", "isodow", "day", "month", "year", "epoch")
    },
    "date": Signature(_TIME, _DATE, "time"),
    "version": Signature(_TEXT, _VERSION, "text"),
}
# These give one of their arguments, so they have whatever type those have.
CHOICES = ("coalesce", "nullif", "least", "greatest")
FUNCTIONS = (*CHOICES, "concat", *SIGNATURES, "date_trunc")
ALIASES = {"ifnull": "coalesce", "ceiling": "ceil", "len": "length", "substr": "substring", "dayofweek": "weekday"}
CASTS = {"double": _NUMBER, "integer": _NUMBER, "varchar": _TEXT, "boolean": _TRUTH, "timestamp": _TIME, "date": _DATE}
DATE_UNITS = ("day", "week", "month", "quarter", "year")

ALLOWED = (
    "An expression sees one row, and may use = != < <= > >=, and, or, not, in, between, like, ilike, is null, "
    f"+ - * / %, ||, interval, case, cast, try_cast, {', '.join(FUNCTIONS)}"
)

# The words that can be read as true or false.
TRUTHS = dict.fromkeys(("true", "t", "yes", "y", "1"), 1) | dict.fromkeys(("false", "f", "no", "n", "0"), 0)
