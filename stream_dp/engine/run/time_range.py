"""The windows that a `run` releases. They follow from what the operator typed, never from the input."""

from __future__ import annotations

from stream_dp.errors import UsageError
from stream_dp.privacy.schedule import Schedule
from stream_dp.spec.model import Spec
from stream_dp.spec.times import format_instant, parse_instant

MAX_WINDOWS = 1_000_000


def parse_range(spec: Spec, start: object, end: object) -> tuple[int, int]:
    if spec.stream.time is None:
        raise spec.error("stream.time", "is missing; `run` needs the field that holds each event's time")
    instants = []
    for option, value in (("--from", start), ("--to", end)):
        try:
            instants.append(parse_instant(value, spec.stream.timezone))
        except ValueError as error:
            raise UsageError(f"{option}: {error}") from None
    if instants[0] >= instants[1]:
        raise UsageError(f"--from ({format_instant(instants[0])}) must be before --to ({format_instant(instants[1])})")
    return instants[0], instants[1]


def windows_in(spec: Spec, start: int, end: int, now: int) -> dict[str, range]:
    if end > now:
        raise UsageError(
            f"--to ({format_instant(end)}) is in the future, and a window is released only once; wait until it ends"
        )
    found = {name: _windows(spec, name, start, end) for name in spec.metrics}
    if (count := sum(map(len, found.values()))) > MAX_WINDOWS:
        raise UsageError(f"the range has {count:,} windows, and one run releases at most {MAX_WINDOWS:,}; split it")
    return found


def _windows(spec: Spec, name: str, start: int, end: int) -> range:
    schedule = Schedule.of(spec, name)
    grid, last = schedule.windows, schedule.windows.start(schedule.stop)
    if start < grid.origin or end > last:
        raise UsageError(
            f"the range is outside the budget's period, which runs from {format_instant(grid.origin)} to "
            f"{format_instant(last)}; keep --from and --to within it"
        )
    for option, instant in (("--from", start), ("--to", end)):
        window = grid.index(instant)
        if grid.start(window) != instant:
            raise UsageError(
                f"{option} ({format_instant(instant)}) is off the grid of {name}'s {grid.span} windows; the nearest "
                f"boundaries are {format_instant(grid.start(window))} and {format_instant(grid.start(window + 1))}"
            )
    return range(grid.index(start), grid.index(end))
