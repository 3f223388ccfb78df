"""Events for many metrics at once. Each event is one row, and metrics that agree on a column share it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_dp.privacy.bounding.batch import Batch
from stream_dp.privacy.bounding.kernels.grouping import group, remainders
from stream_dp.privacy.bounding.labels import first_windows
from stream_dp.privacy.bounding.texts import Texts

# In a column of keys, this marks a row that the column's metrics do not count.
LEFT_OUT = -1

Keys = NDArray[np.signedinteger[Any]]


class View(NamedTuple):
    """The columns that some metrics read. `values` is a first column and a stop.

    If the metrics discover their keys, a key is a position in the table's texts number `texts`.
    """

    metrics: tuple[str, ...]
    window: int
    key: int
    values: tuple[int, int]
    texts: int | None


@dataclass(frozen=True, repr=False)
class EventTable:
    """`user` has a keyed hash for each event, and `windows`, `keys` and `values` have a row for each.

    Events have a `time` only if one of the metrics depends on their order.
    """

    views: tuple[View, ...]
    user: NDArray[np.uint64]
    windows: NDArray[np.int64]
    keys: Keys
    values: NDArray[np.float64]
    texts: tuple[Texts, ...] = ()
    time: NDArray[np.int64] | None = None

    @classmethod
    def of(cls, metric: str, batch: Batch) -> EventTable:
        texts = () if batch.texts is None else (batch.texts,)
        view = View((metric,), 0, 0, (0, batch.value.shape[1]), 0 if texts else None)
        return cls((view,), batch.user, batch.window[:, None], batch.key[:, None], batch.value, texts, batch.time)

    def __len__(self) -> int:
        return len(self.user)

    @property
    def numbers(self) -> int:
        return self.user.size + self.windows.size + self.keys.size + self.values.size

    @property
    def metrics(self) -> list[str]:
        return [metric for view in self.views for metric in view.metrics]

    def batch(self, view: View) -> Batch:
        """The events that the view's metrics count."""
        key = self.keys[:, view.key].astype(np.int32, copy=False)
        texts = None if view.texts is None else self.texts[view.texts]
        values = self.values[:, slice(*view.values)]
        whole = Batch(self.user, self.windows[:, view.window], key, values, texts, self.time)
        return whole if key.min(initial=0) > LEFT_OUT else whole.take(np.flatnonzero(key > LEFT_OUT)).compact()

    def earliest(self) -> dict[str, int]:
        """The first window in which each metric has an event."""
        found: dict[str, int] = {}
        for view in self.views:
            windows = self.windows[:, view.window][self.keys[:, view.key] > LEFT_OUT]
            if len(windows):
                found |= dict.fromkeys(view.metrics, int(first_windows(windows).min()))
        return found

    def take(self, rows: NDArray[np.int64] | slice) -> EventTable:
        """These rows, and only the texts that they use."""
        columns = self.user[rows], self.windows[rows], self.keys[rows], self.values[rows]
        return EventTable(self.views, *columns, self.texts, None if self.time is None else self.time[rows]).compact()

    def compact(self) -> EventTable:
        """The same events, without the texts that none of them uses."""
        if not self.texts:
            return self
        keys, kept = self.keys.astype(np.int32), []
        for number, texts in enumerate(self.texts):
            columns = self._columns_of(number)
            kept_texts, keys[:, columns] = texts.only(keys[:, columns])
            kept.append(kept_texts)
        return replace(self, keys=keys, texts=tuple(kept))

    def _columns_of(self, texts: int) -> list[int]:
        return sorted({view.key for view in self.views if view.texts == texts})

    def by_partition(self, partitions: int) -> Iterator[tuple[int, EventTable]]:
        """One user lives in one partition."""
        if partitions == 1 or len(self) == 1:
            yield int(self.user[0]) % partitions, self.compact()
            return
        labels = remainders(self.user, partitions)
        # Most often all rows have the same windows, which then need not be moved.
        in_one_window = bool((self.windows == self.windows[0]).all())
        columns = self.user, self.windows[:, : 0 if in_one_window else None], self.keys, self.values
        (user, windows, keys, values, *time), starts = group(
            labels, partitions, *columns, *([] if self.time is None else [self.time])
        )
        windows = np.broadcast_to(self.windows[0].copy(), self.windows.shape) if in_one_window else windows
        ordered, edges = EventTable(self.views, user, windows, keys, values, self.texts, *time), starts.tolist()
        for partition in range(partitions):
            if edges[partition] < edges[partition + 1]:
                yield partition, ordered.take(slice(edges[partition], edges[partition + 1]))

    @staticmethod
    def concatenate(tables: Sequence[EventTable]) -> EventTable:
        """Of tables with equal views."""
        first = tables[0]
        if len(tables) == 1:
            return first
        keys = np.concatenate([table.keys for table in tables], dtype=np.int32 if first.texts else None)
        texts = []
        for number in range(len(first.texts)):
            parts, columns = [table.texts[number] for table in tables], first._columns_of(number)
            shifts = np.repeat(np.cumsum([0, *map(len, parts[:-1])]), [len(table) for table in tables])
            keys[:, columns] += np.where(keys[:, columns] > LEFT_OUT, shifts[:, None], 0)
            texts.append(Texts.concatenate(parts))
        return EventTable(
            first.views,
            np.concatenate([table.user for table in tables]),
            np.concatenate([table.windows for table in tables]),
            keys,
            np.concatenate([table.values for table in tables]),
            tuple(texts),
            None if first.time is None else np.concatenate([table.time for table in tables if table.time is not None]),
        )
