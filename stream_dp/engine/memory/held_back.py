"""Totals that are too large to hand over at once, as those of a million long keys are.

Whole, they would be held three times over: by the open window, as each shard's totals, and merged for the release. So a
shard sets them aside in parts, and the release fetches and merges one part at a time.
"""

from __future__ import annotations

import secrets
from collections.abc import Iterable

from stream_dp.engine.memory.room import Room
from stream_dp.engine.memory.spill_file import Kept
from stream_dp.privacy.bounding.totals import HeldBack, Merged, ShardTotals, Totals

# Totals are held back from this size on, in parts of at most about that size.
_LARGE_BYTES, _PART_BYTES = 16 * 2**20, 4 * 2**20


class Parts:
    """What one shard holds back."""

    def __init__(self, room: Room) -> None:
        self._room, self._most = room, min(_LARGE_BYTES, room.slice_bytes)
        self._by_metric: dict[str, dict[str, Kept[Totals]]] = {}
        self._file = room.new_file()

    def begin(self, metric: str) -> None:
        """Before the metric's users are visited anew. Only the totals of the latest visit can be released."""
        self._by_metric.pop(metric, None)
        self._file = self._room.new_file()

    def gather(self, metric: str, totals: Iterable[Totals], answers: int = 1) -> ShardTotals:
        """The sum of these, as one of so many `answers` that are handed over together."""
        merged, names = Merged(), list[str]()
        for each in totals:
            merged.add(each)
            if each.texts is not None and merged.totals.held_bytes > self._most:
                names += self._set_aside(metric, merged.totals)
                merged = Merged()
        if not names and (answers == 1 or answers * merged.totals.held_bytes <= self._most):
            return merged.totals
        return HeldBack((*names, *([] if merged.is_empty else self._set_aside(metric, merged.totals))))

    def _set_aside(self, metric: str, totals: Totals) -> list[str]:
        count = 1 if totals.texts is None else 1 + totals.held_bytes // min(_PART_BYTES, self._most)
        parts = {secrets.token_hex(8): self._file.put(totals.part(number, count)) for number in range(count)}
        self._by_metric.setdefault(metric, {}).update(parts)
        return list(parts)

    def hand_over(self, metric: str, name: str) -> Totals | None:
        """Only once. The file goes with its last part."""
        self._file = self._room.new_file()
        kept = self._by_metric.get(metric, {}).pop(name, None)
        return kept.get() if kept else None
