"""Open windows that can move their cells to disk, and put them together again to close a window."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from stream_dp.engine.memory.key_sample import KeySample
from stream_dp.engine.memory.spill_file import Kept, SpillFile
from stream_dp.privacy.bounding.holding import joined
from stream_dp.privacy.bounding.labels import windows_of
from stream_dp.privacy.bounding.open_windows import OpenWindows
from stream_dp.privacy.bounding.slices import EVERYONE, Slice, bits_to_fit, bytes_to_close, in_slices
from stream_dp.privacy.bounding.window_state import Layout, Snapshot
from stream_dp.spec.revisions import sightings_label


class _Piece(NamedTuple):
    """Some of the cells of a slice's users, in one step of time. A user may have cells in many pieces."""

    users: Slice
    cells: int
    bytes_to_close: int
    kept: Kept[Snapshot]


class SpillingWindows(OpenWindows):
    """For `run`. Once some cells are spilled, all must be before a window is closed."""

    def __init__(
        self, layouts: Mapping[str, Layout], file: SpillFile, most_waiting: int, on_growth: Callable[[], None]
    ) -> None:
        super().__init__(layouts, most_waiting=most_waiting, on_growth=on_growth)
        self._file = file
        # By metric, and then by step. No event of a `run` is overdue, so its label is its step.
        self._pieces: defaultdict[str, defaultdict[int, list[_Piece]]] = defaultdict(lambda: defaultdict(list))

    def spill(self, most_bytes: int, keys: KeySample) -> None:
        """Each piece takes at most about `most_bytes` to close."""
        for metric, step, held in self.take_out():
            layout = self._layouts[metric]
            if layout.metric.discover and not layout.of_sightings and held.texts is not None:
                keys.add(metric, windows_of(step, layout.metric.steps), held.texts)
            bits = bits_to_fit(bytes_to_close(layout, held), most_bytes)
            self._pieces[metric][step] += self._written(layout, held, EVERYONE, bits)

    def _written(self, layout: Layout, held: Snapshot, users: Slice, bits: int) -> list[_Piece]:
        return [
            _Piece(own, len(part.cells), bytes_to_close(layout, part), self._file.put(part))
            for own, part in in_slices(layout, held, users, bits)
            if len(part.cells)
        ]

    def _steps_of(self, metric: str, window: int) -> list[list[_Piece]]:
        """The pieces of each step that counts in the window."""
        by_step = self._pieces.get(metric)
        steps = range(window - self._layouts[metric].metric.steps + 1, window + 1)
        return [by_step[step] for step in steps if step in by_step] if by_step else []

    def holds(self, metric: str, window: int) -> bool:
        return bool(self._steps_of(metric, window)) or super().holds(metric, window)

    def cells_in(self, metric: str, window: int) -> int:
        spilled = sum(piece.cells for pieces in self._steps_of(metric, window) for piece in pieces)
        return spilled + super().cells_in(metric, window)

    def in_slices(self, metric: str, window: int, users: Slice, most_bytes: int) -> Iterator[Snapshot]:
        if not (steps := self._steps_of(metric, window)):
            yield from super().in_slices(metric, window, users, most_bytes)
            return
        assert not super().holds(metric, window)
        layout = self._layouts[metric]
        size = sum(piece.bytes_to_close for pieces in steps for piece in pieces)
        bits = max(bits_to_fit(size, most_bytes), users.bits)
        by_slice = defaultdict(list)
        for pieces in steps:
            # Divided on disk once, so that each slice reads only its own cells, however often it is bounded.
            pieces[:] = [finer for piece in pieces for finer in self._divided(layout, piece, bits)]
            for piece in pieces:
                by_slice[piece.users.at(bits)].append(piece.kept.get)
        for each in users.split(bits):
            yield joined(layout, by_slice[each], most_bytes // 2)

    def _divided(self, layout: Layout, piece: _Piece, bits: int) -> list[_Piece]:
        return [piece] if piece.users.bits >= bits else self._written(layout, piece.kept.get(), piece.users, bits)

    def forget(self, metric: str, window: int) -> bool:
        first_step = window - self._layouts[metric].metric.steps + 1
        labels = [label for label in (metric, sightings_label(metric)) if label in self._pieces]
        forgotten = [self._pieces[label].pop(first_step, None) for label in labels]
        return super().forget(metric, window) or any(forgotten)
