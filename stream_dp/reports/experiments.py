"""Comparisons of a stream's stored releases, for the command and the route."""

from __future__ import annotations

from typing import Any

from stream_dp.errors import ComparisonError, UsageError
from stream_dp.release import Release
from stream_dp.spec.times import parse_instant
from stream_dp.store.ledger.releases import ReleaseStore


def stored_comparison(
    store: ReleaseStore, metric: str, end: str | None, control: str, field: str | None, step: int | None
) -> dict[str, Any]:
    """Of the metric's latest released window, or of the one that ends at `end`."""
    from stream_dp.analysis.comparison.compare import comparison

    if metric not in (metrics := store.metrics()):
        known = f"its metrics are {', '.join(metrics)}" if metrics else "the ledger does not know the stream"
        raise UsageError(f"the stream has no metric {metric!r}; {known}")
    sequences = store.last_sequences(metric, 1) if end is None else _ending_at(store, metric, end)
    if not sequences:
        raise ComparisonError(f"{metric} has no release {'yet' if end is None else f'whose window ends at {end}'}")
    return comparison(Release.from_json(store.get(sequences[0])), control, field, step)


def _ending_at(store: ReleaseStore, metric: str, end: str) -> list[int]:
    grid = store.grid(metric)
    try:
        instant = parse_instant(end, grid.timezone)
    except ValueError as error:
        raise UsageError(f"`to`: {error}") from None
    after = grid.index(instant)
    return (
        list(store.released_windows(metric, range(after - 1, after)).values()) if grid.start(after) == instant else []
    )
