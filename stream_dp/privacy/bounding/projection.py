"""Finds, for each of a metric's keys, the key that it belongs to at a coarser level of `totals`."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from stream_dp.privacy.bounding.texts import TextIndex, Texts, gathered
from stream_dp.spec.metric import Level
from stream_dp.spec.text import KEY_SEPARATOR


class Projection:
    """`listed` has the metric's own listed keys, and `coarser` those of the level."""

    def __init__(self, level: Level, listed: Sequence[str], coarser: Sequence[str], secret: bytes) -> None:
        metric = level.metric
        self._width = len(metric.by)
        self._columns = [metric.by.index(name) for name in level.by]
        self._secret = secret
        self._coarser = None if level.discover else Texts.of(secret, coarser)
        self._listed = None if metric.discover else self._project(Texts.of(secret, listed))

    def __call__(self, discovered: Texts | None) -> tuple[NDArray[np.int32], Texts | None]:
        """Each key's number at the level, and the level's keys if it discovers them."""
        if self._listed is not None:
            return self._listed
        assert discovered is not None
        return self._project(discovered)

    def _project(self, keys: Texts) -> tuple[NDArray[np.int32], Texts | None]:
        if not self._columns:
            return np.zeros(len(keys), np.int32), None
        index, shorter = TextIndex(), self._shortened(keys)
        if self._coarser is None:
            return index.add(shorter), index.texts
        index.add(self._coarser)
        numbers = index.find(shorter)
        # The kernels do not check their indices. Ingestion admits only listed values of a listed field.
        assert numbers.min(initial=0) >= 0
        return numbers, None

    def _shortened(self, keys: Texts) -> Texts:
        """No field holds the separator, so every key has exactly one between each two of its fields."""
        data = np.append(keys.data[: keys.offsets[-1]], np.uint8(ord(KEY_SEPARATOR)))
        separators = np.flatnonzero(data[:-1] == data[-1]).reshape(len(keys), self._width - 1)
        # The pieces of a shorter key are its fields, with the separator at the end of `data` between them.
        starts = np.full((len(keys), 2 * len(self._columns) - 1), len(data) - 1, np.int64)
        ends = starts + 1
        starts[:, ::2] = np.column_stack([keys.offsets[:-1], separators + 1])[:, self._columns]
        ends[:, ::2] = np.column_stack([separators, keys.offsets[1:]])[:, self._columns]
        offsets, content = gathered(data, starts.reshape(-1), ends.reshape(-1))
        return Texts.hashed(self._secret, offsets[:: starts.shape[1]].copy(), content)
