"""Statistics and their 95% intervals, from noisy parts alone. All of it is post-processing, and free."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from stream_dp.analysis.statistics import funnel, linear, mean, quantile, variance
from stream_dp.analysis.statistics.caveats import widened
from stream_dp.analysis.statistics.intervals import Estimate
from stream_dp.privacy.bounding.parts import Kind
from stream_dp.privacy.noise.noisy import NoisyParts
from stream_dp.spec.metric.measure import quantile_level

_STATISTICS: dict[str, Callable[[NoisyParts], Estimate]] = {
    "count": partial(linear.part, Kind.COUNT),
    "users": partial(linear.part, Kind.USERS),
    "histogram": linear.histogram,
    "sum": linear.total,
    "mean": mean.estimate,
    "variance": variance.estimate,
    "funnel": funnel.estimate,
    **{stat: partial(funnel.rate, stat) for stat in funnel.BASES},
}


def estimate(stat: str, parts: NoisyParts) -> Estimate:
    level = quantile_level(stat)
    return widened(stat, _STATISTICS[stat](parts) if level is None else quantile.estimate(level, parts), parts)
