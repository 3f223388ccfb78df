"""Arithmetic, in 64-bit floats. An overflow is infinite, and what has no answer is null.

Integers stay exact past 2⁵³, where floats lose digits. A column that has such an integer is complex: the real part is
the nearest float, and the imaginary part is the excess. NumPy orders complex numbers by those parts in turn, so
comparisons and choices need nothing more.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from stream_dp.ingest import arrays
from stream_dp.ingest.arrays import Mask
from stream_dp.ingest.expressions.values import Numbers
from stream_dp.ingest.fields.cells import Cells, Scattered
from stream_dp.ingest.fields.operands import half_away
from stream_dp.ingest.fields.values import EXACT_DOUBLE

# Below this, the excess of an integer is itself an exact float.
_EXACT_PAIR = 2.0**100

Column = NDArray[Any]


def as_floats(values: Column) -> Numbers:
    return np.ascontiguousarray(values.real)


def _is_long(values: Column) -> Mask:
    size = np.abs(values.real)
    long: Mask = (size >= EXACT_DOUBLE) & (size < _EXACT_PAIR)
    return long


def _integers(values: Column) -> list[int]:
    return [int(each.real) + int(each.imag) for each in values.tolist()]


def with_excess(floats: Numbers, read_excess: Callable[[], pa.Array]) -> Column:
    """The excess is read only if some number is long enough to have one."""
    if not (long := _is_long(floats)).any():
        return floats
    excess, values = read_excess(), floats.astype(np.complex128)
    values.imag = np.where(long & arrays.valid(excess), arrays.to_numpy(excess, np.float64), 0)
    return values


def as_cells(values: Column, exact: bool) -> Cells:
    # Adding zero takes the sign from -0.
    floats, long = values.real + 0.0, _is_long(values) & exact
    cells = arrays.from_numpy(floats[~long], ~np.isnan(floats[~long]))
    groups = [(np.flatnonzero(~long), cells), (np.flatnonzero(long), _integers(values[long]))]
    return Scattered(groups) if long.any() else cells


def _exactly(in_floats: Callable[..., Numbers], in_integers: Callable[..., int], *operands: Column) -> Column:
    """In floats, and then again in Python's integers for the rows in which whole numbers are or become long."""
    result: Column = in_floats(*(each.real for each in operands))
    if not (again := np.logical_or.reduce([_is_long(each) for each in (*operands, result)])).any():
        return result
    for each in (*operands, result):
        again &= (np.abs(each.real) < _EXACT_PAIR) & (each.real == np.rint(each.real))
    result = result.astype(np.complex128)
    exact = map(in_integers, *(_integers(each[again]) for each in operands))
    result[again] = [complex(whole, whole - int(float(whole))) for whole in exact]
    return result


def _remainder(top: int, bottom: int) -> int:
    return top % abs(bottom) if top >= 0 else -(-top % abs(bottom))


def _round(values: Column, digits: int = 0) -> Column:
    """Halves go away from zero, as in SQL. NumPy's go to the even number."""
    scale = 10.0 ** abs(digits)

    def in_floats(floats: Numbers) -> Numbers:
        scaled = floats * scale if digits >= 0 else floats / scale
        rounded = half_away(scaled) / scale if digits >= 0 else half_away(scaled) * scale
        return np.where(np.isinf(scaled), floats, rounded)

    def in_integers(whole: int) -> int:
        unit: int = 10 ** max(-digits, 0)
        return (abs(whole) + unit // 2) // unit * unit * (1 if whole >= 0 else -1)

    return _exactly(in_floats, in_integers, values)


OPERATIONS: dict[str, Callable[..., Column]] = {
    "+": partial(_exactly, np.add, operator.add),
    "-": partial(_exactly, np.subtract, operator.sub),
    "*": partial(_exactly, np.multiply, operator.mul),
    "/": lambda top, bottom: np.where(bottom == 0, np.nan, top.real / bottom.real),
    "%": partial(_exactly, np.fmod, _remainder),
    "abs": partial(_exactly, np.abs, abs),
    "floor": partial(_exactly, np.floor, int),
    "ceil": partial(_exactly, np.ceil, int),
    "round": _round,
    "to_whole": partial(_exactly, np.rint, int),
    "to_float": as_floats,
}
