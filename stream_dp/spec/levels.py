"""How `totals` and `discover` are written, and what they must agree with."""

from __future__ import annotations

from stream_dp.spec import fields
from stream_dp.spec.fields import FieldError

MAX_TOTALS = 15


def parse_discover(value: object) -> bool | tuple[str, ...]:
    if isinstance(value, bool):
        return value
    if not isinstance(value, list | tuple) or not value:
        raise ValueError('must be true or false, without quotes, or the fields to discover, such as ["page"]')
    return tuple(sorted(fields.field_names(value)))


def parse_totals(value: object) -> tuple[tuple[str, ...], ...]:
    if not isinstance(value, list | tuple) or not value or not all(isinstance(each, list | tuple) for each in value):
        raise ValueError('must be a list of levels, each a list of the fields that it keeps, such as [["country"], []]')
    if len(value) > MAX_TOTALS:
        raise ValueError(f"has {len(value)} levels, and the limit is {MAX_TOTALS}; remove some")
    levels = tuple(map(fields.field_names, value))
    if (twice := fields.first_repeat(map(frozenset, levels))) is not None:
        raise ValueError(f"has the level {sorted(twice)} twice; remove one")
    return levels


def check_totals(totals: tuple[tuple[str, ...], ...], by: tuple[str, ...]) -> None:
    if not by:
        raise FieldError("totals", "has no use without `by`: the release is one total already; remove it")
    for level in totals:
        for name in level:
            if name not in by:
                raise FieldError("totals", f"{name!r} is not a field of `by`; {fields.suggestion(name, by)}")
        if len(level) == len(by):
            raise FieldError("totals", f"{list(level)} is all of `by`, which every release has; remove that level")
