"""Exact discrete Gaussian and Laplace noise for large vectors, by Canonne, Kamath and Steinke's method.

Every decision compares integers with random bytes from the operating system. The scale becomes a fraction,
rounded up by less than 2⁻²⁸ of itself. A discrete Laplace proposal y of integer scale t is accepted with
chance exp(−(|y| − σ²/t)²/2σ²), which leaves exactly the discrete Gaussian.

With σ²/t = m/d and a = ||y|·d − m|, that exponent is (a/td)·(a/2m). Its two factors are never multiplied, so
nothing passes 63 bits. For the same reason a draw of 64 scales or more is rejected, if the scale is so large
that it would; the Gaussian has less than 10⁻⁸⁰⁰ of its mass there, and the Laplace less than 10⁻²⁷.
"""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_dp.compiled import frozen, inline, plain_kernel
from stream_dp.privacy.accounting.cost import Noise
from stream_dp.privacy.accounting.mechanism import MAX_SCALE

_PRECISION_BITS = 30
_BYTES_A_DRAW = 40
_MOST_BYTES = 2**20


def draw_bulk(
    noise: Noise, scale: float, size: int, random_bytes: Callable[[int], bytes] = os.urandom
) -> NDArray[np.int64]:
    if not 1 <= scale <= MAX_SCALE:
        raise ValueError(f"the scale must be from 1 to 2^56, not {scale}")
    t = math.ceil(scale)
    d = 1 << max(_PRECISION_BITS - t.bit_length(), 0)
    m = math.ceil(Fraction(scale) ** 2 * d / t) if noise == "gaussian" else 0
    t = t if noise == "gaussian" else math.ceil(Fraction(scale) * d)
    draws, done, unused = np.empty(size, np.int64), 0, b""
    while done < size:
        # A draw that ran out of bytes starts again on the same ones. Dropping them would favour short draws.
        source = unused + random_bytes(min(_BYTES_A_DRAW * (size - done), _MOST_BYTES))
        done, used = _fill(frozen(np.frombuffer(source, np.uint8)), t, d, m, draws, done)
        unused = source[used:]
    return draws


# Each function below takes the position of the next unread byte, and returns it with its result. Past the end
# of the source, bytes read as 255, which ends every loop; `_fill` then discards the result.


@inline
def _byte(source: Any, at: int) -> Any:
    return np.int64(source[np.uint64(at)]) if at < len(source) else np.int64(255)


@inline
def _chance(source: Any, at: int, p: Any, q: Any) -> Any:
    """True with chance p/q, for q ≤ 2⁶²+2⁵⁸: the digits of a uniform number are compared with those of p/q."""
    bits = 8 if q < 2**55 else 1
    while True:
        digit = _byte(source, at) >> (8 - bits)
        at += 1
        # p·2^bits − digit·q, in an order that cannot overflow.
        half = p << (bits - 1)
        p = half - digit * q + half if digit else (q if half >= q - half else half + half)
        if p <= 0 or p >= q:
            return p > 0, at


@inline
def _exp_chance(source: Any, at: int, p: Any, q: Any, r: Any, s: Any) -> Any:
    """True with chance exp(−γ), for γ = (p/q)·(r/s) ≤ 1: the first k at which a chance of γ/k fails is odd."""
    k = 1
    while True:
        passed = True
        if p < q:
            passed, at = _chance(source, at, p, q)
        if passed and r < s:
            passed, at = _chance(source, at, r, s)
        if passed and k > 1:
            passed, at = _chance(source, at, np.int64(1), np.int64(k))
        if not passed:
            return k & 1 == 1, at
        k += 1


@plain_kernel
def _fill(source: Any, t: int, d: int, m: int, draws: Any, done: int) -> Any:
    """Gaussian draws if m is set, or else Laplace of scale t/d. Returns (draws done, bytes that they used)."""
    one, mask, used, at = np.int64(1), np.int64(0), 0, 0
    while mask < t - 1:
        mask = 2 * mask + 1
    longest = 2**62 // (t * d if m else t)
    while done < len(draws) and at <= len(source):
        # A geometric variable of scale t, as its remainder and its quotient by t.
        remainder, filled = np.int64(0), mask
        while filled:
            remainder, filled, at = (remainder << 8 | _byte(source, at)) & mask, filled >> 8, at + 1
        if remainder >= t:
            continue
        accepted, at = _exp_chance(source, at, remainder, np.int64(t), one, one)
        if not accepted:
            continue
        quotient = -1
        while accepted and at <= len(source):
            quotient += 1
            accepted, at = _exp_chance(source, at, one, one, one, one)
        if quotient >= longest:
            continue
        size = remainder + t * quotient if m else (remainder + t * quotient) // d
        negative, at = _byte(source, at) & 1, at + 1
        accepted = not (negative and size == 0)

        if accepted and m:
            # exp(−x·y) is the product of i·j chances of exp(−(x/i)·(y/j)), each with an exponent up to 1.
            a = abs(size * d - m)
            i, j = a // (t * d) + 1, a // (2 * m) + 1
            left = i * j
            while accepted and left and at <= len(source):
                accepted, at = _exp_chance(source, at, a, i * t * d, a, j * 2 * m)
                left -= 1
        if accepted and at <= len(source):
            draws[done] = -size if negative else size
            done, used = done + 1, at
    return done, used
