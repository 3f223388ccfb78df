"""Rounds each event's value to whole steps before anything is summed, so that sums are exact and order-free."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from stream_dp.compiled import frozen
from stream_dp.privacy.bounding.kernels.halves import split_values
from stream_dp.privacy.bounding.parts import STEP, Kind, Part, centre, value_scale
from stream_dp.spec.metric import Metric

# One event's vector is shortened, in its own direction, until no entry passes this many times `max_norm`.
_LARGEST_ENTRY = 2.0**16


def measure_count(metric: Metric, parts: dict[Kind, Part]) -> int:
    count = sum(part.width for kind, part in parts.items() if not kind.counts)
    return 2 * count if metric.range_may_be_far_too_wide and Kind.VECTOR not in parts else count


def measures(metric: Metric, parts: dict[Kind, Part], value: NDArray[np.float64]) -> NDArray[np.int64]:
    """A row an event. For a single number under fixed bounds, every entry is between -STEP and STEP."""
    if Kind.VECTOR in parts:
        largest = np.abs(value).max(axis=1, keepdims=True) / _LARGEST_ENTRY
        steps: NDArray[np.float64] = value / np.maximum(largest, parts[Kind.VECTOR].unit) * STEP
        return np.rint(steps).astype(np.int64)
    if metric.value_range is None or not (Kind.SUM in parts or Kind.CENTRED_SUM in parts):
        return np.empty((len(value), 0), np.int64)
    if metric.range_may_be_far_too_wide:
        halves = np.empty((len(value), 4 if Kind.CENTRED_SQUARES in parts else 2), np.int64)
        low, high, origin, unit = map(float, (*metric.value_range, *value_scale(metric)))
        split_values(frozen(value[:, 0]), low, high, origin, unit, halves)
        return halves
    middle, unit = (0.0, parts[Kind.SUM].unit) if Kind.SUM in parts else centre(metric.value_range)
    scaled = np.clip(value, *metric.value_range)
    scaled -= middle
    scaled /= unit
    np.clip(scaled, -1, 1, out=scaled)
    if Kind.CENTRED_SQUARES in parts:
        scaled = np.hstack([scaled, 2 * scaled**2 - 1])
    scaled *= STEP
    return np.rint(scaled, out=scaled).astype(np.int64)


def buckets(edges: NDArray[np.float64], value: NDArray[np.float64]) -> NDArray[np.int64]:
    """Values outside the edges fall in the first and last bucket."""
    return np.searchsorted(edges[1:-1], value[:, 0], side="right")
