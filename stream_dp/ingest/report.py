"""An exact account of what became of each row. It is for the sender or the operator, never for readers."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from stream_dp.ingest.arrays import Integers
from stream_dp.ingest.columns import MAX_ERRORS, Causes, RowError
from stream_dp.ingest.spelling import NearMiss
from stream_dp.spec.revisions import metric_of

# Every row has one fate, and a fate has a cause after the colon.
ACCEPTED = "accepted"
# Counted by one metric, though the window of another had closed.
PARTLY_LATE = "accepted:partly_late"
LATE = "late"
# The row arrived in time, but the service was so slow that its window was sealed first.
HELD_UP = "late:overload"
PARTLY_HELD_UP = "accepted:partly_overload"
NO_USER = "skipped:no_user"
NO_TIME = "skipped:no_time"
OUT_OF_RANGE = "skipped:out_of_range"
UNREADABLE = "rejected:unreadable"
AHEAD = "rejected:ahead"

# What each metric makes of a row in range. It leaves the row out for the first of these reasons that holds: the row's
# window is closed or is not being released; it fails `where`; it has no value; it has no key that the metric takes.
USED = "used"
REASONS = ("window", "where", "value", "key")
# In the place of a reason, for a near miss in `steps`, and for one in `entry` or its keys. The rows that can be an
# entry are counted under `ENTRY`, those of them with no key under `ENTRY_KEY`, and those that meet one of a metric's
# `row_tests` under that test's place.
STEPS, ENTRY, ENTRY_KEY = "steps", "entry", "entry key"
# In the place of a reason, for a near miss in the name of a field.
ABSENT = "absent"
# Counts the batches of rows in which fields were looked for.
SEARCHED = "fields"
# Starts the name of a count of rejected rows, which goes on with [field, cause] in JSON.
CAUSE = "cause:"


def reach_counter(label: str, reason: str) -> str:
    return f"metric:{label}:{reason}"


def field_counter(field: str) -> str:
    return f"field:{field}"


@dataclass
class Report:
    """`reach_by_revision` counts rows by (label, `USED` or one of `REASONS`). With `each`, it counts elements.

    `near_misses` has an example for each (metric, reason). `outside` is the earliest and
    latest time among rows out of range. If `lines` is given, it collects the lines of accepted and late rows, by fate.

    `found` has the wanted fields that some row has. `advice` is for the others: what the spec may have meant.
    """

    rows: Counter[str] = field(default_factory=Counter)
    errors: list[RowError] = field(default_factory=list)
    reach_by_revision: Counter[tuple[str, str]] = field(default_factory=Counter)
    near_misses: dict[tuple[str, str], NearMiss] = field(default_factory=dict)
    outside: tuple[int, int] | None = None
    lines: defaultdict[str, list[Integers]] | None = None
    found: set[str] = field(default_factory=set)
    advice: dict[str, str] = field(default_factory=dict)
    causes: Causes = field(default_factory=Counter)

    def add(self, other: Report) -> None:
        self.rows.update(other.rows)
        self.reach_by_revision.update(other.reach_by_revision)
        self.causes.update(other.causes)
        self.errors = [*self.errors, *other.errors][:MAX_ERRORS]
        self.near_misses = other.near_misses | self.near_misses
        self.found |= other.found
        self.advice = other.advice | self.advice
        if other.outside:
            self.widen_outside(*other.outside)

    def widen_outside(self, first: int, last: int) -> None:
        ends = (first, last, *(self.outside or ()))
        self.outside = min(ends), max(ends)

    @property
    def reach(self) -> Counter[tuple[str, str]]:
        """By metric, over all its revisions."""
        total = Counter[tuple[str, str]]()
        for (label, reason), rows in self.reach_by_revision.items():
            total[metric_of(label), reason] += rows
        return total

    def add_reach(self, label: str, reach: Mapping[str, int], near_misses: Mapping[str, NearMiss]) -> None:
        for reason, rows in reach.items():
            self.reach_by_revision[label, reason] += rows
        for reason, miss in near_misses.items():
            self.near_misses.setdefault((metric_of(label), reason), miss)

    def counters(self) -> dict[str, int]:
        """Every count under one set of names, as the log adds them up."""
        reach = {reach_counter(*name): rows for name, rows in self.reach_by_revision.items() if rows}
        causes = {CAUSE + json.dumps(name): rows for name, rows in self.causes.items()}
        fields = [SEARCHED, *map(field_counter, self.found)] if self.has_searched else []
        return {**+self.rows, **reach, **causes, **dict.fromkeys(fields, 1)}

    @property
    def has_searched(self) -> bool:
        """Whether any row was well formed enough to have fields."""
        return bool(self.found) or self.rows.total() > self.rows[UNREADABLE]

    def count(self, fate: str) -> int:
        return sum(rows for name, rows in self.rows.items() if name.partition(":")[0] == fate)

    def reply(self) -> dict[str, Any]:
        """What a sender is told."""
        counts: dict[str, Any] = {fate: self.count(fate) for fate in ("accepted", "late", "skipped", "rejected")}
        if partly_late := self.rows[PARTLY_LATE] + self.rows[PARTLY_HELD_UP]:
            counts["partly_late"] = partly_late
        return counts | {"errors": [vars(error) for error in self.errors]}
