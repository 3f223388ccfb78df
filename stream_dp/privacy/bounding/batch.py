"""Events as columns, ready for one metric."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stream_dp.privacy.bounding.kernels.grouping import group
from stream_dp.privacy.bounding.texts import Texts

# Stretches of one window that are shorter than this on average are sorted together.
_LEAST_STRETCH = 1024


@dataclass(frozen=True)
class Batch:
    """One row an event.

    `user` is a keyed hash. `key` is a position among the metric's listed keys, or in `texts` if it discovers
    them. `value` has a row an event, and no column, one, or one a dimension. A last column may mark each row's
    first element: see `Layout.marks_first`. `time` is there only if some metric depends on the order of events.
    """

    user: NDArray[np.uint64]
    window: NDArray[np.int64]
    key: NDArray[np.int32]
    value: NDArray[np.float64]
    texts: Texts | None = None
    time: NDArray[np.int64] | None = None

    def __len__(self) -> int:
        return len(self.user)

    def take(self, rows: NDArray[np.int64] | slice) -> Batch:
        time = None if self.time is None else self.time[rows]
        return Batch(self.user[rows], self.window[rows], self.key[rows], self.value[rows], self.texts, time)

    def compact(self) -> Batch:
        """The same events, without the texts that none of them uses."""
        if self.texts is None:
            return self
        texts, key = self.texts.only(self.key)
        return Batch(self.user, self.window, key, self.value, texts, self.time)

    def by_window(self) -> Iterator[tuple[int, Batch]]:
        if len(self) == 0:
            return iter(())
        first, last = int(self.window.min()), int(self.window.max())
        if last - first <= len(self):
            return self._split(self.window - first, range(first, last + 1))
        windows, labels = np.unique(self.window, return_inverse=True)
        return self._split(labels, windows.tolist())

    def by_stretch(self) -> Iterator[tuple[int, Batch]]:
        """As `by_window`, but a window may come several times, so that events in order of time need no sorting."""
        changes = self.window[1:] != self.window[:-1]
        if len(self) == 0 or np.count_nonzero(changes) * _LEAST_STRETCH > len(self):
            yield from self.by_window()
        elif not changes.any():
            yield int(self.window[0]), self
        else:
            for start, stop in itertools.pairwise([0, *(np.flatnonzero(changes) + 1).tolist(), len(self)]):
                yield int(self.window[start]), self.take(slice(start, stop)).compact()

    def _split(self, labels: NDArray[np.int64], names: Sequence[int]) -> Iterator[tuple[int, Batch]]:
        if len(names) == 1:
            if len(self):
                yield names[0], self
            return
        times = [] if self.time is None else [self.time]
        (user, window, key, value, *time), starts = group(
            labels, len(names), self.user, self.window, self.key, self.value, *times
        )
        ordered = Batch(user, window, key, value, self.texts, *time)
        for label in np.flatnonzero(np.diff(starts)).tolist():
            yield names[label], ordered.take(slice(starts[label], starts[label + 1])).compact()

    @staticmethod
    def concatenate(batches: Sequence[Batch]) -> Batch:
        if len(batches) == 1:
            return batches[0]
        texts = [batch.texts for batch in batches if batch.texts is not None]
        times = [batch.time for batch in batches if batch.time is not None]
        shifts = itertools.accumulate(map(len, texts), initial=0) if texts else itertools.repeat(0)
        return Batch(
            np.concatenate([batch.user for batch in batches]),
            np.concatenate([batch.window for batch in batches]),
            np.concatenate([b.key + shift if shift else b.key for b, shift in zip(batches, shifts, strict=False)]),
            np.concatenate([batch.value for batch in batches]),
            Texts.concatenate(texts) if texts else None,
            np.concatenate(times) if len(times) == len(batches) else None,
        )
