"""`per_user`: a user's events for one key become one event, whose value is their max, min, sum, mean or count.

While the window is open, a cell holds integers that combine in any order. The value is read from them when the
window closes, and only then clamped to the range and bounded like any event's. So privacy rests on one thing here:
that the value is a function of that user's events alone.
"""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from stream_dp.privacy.bounding.kernels.cells import EVENTS, MEASURES
from stream_dp.spec.metric import Metric

Integers = NDArray[np.int64]

# How many measures a cell holds.
MEASURE_COUNTS = {"count": 0, "max": 1, "min": 1, "sum": 2, "mean": 2}
# An event is clamped to this many quanta, and summed as a high and a low half. Each is exact for 2³¹ events.
_LARGEST, _LOW_BITS = 2.0**61, 31


def keeps_largest(metric: Metric) -> bool:
    """Whether cells combine by their largest measure, and not by adding. A minimum is a negated maximum."""
    return metric.per_user in ("max", "min")


def _quanta_in_one(metric: Metric) -> float:
    """A power of ten, so that prices add up exactly. A quantum is about a billionth of the range's width."""
    assert metric.bounds is not None
    low, high = metric.bounds
    return 10.0 ** min(9 - math.floor(math.log10(high - low)), 12 - math.floor(math.log10(max(-low, high))))


def _flip_negatives(bits: Integers) -> Integers:
    """Maps the bits of floats to integers of the same order, and back."""
    return bits ^ ((bits >> 63) & np.iinfo(np.int64).max)


def measures(metric: Metric, value: NDArray[np.float64]) -> Integers:
    """What each event brings to its cell."""
    if metric.per_user == "count":
        return np.empty((len(value), 0), np.int64)
    if keeps_largest(metric):
        return _flip_negatives((value if metric.per_user == "max" else -value).view(np.int64))
    scale = _quanta_in_one(metric)
    quanta = np.rint(np.clip(value, -_LARGEST / scale, _LARGEST / scale) * scale).astype(np.int64)
    return np.hstack([quanta >> _LOW_BITS, quanta & (2**_LOW_BITS - 1)])


def values(metric: Metric, cells: Integers) -> NDArray[np.float64]:
    """The value of each cell's one event, as a column."""
    events = cells[:, EVENTS, None].astype(np.float64)
    if metric.per_user == "count":
        return events
    if keeps_largest(metric):
        largest = _flip_negatives(cells[:, MEASURES:]).view(np.float64)
        return largest if metric.per_user == "max" else -largest
    quanta = cells[:, MEASURES, None] * 2.0**_LOW_BITS + cells[:, MEASURES + 1, None]
    return (quanta if metric.per_user == "sum" else quanta / np.maximum(events, 1)) / _quanta_in_one(metric)
