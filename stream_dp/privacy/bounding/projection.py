"""Finds, for each of a metric's keys, the key that it belongs to at a coarser level of `totals`."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from stream_dp.privacy.bounding.key_fields import KeyFields
from stream_dp.privacy.bounding.texts import TextIndex, Texts
from stream_dp.spec.metric import Level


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
        index, shorter = TextIndex(), KeyFields.of(keys, self._width).joined(self._columns, self._secret)
        if self._coarser is None:
            return index.add(shorter), index.texts
        index.add(self._coarser)
        numbers = index.find(shorter)
        # The kernels do not check their indices. Ingestion admits only listed values of a listed field.
        assert numbers.min(initial=0) >= 0
        return numbers, None
