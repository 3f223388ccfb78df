"""One stream's spec: its `[stream]` and `[budget]` tables, and its metrics."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import lru_cache
from typing import Annotated, ClassVar, Self
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, model_validator

from stream_dp.errors import SpecError
from stream_dp.privacy.accounting.cost import as_written
from stream_dp.privacy.accounting.rules import RULES, Rule
from stream_dp.spec import fields
from stream_dp.spec.expressions.tree import Node
from stream_dp.spec.fields import FieldError, Table
from stream_dp.spec.metric import Metric
from stream_dp.spec.text import KEY_SEPARATOR, codec_name
from stream_dp.spec.time_format import compile_format
from stream_dp.spec.times import Span


def _timezone(name: str) -> str:
    try:
        if name == "localtime":
            raise ValueError(name)
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f'{name!r} is not a time zone; use a name such as "Europe/London"') from None
    return name


def _time_format(pattern: str) -> str:
    if "%" not in pattern:
        raise ValueError(f'{pattern!r} has no % code; write it as for strptime, such as "%d/%m/%Y %H:%M"')
    compile_format(pattern)
    return pattern


def _reserve(fraction: float) -> float:
    if not 0 <= fraction < 1:
        raise ValueError(f"must be a fraction of the budget, from 0 to below 1, not {fraction:g}")
    return fraction


Timezone = Annotated[str, AfterValidator(_timezone)]


class Stream(Table):
    name: fields.Name
    user: fields.FieldName
    time: fields.FieldName | None = None
    time_format: Annotated[str, AfterValidator(_time_format)] | None = None
    timezone: Timezone = "UTC"
    decimal: Annotated[str, fields.one_of((".", ","))] | None = None
    records: fields.FieldName | None = None
    quoting: Annotated[str, fields.one_of(("double", "backslash", "none"))] = "double"
    encoding: Annotated[str, AfterValidator(codec_name)] = "utf-8"
    # The loader sets the default, which follows the metrics' windows.
    grace: fields.Wait = Span.parse("30s")
    max_ahead: fields.Wait = Span.parse("5m")

    @model_validator(mode="after")
    def _a_format_has_a_field(self) -> Self:
        if self.time_format and not self.time:
            raise FieldError("time", "is missing; name the field that time_format is for")
        return self


class Budget(Table):
    """`start` is in nanoseconds, and None until the budget is registered if the spec leaves it out."""

    name: fields.Name
    epsilon: fields.Epsilon
    delta: fields.Delta
    period: fields.Length
    start: int | None = None
    composition: Annotated[str, fields.one_of(RULES)]
    renew: bool = False
    threshold_delta: fields.Delta
    reserve: Annotated[float, AfterValidator(_reserve)] = 0
    # Whether days begin at midnight also where the clocks skipped the midnight on which the budget starts.
    keeps_midnight: ClassVar[bool] = True

    @model_validator(mode="after")
    def _delta_goes_round(self) -> Self:
        if self.delta == 0 and self.composition != "basic":
            raise FieldError("composition", f'{self.composition} needs delta above 0; use "basic"')
        if self.threshold_delta and self.threshold_delta >= self.delta:
            raise FieldError("threshold_delta", f"must be below delta ({self.delta:g}), of which it is a part")
        return self

    def rule(self, composition: str | None = None) -> Rule:
        """The budget's filter, or another for the same ε and δ."""
        return _rule(RULES[composition or self.composition], self.epsilon, self.delta, self.threshold_delta)


@lru_cache(maxsize=256, typed=True)
def _rule(kind: Callable[[float, float], Rule], epsilon: float, delta: float, threshold_delta: float) -> Rule:
    """Every release asks for its rule several times, and a rule works out its capacity once."""
    return kind(epsilon, float(as_written(delta) - as_written(threshold_delta)))


class Format2Budget(Budget):
    """One that storage format 1 or 2 pinned. It keeps the grid that it began with."""

    keeps_midnight: ClassVar[bool] = False


class AccessFiles(Table):
    """The `[access]` table: files of tokens that reach this stream alone. It is not pinned."""

    ingest_tokens_file: str | None = None
    read_tokens_file: str | None = None


class IdRules(IntEnum):
    """How a stream reads its users' ids. It keeps the rules that it began with, or its users would be new ones."""

    # Storage format 1: a UUID or a placeholder is taken as it is written.
    AS_WRITTEN = 1
    # Storage format 2: a derived id is worked out in floats.
    CANONICAL = 2
    EXACT = 3


@dataclass(frozen=True)
class Spec:
    """A checked spec. Make one with `load_spec`."""

    source: str
    stream: Stream
    budget: Budget
    metrics: Mapping[str, Metric]
    key_files: Mapping[str, tuple[str, ...]] = field(default_factory=dict, repr=False)
    # The path of the token file for each role that has one.
    token_files: Mapping[str, str] = field(default_factory=dict, repr=False)
    # `[fields]` by name, and by metric each `where` that is an expression. Both read only fields of the input.
    derived: Mapping[str, Node] = field(default_factory=dict, repr=False)
    conditions: Mapping[str, Node] = field(default_factory=dict, repr=False)
    # The metrics that have automatic bounds because they state none.
    automatic_by_default: frozenset[str] = field(default=frozenset(), repr=False, compare=False)
    # Set by the ledger.
    id_rules: IdRules = field(default=IdRules.EXACT, repr=False)
    # Set by the ledger: for each metric, the first window of which storage formats 1 and 2 can have kept no cell.
    old_cap_before: Mapping[str, int] = field(default_factory=dict, repr=False)
    # Set by `revisions.by_label`, for each metric that has only some of its windows: those windows.
    spans: Mapping[str, range] = field(default_factory=dict, repr=False)

    def starting(self, start: int) -> Spec:
        """This spec with its budget's start settled, unless it states one."""
        if self.budget.start is not None:
            return self
        return replace(self, budget=self.budget.model_copy(update={"start": start}))

    def starting_by(self, instant: int) -> Spec:
        """As `starting`, for a new budget: it starts earlier than the instant if one of its metrics does."""
        return self.starting(min([instant, *self.metric_starts]))

    @property
    def metric_starts(self) -> list[int]:
        """Of the metrics that state their own."""
        return [metric.start for metric in self.metrics.values() if metric.start is not None]

    def key_count(self, metric: str) -> int:
        return len(self.key_files[metric]) if metric in self.key_files else self.metrics[metric].product_size

    def listed_keys(self, name: str) -> tuple[str, ...]:
        """A metric's keys in release order, their fields joined. A single total has the one key "".

        Where some fields are discovered, these are the values that the other fields may have.
        """
        if name in self.key_files:
            return self.key_files[name]
        metric = self.metrics[name]
        return tuple(map(KEY_SEPARATOR.join, itertools.product(*map(metric.lists.__getitem__, metric.listed_by))))

    def stated_lists(self, name: str, among: Collection[str]) -> dict[tuple[str, ...], Sequence[str]]:
        """What a metric lists for these fields. Each of `keys` is a list of its own, and a `keys_file` is one."""
        metric = self.metrics[name]
        stated = tuple(by for by in metric.stated_by if by in among)
        if metric.keys or not stated:
            return {(by,): metric.lists[by] for by in stated}
        return {stated: metric.level_by(stated).keys_among(self.listed_keys(name))}

    def levels_by_row(self, name: str) -> list[bool]:
        """For each level of a metric's `totals`, whether it counts a row once though `each` gives it several keys.

        That is so where neither the level's keys nor the value come from the list's elements.
        """
        metric = self.metrics[name]

        def reads_elements(*names: str | None) -> bool:
            read = (self.derived[name].fields if name in self.derived else (name,) for name in names if name)
            return any(f"{field}.".startswith(f"{metric.each}.") for fields in read for field in fields)

        # A maximum or minimum is the same however often a row is counted.
        repeats = bool(metric.each) and reads_elements(*metric.by) and metric.per_user not in ("max", "min")
        return [repeats and not reads_elements(*by, metric.value) for by in metric.totals or ()]

    def error(self, path: str, message: str) -> SpecError:
        return SpecError(f"{self.source}: {path}: {message}")
