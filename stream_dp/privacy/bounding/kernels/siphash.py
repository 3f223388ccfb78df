"""SipHash-2-4 (Aumasson and Bernstein) over a column of byte strings."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_dp.compiled import frozen, inline, kernel, plain_kernel


def siphash(secret: bytes, offsets: NDArray[np.int64], data: NDArray[np.uint8]) -> NDArray[np.uint64]:
    """The hash of each data[offsets[i]:offsets[i + 1]], under a key of 16 bytes."""
    low, high = np.frombuffer(secret, "<u8")
    hashes = np.empty(len(offsets) - 1, np.uint64)
    _siphash(low, high, frozen(offsets), frozen(data), hashes)
    return hashes


@inline
def _rotate(x: Any, bits: int) -> Any:
    return (x << np.uint64(bits)) | (x >> np.uint64(64 - bits))


@inline
def _word(data: Any, at: int, size: int) -> Any:
    word = np.uint64(0)
    for i in range(size):
        word |= np.uint64(data[np.uint64(at + i)]) << np.uint64(8 * i)
    return word


@kernel
def _rounds(a: Any, b: Any, c: Any, d: Any) -> Any:
    """Two SipRounds."""
    for _ in range(2):
        a += b
        c += d
        b = _rotate(b, 13) ^ a
        d = _rotate(d, 16) ^ c
        a = _rotate(a, 32) + d
        c += b
        b = _rotate(b, 17) ^ c
        d = _rotate(d, 21) ^ a
        c = _rotate(c, 32)
    return a, b, c, d


@plain_kernel
def _siphash(low: Any, high: Any, offsets: Any, data: Any, hashes: Any) -> None:
    for row in range(len(hashes)):
        a = low ^ np.uint64(0x736F6D6570736575)
        b = high ^ np.uint64(0x646F72616E646F6D)
        c = low ^ np.uint64(0x6C7967656E657261)
        d = high ^ np.uint64(0x7465646279746573)
        at, length = offsets[row], offsets[row + 1] - offsets[row]
        for _ in range(length >> 3):
            word = _word(data, at, 8)
            a, b, c, d = _rounds(a, b, c, d ^ word)
            a ^= word
            at += 8
        # Eight bytes are one load, and a loop of unknown length is a branch that is often mispredicted.
        word = _word(data, at, 8) if at + 8 <= len(data) else _word(data, at, length & 7)
        word &= (np.uint64(1) << np.uint64(8 * (length & 7))) - np.uint64(1)
        word |= np.uint64(length) << np.uint64(56)
        a, b, c, d = _rounds(a, b, c, d ^ word)
        a, b, c, d = _rounds(a ^ word, b, c ^ np.uint64(0xFF), d)
        a, b, c, d = _rounds(a, b, c, d)
        hashes[row] = a ^ b ^ c ^ d
