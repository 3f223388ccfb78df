"""Which keys a metric has: listed or discovered, and the coarser levels of its `totals`."""

from __future__ import annotations

import math
from typing import Annotated, Self

from pydantic import PlainValidator, model_validator

from stream_dp.spec import fields
from stream_dp.spec.fields import FieldError, Table
from stream_dp.spec.metric.decides import ENTRY, KEY_LIST, NOISE, QUESTION, SHAPE, Decides
from stream_dp.spec.metric.entry import AGE, ENTRY_PREFIX, STATUS, Entry

# Every combination of six fields.
MAX_TOTALS = 63


def _discover(value: object) -> bool | tuple[str, ...]:
    if isinstance(value, bool):
        return value
    if not isinstance(value, list | tuple) or not value:
        raise ValueError('must be true or false, without quotes, or the fields to discover, such as ["page"]')
    return tuple(sorted(fields.field_names(value)))


def _totals(value: object) -> tuple[tuple[str, ...], ...]:
    if not isinstance(value, list | tuple) or not value or not all(isinstance(each, list | tuple) for each in value):
        raise ValueError('must be a list of levels, each a list of the fields that it keeps, such as [["country"], []]')
    if len(value) > MAX_TOTALS:
        raise ValueError(f"has {len(value)} levels, and the limit is {MAX_TOTALS}; remove some")
    levels = tuple(map(fields.field_names, value))
    if (twice := fields.first_repeat(map(frozenset, levels))) is not None:
        raise ValueError(f"has the level {sorted(twice)} twice; remove one")
    return levels


def _remember(value: object) -> bool | int:
    if not isinstance(value, bool) and not (isinstance(value, int) and 1 <= value <= 1_000_000):
        raise ValueError("must be true, or the windows under the threshold after which a key is forgotten, such as 30")
    return value


class Keys(Table):
    by: Annotated[fields.FieldNames, QUESTION] = ()
    keys: Annotated[fields.TextsByField | None, KEY_LIST] = None
    keys_file: Annotated[str | None, KEY_LIST] = None
    discover: Annotated[bool | tuple[str, ...], PlainValidator(_discover), SHAPE | Decides.SELECTION] = False
    remember: Annotated[bool | int, PlainValidator(_remember), NOISE] = False
    totals: Annotated[Annotated[tuple[tuple[str, ...], ...], PlainValidator(_totals)] | None, SHAPE] = None
    # The loader puts `other` last in each list of keys.
    other: Annotated[Annotated[str, PlainValidator(fields.key_text)] | None, KEY_LIST | Decides.MEANING] = None
    entry: Annotated[Entry | None, ENTRY] = None

    @property
    def own_by(self) -> tuple[str, ...]:
        """The fields of `by` that are read from the counted rows, and not from the user's entry."""
        return tuple(name for name in self.by if not (self.entry and name.startswith(ENTRY_PREFIX)))

    @property
    def given_by(self) -> tuple[str, ...]:
        """The fields of `by` whose keys follow from `entry`."""
        return tuple(name for name in self.by if self.entry and name in (AGE, STATUS))

    @property
    def entry_fields(self) -> tuple[str, ...]:
        """The fields of the entry row that are remembered, in the order of `by`."""
        others = {*self.own_by, *self.given_by}
        return tuple(name.removeprefix(ENTRY_PREFIX) for name in self.by if name not in others)

    @property
    def lists(self) -> dict[str, tuple[str, ...]]:
        """Each listed field's values, unless they are in a file."""
        given = self.entry.given_keys if self.entry else {}
        return (self.keys or {}) | {name: given[name] for name in self.given_by}

    @property
    def listed_by(self) -> tuple[str, ...]:
        """The fields of `by` whose values are listed. The others are discovered."""
        discovered = self.by if self.discover is True else self.discover or ()
        return tuple(name for name in self.by if name not in discovered or name in self.given_by)

    @property
    def stated_by(self) -> tuple[str, ...]:
        """The fields of `by` whose values are in `keys` or `keys_file`."""
        return tuple(name for name in self.listed_by if name not in self.given_by)

    @property
    def product_size(self) -> int:
        """How many keys the lists in `keys` multiply to."""
        return self.key_count(self.listed_by) or 1

    def key_count(self, by: tuple[str, ...]) -> int | None:
        """How many keys some listed fields have together. None if they are listed in a file."""
        lists = self.lists
        return math.prod(len(lists[name]) for name in by) if lists.keys() >= set(by) else None

    @model_validator(mode="after")
    def _entry_gives_its_own_keys(self) -> Self:
        if self.entry is None:
            if not (self.keys_file or self.discover):
                for name in (name for name in self.by if name in (AGE, STATUS) and name not in (self.keys or ())):
                    example = "entry.ages = 12" if name == AGE else "entry = {}"
                    raise FieldError("entry", f"is missing, and {name} comes from it; add {example}")
            return self
        if AGE in self.by and not self.entry.ages:
            raise FieldError(
                "entry.ages", 'is missing; entry.ages = 12 gives entry.age the keys "0" to "11", and "12+"'
            )
        if self.entry.ages and AGE not in self.by:
            raise FieldError("entry.ages", 'has no use unless `by` has "entry.age"; add that, or remove this')
        for name in self.given_by:
            if name in (self.keys or ()):
                raise FieldError(f"keys.{name}", "follows from `entry`, and cannot be listed; remove it")
            if isinstance(self.discover, tuple) and name in self.discover:
                raise FieldError("discover", f"the keys of {name} follow from `entry`; remove it from the list")
        for name in ("keys_file", "discover") if self.by and self.given_by == self.by else ():
            if getattr(self, name):
                raise FieldError(name, "has no use, since all these keys follow from `entry`; remove it")
        return self

    @model_validator(mode="after")
    def _keys_are_public_or_paid_for(self) -> Self:
        sources = [name for name in ("keys", "keys_file", "discover") if getattr(self, name)]
        if not self.by and sources:
            raise FieldError("by", f'is missing; name the fields that {sources[0]} is for: by = ["…"]')
        if self.stated_by and not sources:
            first = self.stated_by[0]
            raise FieldError("keys", f"is missing; list keys.{first} = […], or set keys_file or discover = true")
        for name in self.discover if isinstance(self.discover, tuple) else ():
            if name not in self.by:
                raise FieldError("discover", f"{name!r} is not a field of `by`; {fields.suggestion(name, self.by)}")
        if self.discover and self.stated_by:
            sources.remove("discover")
            if not sources:
                raise FieldError(f"keys.{self.stated_by[0]}", "is missing; list its values, or add it to discover")
        if len(sources) > 1:
            remedy = 'name only the fields to discover, as in discover = ["page"]' if sources[1] == "discover" else ""
            raise FieldError(sources[1], f"cannot stand beside {sources[0]}; {remedy or 'keep one of them'}")
        for name in self.keys or ():
            if name not in self.by:
                raise FieldError(f"keys.{name}", f"is not a field of `by`; {fields.suggestion(name, self.by)}")
            if name not in self.listed_by:
                raise FieldError(f"keys.{name}", "is in discover too; remove it from one of them")
        for name in self.stated_by if self.keys else ():
            if name not in (self.keys or ()):
                raise FieldError(f"keys.{name}", "is missing; list the values of every field of `by`")
        if self.remember and not self.discover:
            raise FieldError("remember", "has no use without discover, since listed keys are always shown; remove it")
        if self.other and not self.stated_by:
            raise FieldError("other", "stands for the values that are not listed, and no field here is listed")
        return self

    @model_validator(mode="after")
    def _totals_are_coarser(self) -> Self:
        if self.totals and not self.by:
            raise FieldError("totals", "has no use without `by`: the release is one total already; remove it")
        for level in self.totals or ():
            for name in level:
                if name not in self.by:
                    raise FieldError("totals", f"{name!r} is not a field of `by`; {fields.suggestion(name, self.by)}")
            if len(level) == len(self.by):
                raise FieldError("totals", f"{list(level)} is all of `by`, which every release has; remove that level")
        return self
