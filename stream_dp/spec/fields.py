"""The kinds of value in a spec, each with a message that says how to write it."""

from __future__ import annotations

import difflib
import math
import re
from collections.abc import Collection, Iterable
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, PlainValidator, model_validator

from stream_dp.spec.expressions.tree import Node
from stream_dp.spec.text import canonical
from stream_dp.spec.times import Span, parse_instant

MAX_KEY_BYTES = 1024
_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}")


class FieldError(ValueError):
    """A fault in the field at `path`, below the table that found it."""

    def __init__(self, path: str, message: str) -> None:
        super().__init__(message)
        self.path = path


def suggestion(word: str, choices: Iterable[str]) -> str:
    options = list(choices)
    near = difflib.get_close_matches(word.lower(), options, n=1)
    return f"did you mean {near[0]}?" if near else f"use one of {', '.join(options)}"


class Table(BaseModel):
    """A TOML table. Unknown fields are errors."""

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True)

    @model_validator(mode="before")
    @classmethod
    def _known_fields(cls, data: Any) -> Any:
        if not isinstance(data, dict | cls):
            raise ValueError("must be a table of fields, under a [heading] of its own")
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for name in data if isinstance(data, dict) else ():
            if name not in known:
                raise FieldError(str(name), f"unknown field; {suggestion(str(name), known)}")
        return data


def check_name(value: object) -> str:
    if not isinstance(value, str) or not _NAME.fullmatch(value):
        raise ValueError(f"{value!r} is not a usable name; use up to 64 letters, digits, '_', '.' or '-'")
    return value


def _field_name(value: object) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ValueError(f'{value!r} is not the name of a field; write it in quotes, such as "user_id"')
    return re.sub(r'^"(.+\.|\..+)"$', r"\1", value.strip())


def number(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError(f"{value!r} is not a number; write one without quotes")
    if not abs(value) <= 1e100:
        raise ValueError(f"{value!r} is out of reach; use a finite number between -1e100 and 1e100")
    return float(value)


def between(low: float, high: float) -> PlainValidator:
    def check(value: object) -> float:
        found = number(value)
        if found <= 0:
            raise ValueError(f"must be above 0, not {value}")
        if not low <= found <= high:
            raise ValueError(f"must be between {low:g} and {high:g}, not {value}")
        return found

    return PlainValidator(check)


def whole(high: int) -> PlainValidator:
    def check(value: object) -> int:
        found = number(value)
        if found != math.floor(found) or not 1 <= found <= high:
            raise ValueError(f"must be a whole number from 1 to {high:,}, not {value}")
        return int(found)

    return PlainValidator(check)


def one_of(choices: Collection[str]) -> PlainValidator:
    def check(value: object) -> object:
        if not isinstance(value, str) or value not in choices:
            raise ValueError(f"{value!r} is not known; {suggestion(str(value), choices)}")
        return value

    return PlainValidator(check)


def listed(value: object) -> list[object]:
    """A list, where a single value stands for a list of one."""
    return list(value) if isinstance(value, list | tuple) else [value]


def key_text(value: object) -> str:
    if not isinstance(value, str | int | float):
        raise ValueError(f"{value!r} is not text, a number or a boolean; put it in quotes")
    text = canonical(value)
    if not text or "\0" in text or len(text.encode()) > MAX_KEY_BYTES:
        raise ValueError(f"{text[:40]!r} can match no event; use text of 1 to {MAX_KEY_BYTES} bytes with no NUL in it")
    return text


def first_repeat(items: Iterable[Any]) -> Any:
    seen = set()
    for item in items:
        if item in seen:
            return item
        seen.add(item)
    return None


def _texts(value: object) -> tuple[str, ...]:
    texts = tuple(key_text(item) for item in listed(value))
    if not texts:
        raise ValueError("is empty; list at least one value")
    if (twice := first_repeat(texts)) is not None:
        raise ValueError(f"{twice!r} is listed twice (values are compared as trimmed text); remove one")
    return texts


def _texts_by_field(value: object, prefix: str = "") -> dict[str, tuple[str, ...]]:
    """TOML reads `keys.device.os` as nested tables; here it names the nested field `device.os`."""
    if not isinstance(value, dict):
        raise ValueError('must name a field and its values, such as { country = ["GB", "US"] }')
    found: dict[str, tuple[str, ...]] = {}
    for name, item in value.items():
        if isinstance(item, dict):
            found |= _texts_by_field(item, f"{prefix}{name}.")
            continue
        try:
            found[f"{prefix}{name}".strip()] = _texts(item)
        except ValueError as error:
            raise FieldError(f"{prefix}{name}", str(error)) from None
    return found


def field_names(value: object) -> tuple[str, ...]:
    names = tuple(_field_name(item) for item in listed(value))
    if (twice := first_repeat(names)) is not None:
        raise ValueError(f"{twice!r} is listed twice; remove one")
    return names


def _delta(value: object) -> float:
    found = number(value)
    if found != 0 and not 1e-30 <= found < 1:
        raise ValueError(f"must be 0, or from 1e-30 to below 1, not {value}; 1e-6 is a usual choice")
    return found


def _positive_span(value: object) -> Span:
    span = Span.parse(value)
    if span.typical == 0:
        raise ValueError("must be longer than zero")
    return span


def condition(value: object) -> Node:
    """The loader has parsed it already, since it knows the derived fields."""
    if not isinstance(value, Node):
        raise ValueError("must be a SQL condition in quotes, such as \"event = 'signup'\"")
    return value


Condition = Annotated[Node, PlainValidator(condition)]
Name = Annotated[str, PlainValidator(check_name)]
FieldName = Annotated[str, PlainValidator(_field_name)]
FieldNames = Annotated[tuple[str, ...], PlainValidator(field_names)]
TextsByField = Annotated[dict[str, tuple[str, ...]], PlainValidator(lambda value: _texts_by_field(value))]
Epsilon = Annotated[float, between(1e-12, 1e30)]
Delta = Annotated[float, PlainValidator(_delta)]
Instant = Annotated[int, PlainValidator(lambda value: parse_instant(value))]
Wait = Annotated[Span, PlainValidator(Span.parse)]
Length = Annotated[Span, PlainValidator(_positive_span)]
