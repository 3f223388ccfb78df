"""UUIDs that are held as 16 bytes, as databases export them."""

from __future__ import annotations

import uuid

import numpy as np
import pyarrow as pa

from stream_dp.ingest import arrays
from stream_dp.ingest.arrays import Mask

SIZE, TEXT_SIZE = 16, 36

# Control characters, and the bytes that UTF-8 never uses.
_NEVER_IN_TEXT = np.isin(np.arange(256), [*range(0x20), 0xC0, 0xC1, *range(0xF5, 0x100)])
_DIGITS = [at for at, letter in enumerate(str(uuid.UUID(int=0))) if letter != "-"]


def is_uuid(cell: bytes) -> bool:
    """Sixteen bytes are a UUID unless they are text."""
    if len(cell) != SIZE:
        return False
    return min(cell) < 0x20 or cell.decode(errors="ignore").encode() != cell


def surely_uuids(cells: pa.Array) -> Mask:
    """Most of the binary cells for which `is_uuid` holds, and all of those that are valid UTF-8."""
    if not len(cells):
        return np.zeros(0, np.bool_)
    data, offsets = arrays.to_bytes(cells)
    sized: Mask = (np.diff(offsets) == SIZE) & arrays.valid(cells)
    return sized & arrays.holding(_NEVER_IN_TEXT.take(data), offsets) if sized.any() else sized


def spelled(cells: pa.Array, chosen: Mask) -> pa.Array:
    """The chosen binary cells as UUIDs in text, with null for the others."""
    offsets = np.append(0, np.cumsum(chosen) * TEXT_SIZE)
    text = np.full((np.count_nonzero(chosen), TEXT_SIZE), ord("-"), np.uint8)
    if len(text):
        digits = arrays.to_bytes(cells.filter(arrays.from_numpy(chosen)))[0].tobytes().hex().encode()
        text[:, _DIGITS] = np.frombuffer(digits, np.uint8).reshape(len(text), -1)
    return arrays.only(arrays.from_bytes(text.tobytes(), offsets, pa.string()), chosen)
