"""The distinct elements of a list field, for `each`. A lone value is a list of one, and CSV holds a list as JSON."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from operator import length_hint
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_dp.ingest import arrays
from stream_dp.ingest.arrays import Integers, Mask
from stream_dp.ingest.fields.cells import (
    Cells,
    as_dictionary,
    decoded,
    is_list,
    list_sizes,
    python_cells,
    repeated,
    taken,
    usual_layout,
)
from stream_dp.ingest.fields.column import read_column
from stream_dp.ingest.fields.paths import from_json, python_texts
from stream_dp.ingest.fields.texts import OPERAND
from stream_dp.ingest.fields.values import plain

MAX_ELEMENTS = 1000

NOT_A_LIST = f"is not a list of at most {MAX_ELEMENTS:,} texts, numbers, booleans or objects"


@dataclass(frozen=True)
class Split:
    """Element i is `cells[i]`, and came from row `rows[i]`. `bad` is by row."""

    rows: Integers
    cells: Cells
    bad: Mask


def split_lists(cells: Cells) -> Split:
    if coded := as_dictionary(cells):
        entries, places = split_lists(coded[0]), coded[1]
        counts = np.bincount(entries.rows, minlength=len(entries.bad))
        rows = np.repeat(np.arange(len(places)), counts[places])
        within = np.arange(len(rows)) - np.searchsorted(rows, rows)
        return Split(
            rows, repeated(entries.cells, (np.cumsum(counts) - counts)[places[rows]] + within), entries.bad[places]
        )
    if not isinstance(cells, list):
        cells = decoded(usual_layout(cells))
        is_text = cells.type in (pa.string(), pa.binary()) or pa.types.is_fixed_size_binary(cells.type)
        cells = python_texts(cells) if is_text else cells
    if isinstance(cells, list):
        lists = list(map(_as_list, cells))
        bad = np.array([each is None or len(each) > MAX_ELEMENTS for each in lists], np.bool_)
        lists = [() if is_bad else each for each, is_bad in zip(lists, bad.tolist(), strict=True)]
        sizes, flat = np.fromiter(map(len, lists), np.int64, len(lists)), [item for each in lists for item in each]
    elif is_list(cells.type):
        sizes = list_sizes(cells)
        bad = sizes > MAX_ELEMENTS
        sizes, flat = np.where(bad, 0, sizes), cells.filter(arrays.from_numpy(~bad)).flatten()
    else:
        sizes, flat, bad = np.ones(len(cells), np.int64), cells, np.zeros(len(cells), np.bool_)

    rows, identity = np.repeat(np.arange(len(sizes)), sizes), read_column(_identities(flat), OPERAND)
    bad[rows[identity.bad]] = True
    codes = decoded(identity.values).dictionary_encode().indices
    present = np.flatnonzero(arrays.valid(codes))
    _, firsts = np.unique(rows[present] << 32 | arrays.to_numpy(codes, np.int32)[present], return_index=True)
    chosen = np.sort(present[firsts])
    return Split(rows[chosen], taken(flat, chosen), bad)


def most_elements(cells: Cells) -> Integers:
    """For each row, a number that its elements do not pass. It is found without parsing JSON."""
    if coded := as_dictionary(cells):
        return most_elements(coded[0])[coded[1]]
    if isinstance(cells, list):
        counts = np.fromiter(map(_most_in, cells), np.int64, len(cells))
    elif is_list((cells := decoded(usual_layout(cells))).type):
        counts = list_sizes(cells)
    elif cells.type in (pa.string(), pa.binary()):
        counts = 1 + arrays.to_numpy(pc.count_substring(cells, ","), np.int32) * arrays.valid(cells).astype(np.int64)
    else:
        counts = np.ones(len(cells), np.int64)
    return np.minimum(counts, MAX_ELEMENTS)


def _most_in(cell: Any) -> int:
    return cell.count(",") + 1 if isinstance(cell, str) else max(length_hint(cell), 1)


def _as_list(cell: Any) -> Any:
    """None for text that starts as a JSON array does, and is not one."""
    cell = from_json(
        cell.tolist() if isinstance(cell, np.ndarray) else plain(cell) if isinstance(cell, bytes) else cell
    )
    if isinstance(cell, list | tuple):
        return cell
    return None if isinstance(cell, str) and cell.lstrip().startswith("[") else (cell,)


def _identities(elements: Cells) -> Cells:
    """Cells that are read as the same text just where the elements are the same."""
    if not isinstance(elements, list):
        if not (pa.types.is_struct(elements.type) or pa.types.is_map(elements.type)):
            return elements
        elements = python_cells(elements)
    return [_digest(each) if isinstance(each, dict | Mapping) else each for each in elements]


def _digest(element: Mapping[Any, Any]) -> object:
    try:
        text = repr(sorted(map(repr, element.items())))
    except (ValueError, RecursionError):
        return object()
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()
