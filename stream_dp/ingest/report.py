"""An exact account of what became of each row. It is for the sender or the operator, never for readers."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from stream_dp.ingest.arrays import Integers
from stream_dp.ingest.columns import MAX_ERRORS, RowError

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


class NearMiss(NamedTuple):
    """A text of the input that was left out, and the listed one that it resembles."""

    seen: str
    listed: str


def reach_counter(metric: str, reason: str) -> str:
    return f"metric:{metric}:{reason}"


@dataclass
class Report:
    """`reach` counts rows by (metric, `USED` or one of `REASONS`). With `each`, it counts a row's elements.

    `near_misses` has an example for each (metric, reason). `outside` is the earliest and
    latest time among rows out of range. If `lines` is given, it collects the lines of accepted and late rows, by fate.
    """

    rows: Counter[str] = field(default_factory=Counter)
    errors: list[RowError] = field(default_factory=list)
    reach: Counter[tuple[str, str]] = field(default_factory=Counter)
    near_misses: dict[tuple[str, str], NearMiss] = field(default_factory=dict)
    outside: tuple[int, int] | None = None
    lines: defaultdict[str, list[Integers]] | None = None

    def add(self, other: Report) -> None:
        self.rows.update(other.rows)
        self.reach.update(other.reach)
        self.errors = [*self.errors, *other.errors][:MAX_ERRORS]
        self.near_misses = other.near_misses | self.near_misses
        if other.outside:
            self.widen_outside(*other.outside)

    def widen_outside(self, first: int, last: int) -> None:
        ends = (first, last, *(self.outside or ()))
        self.outside = min(ends), max(ends)

    def add_reach(self, metric: str, reach: Mapping[str, int], near_misses: Mapping[str, NearMiss]) -> None:
        for reason, rows in reach.items():
            self.reach[metric, reason] += rows
        for reason, miss in near_misses.items():
            self.near_misses.setdefault((metric, reason), miss)

    def counters(self) -> dict[str, int]:
        """Both kinds of count under one set of names, as the log adds them up."""
        return +self.rows | Counter({reach_counter(*name): rows for name, rows in self.reach.items() if rows})

    def count(self, fate: str) -> int:
        return sum(rows for name, rows in self.rows.items() if name.partition(":")[0] == fate)

    def reply(self) -> dict[str, Any]:
        """What a sender is told."""
        counts: dict[str, Any] = {fate: self.count(fate) for fate in ("accepted", "late", "skipped", "rejected")}
        if partly_late := self.rows[PARTLY_LATE] + self.rows[PARTLY_HELD_UP]:
            counts["partly_late"] = partly_late
        return counts | {"errors": [vars(error) for error in self.errors]}
