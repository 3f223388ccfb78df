"""The public schedule: which window an instant is in, and which period pays for it. All in integers."""

from __future__ import annotations

import calendar
import heapq
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from stream_dp.spec.model import Budget, Spec
from stream_dp.spec.times import LAST_YEAR, Span, format_instant, from_datetime, parse_instant, to_datetime

_END_OF_TIME = parse_instant(f"{LAST_YEAR}-12-31")


@dataclass(frozen=True)
class Grid:
    """Cuts time into steps of one span from an origin. Days and months follow the zone's calendar.

    With `keeps_midnight`, an origin at the first instant of a day stands for midnight, even if the clocks skipped it.
    """

    origin: int
    span: Span
    timezone: str
    keeps_midnight: bool = True

    @property
    def _even(self) -> bool:
        return bool(self.span.nanos) or (bool(self.span.days) and self.timezone == "UTC")

    def start(self, index: int) -> int:
        if self._even or index == 0:
            return self.origin + index * self.span.typical
        local = to_datetime(self.origin).astimezone(ZoneInfo(self.timezone)).replace(fold=0)
        if self.keeps_midnight and from_datetime(midnight := local.replace(hour=0, minute=0)) == self.origin:
            local = midnight
        if self.span.days:
            return from_datetime(local + timedelta(days=index * self.span.days))
        year, month = divmod(local.year * 12 + local.month - 1 + index * self.span.months, 12)
        day = min(local.day, calendar.monthrange(year, month + 1)[1])
        return from_datetime(local.replace(year=year, month=month + 1, day=day))

    def index(self, instant: int) -> int:
        """The step that holds the instant; negative before the origin."""
        index = (instant - self.origin) // self.span.typical
        while self.start(index) > instant:
            index -= 1
        while self.start(index + 1) <= instant:
            index += 1
        return index

    def first_from(self, instant: int) -> int:
        """The first step that starts at or after the instant."""
        return self.index(instant - 1) + 1

    def indices(self, instants: NDArray[np.int64]) -> NDArray[np.int64]:
        if self._even or len(instants) == 0:
            return (instants - self.origin) // self.span.typical
        first, last = self.index(int(instants.min())), self.index(int(instants.max()))
        starts = np.array([self.start(index) for index in range(first, last + 1)], np.int64)
        return np.searchsorted(starts, instants, side="right") + (first - 1)


def period_grid(budget: Budget, timezone: str) -> Grid:
    assert budget.start is not None, "the budget's start is settled before anything is scheduled"
    return Grid(budget.start, budget.period, timezone, budget.keeps_midnight)


@dataclass(frozen=True)
class Schedule:
    """One metric's windows, numbered from its own start, or else from the budget's.

    `windows` cuts time into steps. Window w ends with step w, and has `steps` of them: more than one if it rolls.
    `until` is the metric's own end, if it has one.
    """

    windows: Grid
    periods: Grid
    renew: bool
    steps: int = 1
    until: int | None = None

    @classmethod
    def of(cls, spec: Spec, metric: str) -> Schedule:
        periods, own = period_grid(spec.budget, spec.stream.timezone), spec.metrics[metric]
        windows = replace(periods, origin=periods.origin if own.start is None else own.start, span=own.step)
        return cls(windows, periods, spec.budget.renew, own.steps, own.end)

    def period_of(self, window: int) -> int:
        """A window is charged to the period in which its last step starts."""
        return self.periods.index(self.windows.start(window))

    def in_period(self, period: int) -> range:
        """Empty if the period is before the metric's start, or after its end."""
        return range(self._first_from(self.periods.start(period)), self._first_from(self.periods.start(period + 1)))

    def _first_from(self, instant: int) -> int:
        return max(self.windows.first_from(instant if self.until is None else min(instant, self.until)), 0)

    @cached_property
    def stop(self) -> int:
        """The first window that is past the metric's end, or that no budget pays for."""
        return self._first_from(_END_OF_TIME if self.renew else self.periods.start(1))

    @cached_property
    def own_periods(self) -> range:
        """From the period that pays for the first window to the one that pays for the last."""
        return range(self.period_of(0), self.period_of(self.stop - 1) + 1)

    @property
    def planned_windows(self) -> int:
        """How many a period has. A metric's own dates can cut its first period short, so its second counts too."""
        is_cut = self.windows.origin != self.periods.start(self.own_periods.start)
        return max(len(self.in_period(period)) for period in self.own_periods[: 1 + is_cut])

    def ends_in(self, period: int) -> bool:
        """Whether the metric has an end of its own, and this period pays for its last window."""
        return self.until is not None and period == self.own_periods[-1]

    def start(self, window: int, first_step: int = 0) -> int:
        """A rolling window is cut short where it reaches back past the first step that events were taken for."""
        return self.windows.start(max(window - self.steps + 1, min(first_step, window)))

    def within(self, start: int, end: int) -> range:
        """The windows that lie wholly between two instants."""
        first = max(self.windows.first_from(start), 0)
        return range(first + self.steps - 1 if first else 0, min(self.windows.index(end), self.stop))

    def ending_at(self, end: int) -> int:
        return self.windows.index(end - 1)

    def end(self, window: int) -> int:
        return self.windows.start(window + 1)


def check_dates(spec: Spec, metric: str) -> None:
    """Raises `SpecError` unless the metric's own dates hold whole windows, all of which the budget pays for."""
    own, schedule, path = spec.metrics[metric], Schedule.of(spec, metric), f"metrics.{metric}"
    grid, periods = schedule.windows, schedule.periods
    if grid.origin < periods.origin:
        first = format_instant(periods.origin)
        raise spec.error(f"{path}.start", f"is before the budget's start; move it to {first} or later")
    if own.end is not None:
        if own.end <= grid.origin:
            raise spec.error(f"{path}.end", f"must be after the first window's start ({format_instant(grid.origin)})")
        if grid.start(last := grid.index(own.end)) != own.end:
            nearest = " or ".join(format_instant(grid.start(window)) for window in (last, last + 1) if window)
            raise spec.error(f"{path}.end", f"is not where a window ends; move it to {nearest}")
    if schedule.stop < (1 if own.end is None else grid.index(own.end)):
        raise spec.error(
            f"{path}.{'end' if schedule.stop else 'start'}",
            f"leaves a window that starts after the budget's period has ended ({format_instant(periods.start(1))}); "
            "choose an earlier date, or a budget that is longer or renews",
        )


def in_release_order(spec: Spec, windows: Mapping[str, range]) -> Iterator[tuple[str, int]]:
    """Each (metric, window), by the window's end and then the metric's name."""

    def by_end(name: str) -> Iterator[tuple[int, str, int]]:
        schedule = Schedule.of(spec, name)
        return ((schedule.end(window), name, window) for window in windows[name])

    return ((name, window) for _, name, window in heapq.merge(*map(by_end, windows)))
