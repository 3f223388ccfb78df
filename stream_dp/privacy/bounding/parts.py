"""The integer vectors that a metric needs, and how far one user can move each.

Every part is scaled so that one event adds at most `STEP` to it. A user's weighted event counts have length
at most R, so a part that is a sum over events has sensitivity R·STEP.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import StrEnum

from stream_dp.privacy.accounting.cost import Noise
from stream_dp.spec.metric import Level, Metric

STEP = 2**20
# Totals stop here, which leaves room in 64 bits for the noise.
TOTAL_LIMIT = 2**61
# With key discovery a user keeps this many times `max_keys` keys, or the metric's `least_cap` if that is more.
CAP_FACTOR = 16
# The most noisy numbers in one release: keys times the columns of its parts.
MAX_VALUES = 4_000_000


class Kind(StrEnum):
    """What a part sums. Releases name their parts by these values."""

    COUNT = "count"
    USERS = "users"
    SUM = "sum"
    VECTOR = "vector"
    CENTRED_SUM = "centred_sum"
    CENTRED_SQUARES = "centred_squares"
    HISTOGRAM = "histogram"
    # For each step of a funnel, the users who got that far and no further.
    FURTHEST = "furthest"

    @property
    def counts(self) -> bool:
        """Whether it counts events or users. The other parts sum values."""
        return self in (Kind.COUNT, Kind.USERS) or self.has_buckets

    @property
    def has_buckets(self) -> bool:
        """Whether each event counts in one of several columns. A metric has at most one such part."""
        return self in (Kind.HISTOGRAM, Kind.FURTHEST)

    @property
    def is_centred(self) -> bool:
        return self in (Kind.CENTRED_SUM, Kind.CENTRED_SQUARES)

    @property
    def is_list(self) -> bool:
        """Whether a key has a list of numbers, and not a single one."""
        return self.has_buckets or self is Kind.VECTOR

    @property
    def statistic(self) -> str | None:
        """The statistic that shows the part as it is."""
        return None if self.is_centred or self is Kind.FURTHEST else "sum" if self is Kind.VECTOR else self.value


@dataclass(frozen=True)
class Part:
    """`width` columns of a metric's totals, from column `offset`. `unit` is what `STEP` stands for."""

    kind: Kind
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
    assert metric.value_range is not None
    low, high = metric.value_range
    origin = 0.0 if "sum" in parts_of(metric.finest) else min(max(0.0, low), high)
    return origin, max(high - origin, origin - low)


def _length(keys: int, noise: Noise) -> float:
    """The length of a vector of `keys` ones: L2 for Gaussian noise, L1 for Laplace."""
    return math.sqrt(keys) if noise == "gaussian" else keys


def parts_of(level: Level) -> dict[Kind, Part]:
    metric, stats = level.metric, set(level.metric.stats)
    keys = _length(level.max_keys, metric.noise) * STEP
    spread, each = level.event_limits
    events = each * (_length(spread, metric.noise) * STEP)
    scalar = not metric.dimensions
    users = "users" in stats or (not scalar and "mean" in stats)
    count = "count" in stats or (scalar and bool(stats & {"mean", "variance"}))
    # Every level has the same parts, since all are made from the same cells.
    count = count or (bool(metric.discover) and not users)

    wanted: list[tuple[Kind, int, float, float]] = []
    if count:
        wanted.append((Kind.COUNT, 1, 1.0, events))
    if users:
        wanted.append((Kind.USERS, 1, 1.0, keys))
    if stats & {"sum", "mean", "variance"}:
        if metric.dimensions and level.max_norm:
            wanted.append((Kind.VECTOR, metric.dimensions, level.max_norm, STEP))
        elif metric.value_range and count:
            wanted.append((Kind.CENTRED_SUM, 1, centre(metric.value_range)[1], events))
        elif metric.value_range:
            wanted.append((Kind.SUM, 1, max(map(abs, metric.value_range)), events))
    if "variance" in stats and metric.value_range:
        wanted.append((Kind.CENTRED_SQUARES, 1, centre(metric.value_range)[1] ** 2 / 2, events))
    if metric.has_histogram:
        wanted.append((Kind.HISTOGRAM, len(metric.edges) - 1, 1.0, events))
    if metric.funnel:
        wanted.append((Kind.FURTHEST, len(metric.funnel), 1.0, events))

    parts, offset = {}, 0
    for kind, width, unit, sensitivity in wanted:
        parts[kind] = Part(kind, offset, width, unit, sensitivity)
        offset += width
    return parts


def total_width(parts: dict[Kind, Part]) -> int:
    return sum(part.width for part in parts.values())


def old_cap(level: Level) -> int:
    """Discovery's cap in storage formats 1 and 2, where automatic bounds had no larger one."""
    return CAP_FACTOR * level.max_keys


@dataclass(frozen=True)
class Gate:
    """The part whose noisy total decides whether a discovered key is shown."""

    part: Part
    most_per_key: float
    cap: int

    @classmethod
    def of(cls, level: Level, parts: dict[Kind, Part], longest: float | None = None, cap: int | None = None) -> Gate:
        """With automatic bounds, `longest` is the length in steps that a user who has spent nothing may add.

        `cap` is for checking a release that was made with `old_cap`.
        """
        cap = cap or max(CAP_FACTOR * level.max_keys, level.metric.least_cap)
        if Kind.USERS in parts:
            return cls(
                parts[Kind.USERS], min(STEP / parts[Kind.USERS].unit, math.inf if longest is None else longest), cap
            )
        return cls(parts[Kind.COUNT], parts[Kind.COUNT].sensitivity if longest is None else longest, cap)
