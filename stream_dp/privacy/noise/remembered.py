"""`remember`: discovered keys that an earlier release showed. They are public, so they count as listed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stream_dp.privacy.bounding.texts import TextIndex, Texts
from stream_dp.privacy.bounding.totals import Totals
from stream_dp.release import Release
from stream_dp.spec.metric import Level, Metric
from stream_dp.spec.text import KEY_SEPARATOR


@dataclass(frozen=True)
class Remembered:
    """One level's keys, and for how many windows in a row each was published under the threshold."""

    texts: Texts
    windows_under: NDArray[np.int64]

    def added_to(self, totals: Totals) -> Totals:
        """With a row for every remembered key, so that it gets noise whether or not it has events."""
        level = Totals(totals.sums, totals.texts)
        assert level.texts is not None
        has_all = np.count_nonzero(self._positions(level.texts) >= 0) == len(self.texts)
        return level if has_all else Totals.merge([level], also=[self.texts])

    def windows_under_for(self, texts: Texts) -> NDArray[np.int64]:
        """For each of these keys, or -1 if it is not remembered."""
        return np.append(self.windows_under, -1)[self._positions(texts)]

    def _positions(self, texts: Texts) -> NDArray[np.int32]:
        index = TextIndex()
        index.add(self.texts)
        return index.find(texts)


def remembered_keys(
    metric: Metric, listed: Sequence[str], published: Release | None, secret: bytes
) -> list[Remembered | None]:
    """For each level that discovers keys. The latest `published` release shows all that are remembered.

    It may be from before an amendment, so levels are matched by their fields, and listed values are checked.
    """
    earlier = {tuple(level.keys): level for level in published.levels} if published else {}
    return [
        _of_level(level, set(level.keys_among(listed)), earlier.get(level.by), secret) if level.discover else None
        for level in metric.levels
    ]


def _of_level(level: Level, listed: set[str], published: Release | None, secret: bytes) -> Remembered:
    keys, remember = published.key_rows if published else [], level.metric.remember
    under = (published and published.windows_under_threshold) or [0] * len(keys)
    columns = [level.by.index(name) for name in level.listed_by]
    kept = {
        KEY_SEPARATOR.join(key): windows
        for key, windows in zip(keys, under, strict=True)
        if (remember is True or windows < remember)
        and (not columns or KEY_SEPARATOR.join(key[i] for i in columns) in listed)
    }
    return Remembered(Texts.of(secret, list(kept)), np.array(list(kept.values()), np.int64))
