"""Events that are already decoded, as mappings."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import repeat
from typing import Any

import numpy as np

from stream_dp.ingest.columns import Columns, Fields
from stream_dp.ingest.fields.names import wanted
from stream_dp.ingest.fields.rows import Rejections, read_rows

NOT_AN_OBJECT = "is not an object with named fields"


def read_records(records: Sequence[object], fields: Fields, first_line: int = 1) -> Columns:
    """Read one event from each mapping. Anything else is a rejected row."""
    lines = np.arange(first_line, first_line + len(records))
    broken = Rejections()
    if not all(issubclass(kind, Mapping) for kind in set(map(type, records))):
        good = np.array([isinstance(record, Mapping) for record in records])
        for line in lines[~good].tolist():
            broken.add(line, NOT_AN_OBJECT)
        records, lines = [record for record in records if isinstance(record, Mapping)], lines[good]
    column = partial(_members, records)
    return read_rows({name: pluck(column, name) for name in wanted(fields)}, lines, fields, broken)


def outer_names(name: str) -> list[str]:
    """The keys of a record under which the field `name` may be nested."""
    return [name[:at] for at, letter in enumerate(name) if letter == "."]


def pluck(column: Callable[[str], list[Any]], name: str) -> list[Any]:
    """The cells of a field, given those of any top-level key. In each row, a literal key goes first."""
    cells = column(name)
    for outer in outer_names(name):
        parents = column(outer)
        if any(issubclass(kind, Mapping) for kind in set(map(type, parents))):
            inner = pluck(partial(_members, parents), name[len(outer) + 1 :])
            cells = [nested if cell is None else cell for cell, nested in zip(cells, inner, strict=True)]
    return cells


def _members(records: Sequence[Any], key: str) -> list[Any]:
    try:
        return list(map(dict.get, records, repeat(key)))
    except TypeError:
        return [
            record.get(key) if record is not None and isinstance(record, dict | Mapping) else None for record in records
        ]


def record_names(records: Iterable[object]) -> list[str]:
    """The dotted name of every field in some record, in the order of their first appearance."""

    def leaves(record: Mapping[Any, Any], prefix: str, depth: int) -> Iterator[str]:
        for key, value in record.items():
            if isinstance(value, Mapping) and depth < 16:
                yield from leaves(value, f"{prefix}{key}.", depth + 1)
            else:
                yield f"{prefix}{key}"

    names = (name for record in records if isinstance(record, Mapping) for name in leaves(record, "", 0))
    return list(dict.fromkeys(names))
