"""A `[metrics.NAME]` table, made of parts. Each checks its own fields, and says what they decide.

This module has the rules that span parts, and the levels that the parts make together.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from pydantic import model_validator

from stream_dp.spec.expressions.tree import Node
from stream_dp.spec.fields import FieldError
from stream_dp.spec.metric.funnel import Funnel
from stream_dp.spec.metric.keys import Keys
from stream_dp.spec.metric.measure import Measure
from stream_dp.spec.metric.rows import Rows
from stream_dp.spec.metric.spending import WayOfSpending
from stream_dp.spec.metric.windows import Windows
from stream_dp.spec.text import KEY_SEPARATOR

ENTRY_TEST = "entry.where"


class Metric(WayOfSpending, Measure, Rows, Funnel, Keys, Windows):
    @property
    def step_tests(self) -> dict[str, Node]:
        """Each step's condition, by its place in the spec. Steps count from 1."""
        return {f"steps[{number}]": step for number, step in enumerate(self.funnel or (), 1)}

    @property
    def row_tests(self) -> dict[str, Node]:
        """Every condition but `where`, by its place in the spec."""
        return self.step_tests | ({ENTRY_TEST: self.entry.where} if self.entry and self.entry.where else {})

    @property
    def fields_read(self) -> list[str]:
        """The fields, derived or not, that the metric names outside of expressions."""
        return [name for name in (*self.own_by, *self.entry_fields, *self.where, self.value) if name]

    @property
    def memory(self) -> int:
        """With `entry`: the nanoseconds without an event after which a user is forgotten."""
        assert self.entry
        return max(self.entry.forget_after.typical, self.window.typical)

    @property
    def is_mean_by_user(self) -> bool:
        """Whether the bounds scale all of a user's events down to one, so that keys' means can be compared."""
        is_mean = "mean" in self.stats and bool(self.by) and not (self.per_user or self.dimensions)
        return is_mean and self.mode is None and self.max_keys == self.max_events == 1

    @property
    def finest(self) -> Level:
        """The level of the metric's own keys."""
        limits = self.max_keys, self.max_events
        return Level(self, self.by, self.listed_by, bool(self.discover), self.max_keys, limits, self.max_norm)

    @property
    def levels(self) -> tuple[Level, ...]:
        """The finest level, and then each level of `totals`."""
        return self.finest, *map(self._coarser, self.totals or ())

    def level_by(self, by: tuple[str, ...]) -> Level:
        """The keys by some of the fields, whether or not `totals` asks for them."""
        return self.finest if by == self.by else self._coarser(by)

    def _coarser(self, by: tuple[str, ...]) -> Level:
        """Its bounds let a user who is within the metric's own count whole."""
        listed = tuple(name for name in by if name in self.listed_by)
        count = self.key_count(by) if listed == by else None
        max_keys, max_norm = min(self.max_keys, count or self.max_keys), self.max_norm
        if max_norm and self.noise == "gaussian":
            # The sum of k vectors is at most √k times as long as they are together.
            max_norm *= math.sqrt(self.max_keys)
        limits = (max_keys, 1) if self.per_user and not self.cumulative else (1, self.max_events * self.max_keys)
        return Level(self, by, listed, listed != by, max_keys, limits, max_norm)

    @model_validator(mode="after")
    def _steps_make_a_funnel(self) -> Self:
        if not self.funnel:
            if "funnel" in self.stats or self.within:
                raise FieldError(
                    "steps", "is missing; list a funnel's conditions in order, such as [\"event = 'view'\", …]"
                )
            return self
        if self.stats != ("funnel",):
            raise FieldError("stats", 'must be ["funnel"] beside steps; its first number is the users who began')
        if self.value:
            raise FieldError("value", "has no use with steps, which count users; measure it in another metric")
        if self.each:
            raise FieldError("each", "cannot stand beside steps, which put a user under one key; remove it")
        if self.per_user or self.range:
            raise FieldError("per_user" if self.per_user else "range", "has no use with steps, which count users")
        if self.within and self.within.typical > self.window.typical:
            raise FieldError("within", f"is longer than window ({self.window}), which must hold all of a user's steps")
        return self

    @model_validator(mode="after")
    def _a_user_enters_in_one_window(self) -> Self:
        if self.entry and self.every:
            raise FieldError("every", "cannot stand beside entry: a user enters in one window, and these overlap")
        if (
            self.entry
            and "forget_after" in self.entry.model_fields_set
            and self.memory > self.entry.forget_after.typical
        ):
            raise FieldError(
                "entry.forget_after", f"is shorter than window ({self.window}), in which a user can enter only once"
            )
        return self

    @model_validator(mode="after")
    def _parts_fit_together(self) -> Self:
        if self.discover and self.noise != "gaussian":
            raise FieldError("discover", "needs Gaussian noise and a budget with delta above 0; list the keys")
        if self.each and self.dimensions:
            raise FieldError("each", "cannot stand beside dimensions; a vector counts once for its row")
        if self.every and self.cumulative:
            raise FieldError("every", "cannot stand beside cumulative: overlapping windows do not add up; remove one")
        if self.totals and self.max_events * self.max_keys > (most := 2**20 if self.cumulative else 10**9):
            raise FieldError("max_events", f"times max_keys can be at most {most:,} with totals; lower one")
        if self.per_user and self.max_events > 1 and not self.cumulative:
            raise FieldError("max_events", "has no use with per_user, which makes one event of a user's; remove it")
        if self.cumulative and (self.dimensions or set(self.stats) - {"count", "sum", "mean"}):
            raise FieldError("stats", "running totals are of count, and of sum and mean of a single number")
        return self


@dataclass(frozen=True)
class Level:
    """The keys of a metric by some or all of its fields, and the bounds on a user there.

    `event_limits` is (keys, events): a user counts whole if their counts are no longer than those events on each of
    those keys.
    """

    metric: Metric
    by: tuple[str, ...]
    listed_by: tuple[str, ...]
    discover: bool
    max_keys: int
    event_limits: tuple[int, int]
    max_norm: float | None

    @property
    def key_count(self) -> int | None:
        """None if keys are discovered, or listed in a file."""
        return None if self.discover else self.metric.key_count(self.by)

    def keys_among(self, listed: Sequence[str]) -> Sequence[str]:
        """This level's listed keys, given the metric's own."""
        if self.by == self.metric.by:
            return listed
        columns = [self.metric.listed_by.index(name) for name in self.listed_by]
        rows = (key.split(KEY_SEPARATOR) for key in listed)
        return tuple(dict.fromkeys(KEY_SEPARATOR.join(row[i] for i in columns) for row in rows))
