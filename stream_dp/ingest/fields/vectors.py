"""Vectors: lists of numbers, or JSON lists as text."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from stream_dp.ingest import arrays
from stream_dp.ingest.arrays import Mask
from stream_dp.ingest.fields.cells import Cells, decoded, python_cells, usual_layout
from stream_dp.ingest.fields.values import MISSING_IN_ANY_CASE, CellError, plain

_decode = msgspec.json.Decoder(list[float]).decode


@dataclass(frozen=True)
class VectorReading:
    """`values` has one row for each true entry of `present`."""

    present: Mask
    values: NDArray[np.float64]
    bad: Mask


def vector_cause(dimensions: int) -> str:
    return f"is not a list of {dimensions:,} finite numbers"


def read_vectors(cells: Cells, dimensions: int) -> VectorReading:
    if not isinstance(cells, list):
        cells = decoded(usual_layout(cells))
    if isinstance(cells, list) or not _holds_numbers(cells.type):
        given, fits, flat = _from_cells(cells if isinstance(cells, list) else python_cells(cells), dimensions)
    else:
        given, fits, flat = _from_lists(cells, dimensions)
    values = flat.reshape(-1, dimensions)
    finite = np.isfinite(values).all(axis=1)
    present = fits.copy()
    present[fits] = finite
    return VectorReading(present, values if finite.all() else values[finite], given & ~present)


def _holds_numbers(kind: pa.DataType) -> bool:
    entry = getattr(kind, "value_type", pa.null())
    return bool(pa.types.is_integer(entry) or pa.types.is_floating(entry) or pa.types.is_decimal(entry))


def _from_lists(cells: pa.Array, dimensions: int) -> tuple[Mask, Mask, NDArray[np.float64]]:
    given = arrays.valid(cells)
    fits = given & (arrays.to_numpy(pc.list_value_length(cells).cast(pa.int64()), np.int64) == dimensions)
    entries = (cells if fits.all() else cells.filter(arrays.from_numpy(fits))).flatten()
    flat = arrays.to_numpy(entries.cast(pa.float64(), safe=False), np.float64)
    return given, fits, np.where(arrays.valid(entries), flat, np.nan) if entries.null_count else flat


def _from_cells(cells: list[Any], dimensions: int) -> tuple[Mask, Mask, NDArray[np.float64]]:
    given, fits = np.ones(len(cells), np.bool_), np.zeros(len(cells), np.bool_)
    rows = []
    for row, cell in enumerate(cells):
        try:
            entries = _entries(plain(cell))
        except CellError:
            continue
        if entries is None:
            given[row] = False
        elif len(entries) == dimensions:
            fits[row] = True
            rows.append(entries)
    return given, fits, np.array(rows, np.float64)


def _entries(value: Any) -> list[float] | None:
    if value is None or (isinstance(value, float) and value != value):
        return None
    try:
        if isinstance(value, str):
            return None if value.strip().lower() in MISSING_IN_ANY_CASE else _decode(value.strip())
        if not isinstance(value, list | tuple):
            raise CellError
        try:
            return msgspec.convert(value, list[float])
        except msgspec.ValidationError:
            return msgspec.convert([plain(entry) for entry in value], list[float])
    except (msgspec.DecodeError, UnicodeError, OverflowError):
        raise CellError from None
