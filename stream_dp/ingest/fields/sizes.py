"""How many bytes cells take once every shared value is written out, found without writing any."""

from __future__ import annotations

from operator import length_hint

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from stream_dp.ingest import arrays
from stream_dp.ingest.arrays import Integers
from stream_dp.ingest.fields.cells import Cells, Scattered

# Floats, since lists that share lists could pass any integer.
Sizes = NDArray[np.float64]

_TEXT_OFFSETS = {pa.string(): np.int32, pa.binary(): np.int32, pa.large_string(): np.int64, pa.large_binary(): np.int64}


def upper_bound(cells: Cells) -> float:
    """Of the sum of `by_row`. It is much quicker to find."""
    if isinstance(cells, Scattered):
        return sum(upper_bound(group) for _, group in cells.groups)
    if isinstance(cells, list):
        return sum(map(length_hint, cells))
    if pa.types.is_dictionary(cells.type):
        return len(cells) * float(by_row(cells.dictionary).max(initial=1))
    if len(cells) and (cells.type in _TEXT_OFFSETS or pa.types.is_primitive(cells.type)):
        return max(float(cells.nbytes), len(cells))
    return float(by_row(cells).sum())


def by_row(cells: Cells) -> Sizes:
    if isinstance(cells, Scattered):
        sizes = np.zeros(sum(len(rows) for rows, _ in cells.groups))
        for rows, group in cells.groups:
            sizes[rows] = by_row(group)
        return sizes
    if isinstance(cells, list):
        return np.fromiter(map(length_hint, cells), np.float64, len(cells))
    if not len(cells):
        return np.zeros(0)
    kind, start, stop = cells.type, cells.offset, cells.offset + len(cells)
    if isinstance(kind, pa.BaseExtensionType):
        return by_row(cells.storage)
    if pa.types.is_dictionary(kind):
        indices = arrays.to_numpy(cells.indices.cast(pa.int64()), np.int64)
        return np.append(by_row(cells.dictionary), 1)[np.where(arrays.valid(cells.indices), indices, -1)]
    if pa.types.is_run_end_encoded(kind):
        ends = arrays.to_numpy(cells.run_ends.cast(pa.int64()), np.int64)
        return by_row(cells.values)[np.searchsorted(ends, np.arange(start, stop), side="right")]
    if pa.types.is_struct(kind):
        return sum((by_row(cells.field(member)) for member in range(kind.num_fields)), np.zeros(len(cells)))
    if pa.types.is_nested(kind) and hasattr(cells, "values"):
        return _of_lists(cells)
    if kind in _TEXT_OFFSETS:
        return np.diff(np.frombuffer(cells.buffers()[1], _TEXT_OFFSETS[kind], stop + 1)[start:]) + 1.0
    if kind in (pa.string_view(), pa.binary_view()):
        lengths = np.frombuffer(cells.buffers()[1], np.uint32, 4 * stop)[4 * start :: 4]
        return lengths.astype(np.float64) * arrays.valid(cells) + 1
    if pa.types.is_union(kind):
        return np.full(len(cells), sum(upper_bound(cells.field(member)) for member in range(kind.num_fields)))
    return np.full(len(cells), 1.0 if kind == pa.null() else max(kind.bit_width / 8, 1))


def _of_lists(cells: pa.Array) -> Sizes:
    if pa.types.is_fixed_size_list(cells.type):
        offsets = np.arange(cells.offset, cells.offset + len(cells) + 1) * cells.type.list_size
    else:
        offsets = arrays.to_numpy(cells.offsets.cast(pa.int64()), np.int64)
    if hasattr(cells, "sizes"):
        starts, ends = offsets, offsets + arrays.to_numpy(cells.sizes.cast(pa.int64()), np.int64)
    else:
        starts, ends = offsets[:-1], offsets[1:]
    first, last = int(starts.min()), int(ends.max())
    before = np.append(0, np.cumsum(by_row(cells.values.slice(first, last - first))))
    sizes: Sizes = before[ends - first] - before[starts - first] + 1
    return sizes


def runs(sizes: Sizes, limit: float) -> list[Integers]:
    """Consecutive rows, in runs that pass `limit` by one row at most. There is always a run."""
    ends = np.cumsum(sizes)
    cuts = np.unique(np.searchsorted(ends, np.arange(limit, ends[-1] if len(ends) else 0, limit))) + 1
    return np.split(np.arange(len(sizes)), cuts[cuts < len(sizes)])
