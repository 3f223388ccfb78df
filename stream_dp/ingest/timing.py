"""What a row's time makes of it: in range or not, and for each metric in time or late."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from stream_dp.ingest import report as fates
from stream_dp.ingest.arrays import Integers, Mask
from stream_dp.ingest.causes import count_causes
from stream_dp.ingest.columns import MAX_ERRORS, Columns, RowError
from stream_dp.ingest.report import Report
from stream_dp.privacy.schedule import Grid
from stream_dp.spec.model import Stream


@dataclass(frozen=True)
class Admission:
    """Which times are taken: those in [start, end).

    `serve` also gives the time of arrival, and two windows for each metric: the earliest whose deadline had not
    passed then, and the earliest that still takes events. They differ only if the request was held up past a seal.
    `first_steps` has the step in which each metric with rolling windows was first served.
    If several requests are read as one, `arrivals` has the time of arrival of each line, and `now` is the earliest.
    `run` gives `spans`: for each metric, the start and end of the windows that it releases.
    """

    start: int
    end: int
    now: int | None = None
    first_in_time: Mapping[str, int] = field(default_factory=dict)
    first_open: Mapping[str, int] = field(default_factory=dict)
    arrivals: Integers | None = field(default=None, compare=False)
    first_steps: Mapping[str, int] = field(default_factory=dict)
    spans: Mapping[str, tuple[int, int]] = field(default_factory=dict)


class TimeSpan(NamedTuple):
    """The times that one metric takes: [start, end). Those from `in_time` to `start` came in time, and were held up.

    Those from `overdue` to `start` are late for their own step, but an open rolling window still holds them.
    Times before `origin`, when the metric's first window starts, are never late, and nor are those from `end` on.
    """

    in_time: int
    start: int
    end: int
    overdue: int
    origin: int

    @classmethod
    def of(
        cls, admission: Admission, grid: Grid, end: int, first_in_time: int | None, first_open: int | None
    ) -> TimeSpan:
        """`end` is that of the metric's last window, and the other two are its windows in `admission`."""
        first = max(admission.start, grid.origin)
        in_time, start = (first if w is None else grid.start(w) for w in (first_in_time, first_open))
        return cls(in_time, start, min(end, admission.end), start, grid.origin)

    def within(self, start: int, end: int) -> TimeSpan:
        """Times outside these are left out, and are not late."""
        return self._replace(overdue=max(self.overdue, start), end=min(self.end, end))

    def reaching_back(self, instant: int) -> TimeSpan:
        """After the last window there is none left to hold an overdue time."""
        return self._replace(overdue=min(instant, self.start)) if self.start < self.end else self


class Timing:
    """The times of some rows. Ask for each metric's rows with `inside`, and call `finish` to report their fates."""

    def __init__(self, stream: Stream, columns: Columns, admission: Admission, report: Report) -> None:
        arrived = (admission.now or 0) if admission.arrivals is None else admission.arrivals[columns.lines - 1]
        self.time = np.full(len(columns.lines), arrived, np.int64) if columns.time is None else columns.time
        self._report, self._lines = report, columns.lines
        self._first, self._last = int(self.time.min()), int(self.time.max())
        self._late, self._held_up = np.zeros((2, len(self.time)), np.bool_)
        self.in_range = inside = (self.time >= admission.start) & (self.time < admission.end)
        outside = ~inside
        if admission.now is not None and self._last > admission.now + stream.max_ahead.typical:
            ahead = self.time > arrived + stream.max_ahead.typical
            self.in_range, outside = inside & ~ahead, outside & ~ahead
            report.rows[fates.AHEAD] += int(np.count_nonzero(ahead))
            cause = f"is more than {stream.max_ahead} in the future (stream.max_ahead); check the clock"
            errors = [RowError(line, stream.time, cause) for line in columns.lines[ahead][:MAX_ERRORS].tolist()]
            report.causes += count_causes(errors, int(np.count_nonzero(ahead)))
            report.errors = sorted([*report.errors, *errors], key=lambda error: error.line)[:MAX_ERRORS]
        if outside.any():
            report.rows[fates.OUT_OF_RANGE] += int(np.count_nonzero(outside))
            report.widen_outside(int(self.time[outside].min()), int(self.time[outside].max()))

    def cuts(self, interval: TimeSpan) -> bool:
        """Whether any of these times lies outside the interval."""
        return self._first < max(interval.start, interval.overdue) or self._last >= interval.end

    def inside(self, interval: TimeSpan) -> Mask:
        """The rows in range that a metric takes. Those that are too old for it are noted as late."""
        behind = self.in_range & (self.time < min(interval.start, interval.end)) & (self.time >= interval.origin)
        self._late |= behind
        if interval.in_time < interval.start:
            self._held_up |= behind & (self.time >= interval.in_time)
        return self.in_range & (self.time >= interval.overdue) & (self.time < interval.end)

    def finish(self, taken: Mask) -> None:
        """`taken` marks the rows that some metric counts."""
        late, held_up = self._late, self._held_up
        if late.any():
            self._count(fates.PARTLY_LATE, late & taken & ~held_up)
            self._count(fates.PARTLY_HELD_UP, held_up & taken)
            self._count(fates.LATE, late & ~taken & ~held_up)
            self._count(fates.HELD_UP, held_up & ~taken)
        self._count(fates.ACCEPTED, self.in_range & ~late)

    def _count(self, fate: str, rows: Mask) -> None:
        self._report.rows[fate] += int(np.count_nonzero(rows))
        if self._report.lines is not None:
            self._report.lines[fate].append(self._lines[rows])
