"""Finds the stored releases of a range of time, for a roll-up."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from stream_dp.analysis.rollup import RollupChoice, roll_up
from stream_dp.errors import RollupError
from stream_dp.release import Release
from stream_dp.spec.times import format_instant, parse_instant
from stream_dp.store.ledger.releases import ReleaseStore


def stored_rollup(
    store: ReleaseStore, metric: str, start: str | None, end: str | None, selection: RollupChoice, trim: bool = False
) -> dict[str, Any]:
    """Add the metric's releases from `start` to `end`, which they must cover. An open end takes all there are.

    With `trim`, the range is first narrowed to the released windows that lie wholly in it.
    """
    if metric not in (metrics := store.metrics()):
        known = f"its metrics are {', '.join(metrics)}" if metrics else "the ledger does not know the stream"
        raise RollupError(f"the stream has no metric {metric!r}; {known}")
    grid = store.grid(metric)
    windows = []
    for text, default in ((start, 0), (end, 2**53)):
        try:
            instant = None if text is None else parse_instant(text, grid.timezone)
        except ValueError as error:
            raise RollupError(str(error)) from None
        windows.append(default if instant is None else grid.index(instant))
        is_inside = instant is not None and grid.start(windows[-1]) != instant
        if is_inside and trim and len(windows) == 1:
            windows[0] += 1
        elif is_inside and not trim:
            nearest = format_instant(grid.start(windows[-1]))
            raise RollupError(f"{text} is not where a window starts or ends; the one before is {nearest}")
    released = store.released_windows(metric, range(*windows))
    wanted = range(
        windows[0] if start and not trim else min(released, default=0),
        windows[1] if end and not trim else max(released, default=-1) + 1,
    )

    if wanted and wanted[-1] in released:
        last = Release.from_json(store.get(released[wanted[-1]]))
        if last.every:
            if parse_instant(last.start_text) != grid.start(wanted.start):
                raise RollupError(
                    f"the windows of {metric} are rolling, and overlap, so they do not add up; choose a single one, "
                    f"such as from {last.start_text} to {last.end_text}"
                )
            wanted = wanted[-1:]

    def documents() -> Iterator[Release]:
        for window in wanted:
            if window not in released:
                missing = format_instant(grid.start(window))
                raise RollupError(f"the window from {missing} has no release; choose a range without it")
            yield Release.from_json(store.get(released[window]))

    return roll_up(documents(), selection).to_dict()
