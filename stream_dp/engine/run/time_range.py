"""The windows that a `run` releases. They follow from what the operator typed, never from the input."""

from __future__ import annotations

import logging
import time
from collections.abc import Collection
from dataclasses import replace

from stream_dp.engine.run.relative_time import parse_time
from stream_dp.errors import UsageError
from stream_dp.privacy.schedule import Schedule
from stream_dp.spec.fields import suggestion
from stream_dp.spec.model import Spec
from stream_dp.spec.times import format_instant

log = logging.getLogger(__name__)

MAX_WINDOWS = 1_000_000


def parse_range(spec: Spec, start: object, end: object) -> tuple[int, int]:
    if spec.stream.time is None:
        raise spec.error("stream.time", "is missing; `run` needs the field that holds each event's time")
    instants, now = [], time.time_ns()
    for option, value in (("--from", start), ("--to", end)):
        try:
            instants.append(parse_time(value, spec.stream.timezone, now))
        except ValueError as error:
            raise UsageError(f"{option}: {error}") from None
    if instants[0] >= instants[1]:
        raise UsageError(f"--from ({format_instant(instants[0])}) must be before --to ({format_instant(instants[1])})")
    return instants[0], instants[1]


def chosen_metrics(spec: Spec, names: Collection[str] | None) -> list[str]:
    """The metrics that `--metric` names, or without it all."""
    if names is not None and not names:
        raise UsageError("no metric is named; name at least one, or leave the option out to release them all")
    for name in names or ():
        if name not in spec.metrics:
            raise UsageError(f"--metric {name!r} is not in {spec.source}; {suggestion(name, tuple(spec.metrics))}")
    return [name for name in spec.metrics if names is None or name in names]


def windows_in(spec: Spec, start: int, end: int, now: int, metrics: Collection[str] | None = None) -> dict[str, range]:
    """The windows that lie wholly in the range, for each metric that has any. The operator is told what is left."""
    if end > now:
        raise UsageError(
            f"--to ({format_instant(end)}) is in the future, and a window is released only once; wait until it ends"
        )
    schedules = {name: Schedule.of(spec, name) for name in chosen_metrics(spec, metrics)}
    _check_period(schedules.values(), start, end)
    schedules = _running(schedules, start, end)
    faults = [_off_grid(name, schedule, start, end) for name, schedule in schedules.items()]
    if all(faults):
        raise UsageError(f"{faults[0]}{'. No other metric fits the range either' * (len(faults) > 1)}")
    found = {name: _windows(name, schedule, start, end) for name, schedule in schedules.items()}
    if (count := sum(map(len, found.values()))) > MAX_WINDOWS:
        raise UsageError(f"the range has {count:,} windows, and one run releases at most {MAX_WINDOWS:,}; split it")
    lacking = list(filter(None, (_lacking_steps(name, schedule, start, end) for name, schedule in schedules.items())))
    if not count:
        raise UsageError(". ".join(lacking) or "no window of the budget's period lies wholly in the range; widen it")
    for message in lacking:
        log.info("%s", message)
    return {name: windows for name, windows in found.items() if windows}


def _check_period(schedules: Collection[Schedule], start: int, end: int) -> None:
    first = min(schedule.periods.origin for schedule in schedules)
    last = max(schedule.windows.start(replace(schedule, until=None).stop) for schedule in schedules)
    if start < first or end > last:
        raise UsageError(
            f"the range is outside the budget's period, which runs from {format_instant(first)} to "
            f"{format_instant(last)}; keep --from and --to within it"
        )


def _running(schedules: dict[str, Schedule], start: int, end: int) -> dict[str, Schedule]:
    """Without the metrics that start after the range, or end before it."""
    spans = {name: (each.windows.origin, each.windows.start(each.stop)) for name, each in schedules.items()}
    if running := {name: schedules[name] for name, (first, last) in spans.items() if first < end and start < last}:
        return running
    dates = (
        f"{name} starts at {format_instant(first)}" if end <= first else f"{name} ended at {format_instant(last)}"
        for name, (first, last) in spans.items()
    )
    raise UsageError(f"no metric has a window in the range: {', and '.join(dates)}")


def _off_grid(name: str, schedule: Schedule, start: int, end: int) -> str | None:
    grid = schedule.windows
    last = end if schedule.until is None else min(end, schedule.until)
    for option, instant in (("--from", max(start, grid.origin)), ("--to", last)):
        window = grid.index(instant)
        if grid.start(window) != instant:
            return (
                f"{option} ({format_instant(instant)}) is off the grid of {name}'s {grid.span} windows; the nearest "
                f"boundaries are {format_instant(grid.start(window))} and {format_instant(grid.start(window + 1))}"
            )
    return None


def _lacking_steps(name: str, schedule: Schedule, start: int, end: int) -> str | None:
    """Says which rolling windows end in the range but start before it, and the `--from` that they need."""
    ending = range(max(schedule.windows.index(start), 0), min(schedule.windows.index(end), schedule.stop))
    if schedule.steps == 1 or not (cut := range(ending.start, min(schedule.within(start, end).start, ending.stop))):
        return None
    first, last = (format_instant(schedule.end(window)) for window in (cut[0], cut[-1]))
    which = f"window that ends at {first} starts" if len(cut) == 1 else f"windows that end from {first} to {last} start"
    return (
        f"{name}: the rolling {which} before the range. To release {'it' if len(cut) == 1 else 'them'}, pass "
        f"--from {format_instant(schedule.start(cut[0]))} and the events from then on"
    )


def _windows(name: str, schedule: Schedule, start: int, end: int) -> range:
    grid, whole = schedule.windows, schedule.within(start, end)
    if schedule.steps > 1:
        return whole
    ends = dict.fromkeys((grid.index(start), grid.index(end - 1)))
    if cut := [window for window in ends if window not in whole and 0 <= window < schedule.stop]:
        spans = " and ".join(f"{format_instant(grid.start(w))} to {format_instant(schedule.end(w))}" for w in cut)
        log.info("%s: left for a run whose range holds all of it: %s", name, spans)
    return whole
