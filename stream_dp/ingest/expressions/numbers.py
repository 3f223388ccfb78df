"""Arithmetic, in 64-bit floats. An overflow is infinite, and what has no answer is null."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from stream_dp.ingest.expressions.values import Numbers


def _round(values: Numbers, digits: int = 0) -> Numbers:
    """Halves go away from zero, as in SQL. NumPy's go to the even number."""
    scale = 10.0 ** abs(digits)
    scaled = values * scale if digits >= 0 else values / scale
    whole = np.trunc(scaled)
    whole += np.copysign(np.abs(scaled - whole) >= 0.5, scaled)
    return np.where(np.isinf(scaled), values, whole / scale if digits >= 0 else whole * scale)


OPERATIONS: dict[str, Callable[..., Numbers]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": lambda top, bottom: np.where(bottom == 0, np.nan, top / bottom),
    "%": np.fmod,
    "abs": np.abs,
    "floor": np.floor,
    "ceil": np.ceil,
    "round": _round,
    "to_whole": np.rint,
}
