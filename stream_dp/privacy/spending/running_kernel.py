"""One window of running totals: encode the exact increments, add the noise, and decode.

An encoder buffer is an integer, `whole`, plus a float below 2²³, `rest`. However large the totals, rounding
errors therefore stay below a hundredth of a step, and the encoded value is within 0.51 of Cx.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from stream_dp.compiled import inline, plain_kernel
from stream_dp.privacy.spending.factorisation import WEIGHT_BITS

_LOW_BITS = 2**WEIGHT_BITS - 1


@inline
def encode(whole: Any, rest: Any, row: int, x: Any, shifts: Any, weights: Any) -> Any:
    exact, small = x, 0.0
    for j in range(len(shifts)):
        held, lost = whole[row, j], 1.0 / (1 << shifts[j])
        exact += (held >> WEIGHT_BITS) * weights[j]
        small += ((held & _LOW_BITS) + rest[row, j]) * weights[j] / 2**WEIGHT_BITS
        whole[row, j] = held - (held >> shifts[j]) + x
        rest[row, j] -= (rest[row, j] + (held & ((1 << shifts[j]) - 1))) * lost
    return exact + np.int64(np.rint(small))


@inline
def _decode(heard: Any, row: int, y: Any, shifts: Any, weights: Any) -> None:
    """`heard` is the decoder's buffers, then the running total. It sees nothing but the noisy y."""
    increment = float(y)
    for j in range(len(shifts)):
        increment -= heard[row, j] * weights[j] / 2**WEIGHT_BITS
    for j in range(len(shifts)):
        heard[row, j] += increment - heard[row, j] * (1.0 / (1 << shifts[j]))
    heard[row, len(shifts)] += increment


@plain_kernel
def advance(whole: Any, rest: Any, heard: Any, x: Any, z: Any, shifts: Any, weights: Any) -> None:
    for row in range(len(x)):
        _decode(heard, row, encode(whole, rest, row, x[row], shifts, weights) + z[row], shifts, weights)


@plain_kernel
def decode_noise(heard: Any, z: Any, shifts: Any, weights: Any) -> None:
    """Decode windows in which there was nothing but noise. `z` has a row for each window."""
    for window in range(len(z)):
        for row in range(z.shape[1]):
            _decode(heard, row, z[window, row], shifts, weights)
