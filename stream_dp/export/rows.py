"""Releases as rows of a table."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa

from stream_dp.release import Release

_NUMBERS = pa.list_(pa.float64())


def kind_of(column: pa.DataType) -> str:
    """Where one name stands for columns of two kinds, as `sum` may after an amendment, the later gets this suffix."""
    return "list" if pa.types.is_list(column) else "text" if pa.types.is_string(column) else "number"


def rows_of(release: Release, labels: Mapping[str, str] = {}) -> pa.Table:
    """`labels`, `sequence`, the columns of `Release.to_arrow`, and what else is needed to read them."""
    table, levels = release.to_arrow(), release.levels

    def same(value: Any, kind: pa.DataType) -> pa.Array:
        return pa.repeat(pa.scalar(value, kind), len(table))

    before = {name: same(value, pa.string()) for name, value in labels.items()}
    before["sequence"], after = same(release.sequence, pa.int64()), {}
    for stat, columns in release.stats.items():
        if "edges" in columns:
            after[f"{stat}_edges"] = same(columns["edges"], _NUMBERS)
        if "change" in columns:
            changes = [change for level in levels for change in level.stats[stat]["change"]]
            after[f"{stat}_change"] = pa.array(changes, pa.int64())
    after["revision"] = same(release.revision, pa.int64())
    own: dict[str, pa.ChunkedArray] = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        # Only a key field can have a name that is taken. SQL ignores the case of names.
        while name.lower() in {*before, *after, *map(str.lower, own)}:
            name = f"key_{name}"
        own[name] = column
    return pa.table(before | own | after)


def withheld_row(release: Release) -> pa.Table:
    """What is known of a window that has no numbers."""
    time = pa.timestamp("us", "UTC")
    cells = {name: (getattr(release, name), pa.string()) for name in ("stream", "metric", "status")}
    cells |= {"sequence": (release.sequence, pa.int64()), "start": (release.start, time), "end": (release.end, time)}
    cells |= {"revision": (release.revision, pa.int64()), "reason": (release.reason, pa.string())}
    return pa.table({name: pa.array([value], kind) for name, (value, kind) in cells.items()})


def labelled_rows(release: Release) -> pa.Table:
    """For a table of several metrics, in which a withheld window is one row without numbers."""
    if release.status != "published":
        return withheld_row(release)
    labels = {"stream": release.stream, "metric": release.metric, "status": release.status}
    return rows_of(release, labels)


def without_clashes(table: pa.Table, kinds: dict[str, str]) -> pa.Table:
    """Renames the columns whose names stand for another kind in `kinds`, and adds the table's columns to `kinds`.

    Its names are in lower case, since DuckDB and SQLite ignore case.
    """
    names: list[str] = []
    for field in table.schema:
        name, kind = field.name, kind_of(field.type)
        while kinds.setdefault(name.lower(), kind) != kind or name in names:
            name = f"{name}_{kind}"
        names.append(name)
    return table.rename_columns(names)


def one_table(tables: Iterable[pa.Table]) -> pa.Table:
    """With the columns of all, and null where a table lacks one."""
    kinds: dict[str, str] = {}
    renamed = [without_clashes(table, kinds) for table in tables]
    return pa.concat_tables(renamed, promote_options="default") if renamed else pa.table({})
