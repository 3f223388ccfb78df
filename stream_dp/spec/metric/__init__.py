"""A `[metrics.NAME]` table, made of five parts. Each checks its own fields, and says what they decide.

This module has the rules that span parts, and the levels that the parts make together.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from pydantic import model_validator

from stream_dp.spec.fields import FieldError
from stream_dp.spec.metric.keys import Keys
from stream_dp.spec.metric.measure import Measure
from stream_dp.spec.metric.rows import Rows
from stream_dp.spec.metric.spending import WayOfSpending
from stream_dp.spec.metric.windows import Windows
from stream_dp.spec.text import KEY_SEPARATOR


class Metric(WayOfSpending, Measure, Rows, Keys, Windows):
    @property
    def finest(self) -> Level:
        """The level of the metric's own keys."""
        limits = self.max_keys, self.max_events
        return Level(self, self.by, self.listed_by, bool(self.discover), self.max_keys, limits, self.max_norm)

    @property
    def levels(self) -> tuple[Level, ...]:
        """The finest level, and then each level of `totals`."""
        return self.finest, *map(self._coarser, self.totals or ())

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
