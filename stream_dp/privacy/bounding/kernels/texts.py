"""Looks up and copies byte strings. A column of them is (offsets, data, hashes)."""

from __future__ import annotations

from typing import Any

import numpy as np

from stream_dp.compiled import kernel, prefetch

# Up to this many texts stay in the cache by themselves.
_CACHED = 2**14


@kernel
def look_up(table: Any, known: Any, size: int, asked: Any, add: bool, found: Any) -> int:
    """Set `found` to each asked text's position among the known, or -1. Returns how many are known.

    With `add`, a new text is appended; the caller has made room. Equal hashes are confirmed byte by byte,
    so two keys are never merged.
    """
    offsets, data, hashes = known
    asked_offsets, asked_data, asked_hashes = asked
    mask = np.uint64(len(table) - 1)
    for row in range(len(found)):
        if row + 24 < len(found) and size > _CACHED:
            prefetch(table, np.int64(asked_hashes[row + 24] & mask))
            likely = np.int64(table[asked_hashes[row + 12] & mask]) - 1
            prefetch(hashes, likely)
            prefetch(offsets, likely)
            prefetch(data, offsets[max(np.int64(table[asked_hashes[row + 4] & mask]) - 1, 0)])
        start, length = asked_offsets[row], asked_offsets[row + 1] - asked_offsets[row]
        at = asked_hashes[row] & mask
        position = np.int64(table[at]) - 1
        while position >= 0:
            if hashes[position] == asked_hashes[row] and offsets[position + 1] - offsets[position] == length:
                same = 0
                while same < length and data[offsets[position] + same] == asked_data[start + same]:
                    same += 1
                if same == length:
                    break
            at = (at + np.uint64(1)) & mask
            position = np.int64(table[at]) - 1
        if position < 0 and add:
            position = np.int64(size)
            size += 1
            table[at] = size
            hashes[position] = asked_hashes[row]
            offsets[size] = offsets[position] + length
            for i in range(length):
                data[offsets[position] + i] = asked_data[start + i]
        found[row] = position
    return size


@kernel
def index_hashes(table: Any, hashes: Any, size: int) -> None:
    mask = np.uint64(len(table) - 1)
    for position in range(size):
        at = hashes[position] & mask
        while table[at]:
            at = (at + np.uint64(1)) & mask
        table[at] = position + 1


@kernel
def gather(data: Any, starts: Any, offsets: Any, out: Any) -> None:
    for row in range(len(starts)):
        for i in range(offsets[row + 1] - offsets[row]):
            out[offsets[row] + i] = data[starts[row] + i]
