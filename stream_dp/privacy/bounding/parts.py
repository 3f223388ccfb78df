"""The integer vectors that a metric needs, and how far one user can move each.

Every part is scaled so that one event adds at most `STEP` to it. A user's weighted event counts have length
at most R, so a part that is a sum over events has sensitivity R·STEP.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from stream_dp.privacy.accounting.cost import Noise
from stream_dp.spec.metric import Metric

STEP = 2**20
# Totals stop here, which leaves room in 64 bits for the noise.
TOTAL_LIMIT = 2**61
# With key discovery a user keeps this many times `max_keys` keys.
CAP_FACTOR = 16
# The most noisy numbers in one release: keys times the columns of its parts.
MAX_VALUES = 4_000_000


@dataclass(frozen=True)
class Part:
    """`width` columns of a metric's totals, from column `offset`. `unit` is what `STEP` stands for."""

    name: str
    offset: int
    width: int
    unit: float
    sensitivity: float

    @property
    def columns(self) -> slice:
        return slice(self.offset, self.offset + self.width)


def centre(bounds: tuple[float, float]) -> tuple[float, float]:
    """A range's midpoint and half-width."""
    low, high = bounds
    return (low + high) / 2, (high - low) / 2


def value_scale(metric: Metric) -> tuple[float, float]:
    """With automatic bounds: the value that others are measured from, and how far from it the range reaches."""
    assert metric.bounds is not None
    low, high = metric.bounds
    origin = 0.0 if "sum" in parts_of(metric) else min(max(0.0, low), high)
    return origin, max(high - origin, origin - low)


def _length(keys: int, noise: Noise) -> float:
    """The length of a vector of `keys` ones: L2 for Gaussian noise, L1 for Laplace."""
    return math.sqrt(keys) if noise == "gaussian" else keys


def parts_of(metric: Metric) -> dict[str, Part]:
    stats = set(metric.stats)
    keys = _length(metric.max_keys, metric.noise) * STEP
    spread, each = metric.event_limits
    events = each * (_length(spread, metric.noise) * STEP)
    scalar = not metric.dimensions
    users = "users" in stats or (not scalar and "mean" in stats)
    count = "count" in stats or (scalar and bool(stats & {"mean", "variance"}))
    # Every level has the same parts, since all are made from the same cells.
    count = count or (bool(metric.finest.discover) and not users)

    wanted: list[tuple[str, int, float, float]] = []
    if count:
        wanted.append(("count", 1, 1.0, events))
    if users:
        wanted.append(("users", 1, 1.0, keys))
    if stats & {"sum", "mean", "variance"}:
        if metric.dimensions and metric.max_norm:
            wanted.append(("vector", metric.dimensions, metric.max_norm, STEP))
        elif metric.bounds and count:
            wanted.append(("centred_sum", 1, centre(metric.bounds)[1], events))
        elif metric.bounds:
            wanted.append(("sum", 1, max(map(abs, metric.bounds)), events))
    if "variance" in stats and metric.bounds:
        wanted.append(("centred_squares", 1, centre(metric.bounds)[1] ** 2 / 2, events))
    if metric.has_histogram:
        wanted.append(("histogram", len(metric.edges) - 1, 1.0, events))

    parts, offset = {}, 0
    for name, width, unit, sensitivity in wanted:
        parts[name] = Part(name, offset, width, unit, sensitivity)
        offset += width
    return parts


def total_width(parts: dict[str, Part]) -> int:
    return sum(part.width for part in parts.values())


@dataclass(frozen=True)
class Gate:
    """The part whose noisy total decides whether a discovered key is shown."""

    part: Part
    most_per_key: float
    cap: int

    @classmethod
    def of(cls, metric: Metric, parts: dict[str, Part], longest: float | None = None) -> Gate:
        """With automatic bounds, `longest` is the length in steps that a user who has spent nothing may add."""
        cap = CAP_FACTOR * metric.max_keys
        if "users" in parts:
            return cls(parts["users"], min(STEP / parts["users"].unit, math.inf if longest is None else longest), cap)
        return cls(parts["count"], parts["count"].sensitivity if longest is None else longest, cap)
