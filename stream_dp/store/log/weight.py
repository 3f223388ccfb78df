"""The weight of an append: about the most memory that its events can take in the shards."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from stream_dp.privacy.bounding.event_table import LEFT_OUT, EventTable

# In a shard, with their places in its indexes: a cell of a rolling window, which is the largest; each of a cell's
# values; and a discovered key, beside its text.
_CELL_BYTES, _VALUE_BYTES, _KEY_BYTES = 64, 24, 32


class Weight:
    """`bytes_a_key` has the size of one key's totals, for the metrics that discover keys."""

    def __init__(self, bytes_a_key: Mapping[str, int]) -> None:
        self._bytes_a_key = bytes_a_key
        self._held = 0
        # The hashes of the keys that these metrics take.
        self._keys: defaultdict[tuple[str, ...], list[NDArray[np.uint64]]] = defaultdict(list)

    def add_table(self, table: EventTable) -> None:
        """Each event may make a new cell in every metric that counts it."""
        counted = table.keys > LEFT_OUT
        events = counted.sum(axis=0).tolist()
        for view in table.views:
            cell = _CELL_BYTES + _VALUE_BYTES * len(range(*view.values))
            self._held += events[view.key] * len(view.metrics) * cell
            if view.texts is not None:
                used = np.bincount(table.keys[counted[:, view.key], view.key])
                self._keys[view.metrics].append(table.texts[view.texts].hashes[np.flatnonzero(used)])

    def add_part(self, part: EventTable) -> None:
        """Of one partition, in which each metric keeps its own keys. A release gathers a copy of them."""
        for view in part.views if part.texts else ():
            if view.texts is not None:
                texts = part.texts[view.texts]
                self._held += 2 * len(view.metrics) * (len(texts.data) + _KEY_BYTES * len(texts))

    @property
    def total(self) -> int:
        """With the largest totals that a release makes of these keys. It makes them for one metric at a time."""
        totals = (
            len(np.unique(np.concatenate(hashes))) * max(self._bytes_a_key.get(metric, 0) for metric in metrics)
            for metrics, hashes in self._keys.items()
        )
        return self._held + max(totals, default=0)
