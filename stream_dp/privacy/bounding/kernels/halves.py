"""Numbers that are summed as a high and a low half. Neither is larger than 2³⁰, so sums of 2³² events are exact."""

from __future__ import annotations

from typing import Any

import numpy as np

from stream_dp.compiled import inline, plain_kernel

_HALF_BITS = 30


@inline
def _split(scaled: float, halves: Any, row: int, column: int) -> None:
    fine = np.int64(np.rint(scaled * 4.0**_HALF_BITS))
    halves[row, column], halves[row, column + 1] = fine >> _HALF_BITS, fine & (2**_HALF_BITS - 1)


@plain_kernel
def split_values(values: Any, low: float, high: float, origin: float, unit: float, halves: Any) -> None:
    """Clamp each value, and measure it from `origin` in `unit`. A third and fourth column get its square."""
    for row in range(len(values)):
        scaled = (min(max(values[row], low), high) - origin) / unit
        _split(scaled, halves, row, 0)
        if halves.shape[1] > 2:
            _split(scaled * scaled, halves, row, 2)


@inline
def joined_halves(cells: Any, row: int, column: int) -> Any:
    """What the sums in this column and the next stand for."""
    return (cells[row, column] * 2.0**_HALF_BITS + cells[row, column + 1]) / 4.0**_HALF_BITS
