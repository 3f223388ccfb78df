"""Events that are already decoded, as mappings."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from stream_dp.ingest.arrays import Integers
from stream_dp.ingest.columns import Columns, Fields
from stream_dp.ingest.fields.names import wanted
from stream_dp.ingest.fields.paths import members, pluck
from stream_dp.ingest.fields.rows import Rejections, read_rows
from stream_dp.ingest.formats.envelopes import envelope_cause, opened

NOT_AN_OBJECT = "is not an object with named fields"


def read_records(records: Sequence[object], fields: Fields, first_line: int = 1, source: str = "table") -> Columns:
    """Read one event from each mapping. Anything else is a rejected row."""
    given = records = opened(records, fields.records, source) if fields.records else records

    def envelopes(lines: Integers) -> dict[int, str]:
        causes = {line: envelope_cause(given[line - first_line], fields) for line in lines.tolist()}
        return {line: cause for line, cause in causes.items() if cause and not fields.records}

    lines = np.arange(first_line, first_line + len(records))
    broken = Rejections()
    if not all(issubclass(kind, Mapping) for kind in set(map(type, records))):
        good = np.array([isinstance(record, Mapping) for record in records])
        for line in lines[~good].tolist():
            broken.add(line, NOT_AN_OBJECT)
        records, lines = [record for record in records if isinstance(record, Mapping)], lines[good]
    column = partial(members, records)
    return read_rows({name: pluck(column, name) for name in wanted(fields)}, lines, fields, broken, envelopes)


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
