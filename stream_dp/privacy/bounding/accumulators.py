"""How a user's events for one key are gathered in a cell: each is lifted to integers, and those merge in any order.

Under `per_user` the cell is finished to one event when its window closes, and only then clamped to the range and
bounded. So privacy rests on one thing here: that a cell is a function of that user's events alone.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from stream_dp.privacy.bounding import lattice
from stream_dp.privacy.bounding.kernels.cells import EVENTS, MEASURES
from stream_dp.privacy.bounding.parts import Kind, Part
from stream_dp.spec.metric import Metric

Integers = NDArray[np.int64]
Floats = NDArray[np.float64]

# An event is clamped to this many quanta, and summed as a high and a low half. Each is exact for 2³¹ events.
_LARGEST, _LOW_BITS = 2.0**61, 31


@dataclass(frozen=True)
class Accumulator:
    """This one keeps every event, and sums their values in lattice steps."""

    metric: Metric
    parts: dict[Kind, Part]

    # Merges two measures.
    merging: ClassVar[np.ufunc] = np.add
    makes_one_event: ClassVar[bool] = False

    @property
    def width(self) -> int:
        """How many measures a cell holds."""
        return lattice.measure_count(self.metric, self.parts)

    def lift(self, value: Floats) -> Integers:
        """The measures that each event brings to its cell."""
        return lattice.measures(self.metric, self.parts, value)

    def finish(self, cells: Integers) -> Floats:
        """Where a cell makes one event: that event's value, as a column."""
        return cells[:, EVENTS, None].astype(np.float64)


class _Count(Accumulator):
    makes_one_event, width = True, 0

    def lift(self, value: Floats) -> Integers:
        return np.empty((len(value), 0), np.int64)


class _Max(Accumulator):
    makes_one_event, width, sign = True, 1, 1
    merging = np.maximum

    def lift(self, value: Floats) -> Integers:
        return _flip_negatives((self.sign * value).view(np.int64))

    def finish(self, cells: Integers) -> Floats:
        return self.sign * _flip_negatives(cells[:, MEASURES:]).view(np.float64)


class _Min(_Max):
    sign = -1


class _Sum(Accumulator):
    makes_one_event, width = True, 2

    @property
    def _quanta_in_one(self) -> float:
        """A power of ten, so that prices add up exactly. A quantum is about a billionth of the range's width."""
        assert self.metric.value_range is not None
        low, high = self.metric.value_range
        return 10.0 ** min(9 - math.floor(math.log10(high - low)), 12 - math.floor(math.log10(max(-low, high))))

    def lift(self, value: Floats) -> Integers:
        scale = self._quanta_in_one
        quanta = np.rint(np.clip(value, -_LARGEST / scale, _LARGEST / scale) * scale).astype(np.int64)
        return np.hstack([quanta >> _LOW_BITS, quanta & (2**_LOW_BITS - 1)])

    def finish(self, cells: Integers) -> Floats:
        return self._quanta(cells) / self._quanta_in_one

    def _quanta(self, cells: Integers) -> Floats:
        return cells[:, MEASURES, None] * 2.0**_LOW_BITS + cells[:, MEASURES + 1, None]


class _Mean(_Sum):
    def _quanta(self, cells: Integers) -> Floats:
        return super()._quanta(cells) / np.maximum(cells[:, EVENTS, None], 1)


def _flip_negatives(bits: Integers) -> Integers:
    """Maps the bits of floats to integers of the same order, and back."""
    return bits ^ ((bits >> 63) & np.iinfo(np.int64).max)


# By `per_user`.
_ACCUMULATORS = {None: Accumulator, "count": _Count, "max": _Max, "min": _Min, "sum": _Sum, "mean": _Mean}


def accumulator_for(metric: Metric, parts: dict[Kind, Part]) -> Accumulator:
    return _ACCUMULATORS[metric.per_user](metric, parts)
