"""What is asked of an input: the cells to find in it (`Wanted`), and how to read those cells (`Fields`)."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from stream_dp.spec.expressions.program import Program


@dataclass(frozen=True)
class Wanted:
    """All that a format needs to know of a spec. The service gives this to `send`.

    Of the input's `fields`, those in `user` make up a user's id, and those in `lists` hold a vector or a list.
    """

    fields: tuple[str, ...]
    user: tuple[str, ...] = ()
    lists: tuple[str, ...] = ()
    encoding: str = "utf-8"
    quoting: str = "double"
    records: str | None = None
    # A sender needs cells that it can pack, and has no compiler loaded.
    for_sending: bool = False
    # A sender has followed each dotted name already, so a null there is not to be filled from another field.
    is_extracted: bool = False

    @property
    def extracted(self) -> Wanted:
        """For reading a body that `send` made."""
        return replace(self, records=None, user=(), is_extracted=True)

    @property
    def settings(self) -> tuple[str, str, str | None]:
        """The settings that decide how an input is cut into rows."""
        return self.encoding, self.quoting, self.records

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(ascii((self.fields, self.settings)).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Each:
    """What is read for each element of a list, by the metrics that name it in `each`."""

    texts: tuple[str, ...]
    numbers: tuple[str, ...]
    program: Program


@dataclass(frozen=True)
class Fields:
    """The fields that a spec reads, and how it says they are written.

    `program` gives the fields that are derived, and each metric's `where`. `each` is by list field.
    """

    user: str
    time: str | None = None
    texts: tuple[str, ...] = ()
    numbers: tuple[str, ...] = ()
    vectors: Mapping[str, int] = field(default_factory=dict)
    time_format: str | None = None
    timezone: str = "UTC"
    decimal: str | None = None
    program: Program = field(default_factory=Program)
    each: Mapping[str, Each] = field(default_factory=dict)
    ids_as_written: bool = False
    encoding: str = "utf-8"
    quoting: str = "double"
    records: str | None = None

    @cached_property
    def wanted(self) -> Wanted:
        time = () if self.time is None else (self.time,)
        names = _inputs([self.user, *time, *self.texts, *self.numbers, *self.vectors], self.program)
        for name, each in self.each.items():
            inputs = _inputs([*each.texts, *each.numbers], each.program)
            names += [name, *(other for other in inputs if not other.startswith(f"{name}."))]
        user = tuple(self.program.fields_of("user", self.user) or [self.user])
        lists = (*self.vectors, *self.each)
        return Wanted(tuple(dict.fromkeys(names)), user, lists, self.encoding, self.quoting, self.records)


def _inputs(names: list[str], program: Program) -> list[str]:
    """The fields of the input that are read, directly or by an expression."""
    derived = {name for use, name in program.results if use != "condition"}
    return [*(name for name in names if name not in derived), *program.fields]
