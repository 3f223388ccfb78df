"""Which rows a metric reads, and under which key: its `where`, its value, and its listed or discovered keys."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from stream_dp.ingest.arrays import Mask
from stream_dp.ingest.columns import Columns
from stream_dp.ingest.keys import Coded, Listed, joined
from stream_dp.ingest.other import Other
from stream_dp.ingest.report import USED
from stream_dp.ingest.spelling import NearMiss
from stream_dp.privacy.bounding.texts import Texts
from stream_dp.spec.model import Spec


class TextColumns:
    """The text fields of some rows. Each is hashed once, however many metrics ask for it."""

    def __init__(self, secret: bytes, columns: Columns) -> None:
        self._secret = secret
        self.columns = columns
        self._by_element: dict[str, TextColumns] = {}
        self._coded: dict[tuple[tuple[str, ...], bool], Coded] = {}

    def coded(self, names: tuple[str, ...], distinct: bool = False) -> Coded:
        """The fields as one key. With `distinct`, equal keys share a text."""
        if (names, distinct) not in self._coded:
            column = joined([self.columns.texts[name] for name in names])
            if distinct and not pa.types.is_dictionary(column.type):
                column = column.dictionary_encode()
            self._coded[names, distinct] = Coded.of(self._secret, column)
        return self._coded[names, distinct]

    def by_element(self, name: str) -> TextColumns:
        if name not in self._by_element:
            self._by_element[name] = TextColumns(self._secret, self.columns.by_element(name))
        return self._by_element[name]

    def with_other(self, other: Other) -> TextColumns:
        texts = {**self.columns.texts, **other.replaced(self.coded)}
        return TextColumns(self._secret, replace(self.columns, texts=texts))


@dataclass(eq=False)
class Selected:
    """`key` is valid in `rows`, and is a position in `texts` if there are any.

    Rows whose order matters have `marks`, which say what conditions each meets. The rest is for the `Report`.
    """

    rows: Mask
    key: NDArray[np.int32]
    texts: Texts | None
    reach: Counter[str]
    near_misses: dict[str, NearMiss] = field(default_factory=dict)
    marks: NDArray[np.uint32] | None = None

    def keep(self, reason: str, passes: Mask, listed: Listed | None = None, column: Coded | None = None) -> None:
        """Leave out the rows that do not pass, and count them."""
        kept = self.rows & passes
        if lost := int(np.count_nonzero(self.rows)) - int(np.count_nonzero(kept)):
            self.reach[reason] += lost
            if listed and column and (miss := listed.near_miss(column, np.flatnonzero(self.rows & ~kept))):
                self.near_misses.setdefault(reason, miss)
        self.rows = kept


class Selection:
    """Shared by all the metrics that select alike. Keys have only the fields of the row itself."""

    # Whether the metric counts these rows, which then bring their value and are in its report.
    is_counted = True

    def __init__(self, spec: Spec, name: str, secret: bytes) -> None:
        self.metric = metric = spec.metrics[name]
        self._level = level = metric.level_by(metric.own_by)
        self._keys = Listed(secret, level.keys_among(spec.listed_keys(name))) if level.listed_by else None
        self._condition = name if metric.where or name in spec.conditions else None
        self._other = Other(spec, name, secret) if metric.other else None

    def select(self, rows: Mask, texts: TextColumns) -> Selected:
        """Among `rows`. With `each`, what is found has one row for each element."""
        metric, reach = self.metric, Counter[str]()
        if metric.each:
            holders = texts.columns.each[metric.each].rows
            reach["key"] = int(np.count_nonzero(rows & (np.bincount(holders, minlength=len(rows)) == 0)))
            rows, texts = rows[holders], texts.by_element(metric.each)
        columns, found = texts.columns, Selected(rows, np.zeros(len(rows), np.int32), None, reach)
        self._keep_where(found, columns)
        if metric.value and metric.dimensions:
            found.keep("value", columns.vectors[metric.value].present)
        elif metric.value:
            found.keep("value", ~np.isnan(columns.numbers[metric.value]))
        if self._other:
            texts = texts.with_other(self._other)
        if self._keys:
            column = texts.coded(self._level.listed_by)
            found.key = self._keys.positions(column)
            found.keep("key", found.key >= 0, self._keys, column)
        if self._level.discover:
            # Beside listed fields too, a discovered key is the whole tuple.
            column = texts.coded(self._level.by, distinct=True)
            found.key, found.texts = column.by_row(np.arange(len(column.texts), dtype=np.int32)), column.texts
            found.keep("key", column.by_row(np.diff(column.texts.offsets) > 0))
        found.reach[USED] = int(np.count_nonzero(found.rows))
        return found

    def _keep_where(self, found: Selected, columns: Columns) -> None:
        if self._condition:
            found.keep("where", columns.passes[self._condition])
            if found.reach["where"] and self._condition in columns.near_misses:
                found.near_misses["where"] = columns.near_misses[self._condition]
