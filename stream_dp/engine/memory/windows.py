"""Open windows that can move their cells to disk, and put them together again to close a window."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

from stream_dp.engine.memory.key_sample import KeySample
from stream_dp.engine.memory.spill_file import SpillFile
from stream_dp.privacy.bounding.holding import joined
from stream_dp.privacy.bounding.labels import windows_of
from stream_dp.privacy.bounding.open_windows import OpenWindows
from stream_dp.privacy.bounding.slices import EVERYONE, Slice, bits_to_fit, bytes_to_close, in_slices
from stream_dp.privacy.bounding.window_state import Layout, Snapshot
from stream_dp.spec.revisions import sightings_label

# The list of pieces is on disk too, in blocks of so many steps. A block is read when its first window is asked for.
_BLOCK_STEPS = 64
# A step is large if one spill of it fills this part of a slice, and is then expected to grow so many times over.
_LARGE_STEP, _GROWTH = 1 / 16, 3


class _Piece(NamedTuple):
    """Some of the cells of a slice's users, in one step of time. A user may have cells in many pieces."""

    users: Slice
    cells: int
    bytes_to_close: int
    offset: int


class SpillingWindows(OpenWindows):
    """For `run`. Once some cells are spilled, all must be before a window is closed."""

    def __init__(
        self, layouts: Mapping[str, Layout], file: SpillFile, most_waiting: int, on_growth: Callable[[], None]
    ) -> None:
        super().__init__(layouts, most_waiting=most_waiting, on_growth=on_growth)
        self._file = file
        # By metric and step, and by metric and block. No event of a `run` is overdue, so its label is its step.
        self._pieces: dict[tuple[str, int], list[_Piece]] = {}
        self._lists: defaultdict[tuple[str, int], list[int]] = defaultdict(list)
        # What each large step's pieces so far take to close.
        self._spilled: dict[tuple[str, int], int] = {}

    def spill(self, most_bytes: int, keys: KeySample) -> None:
        """Each piece takes at most about `most_bytes` to close."""
        blocks = defaultdict[tuple[str, int], list[tuple[int, _Piece]]](list)
        for metric, step, held in self.take_out():
            layout = self._layouts[metric]
            if layout.discovers_keys and held.texts is not None:
                keys.add(metric, windows_of(step, layout.metric.steps), held.texts, layout.bytes_a_key)
            bits = self._bits_to_spill(metric, step, bytes_to_close(layout, held), most_bytes)
            blocks[metric, step // _BLOCK_STEPS] += (
                (step, each) for each in self._written(layout, held, EVERYONE, bits)
            )
        for block, pieces in blocks.items():
            self._lists[block].append(self._file.write(pieces))

    def _bits_to_spill(self, metric: str, step: int, size: int, most_bytes: int) -> int:
        """A large step that spills again will likely grow further. Slicing it for that spares dividing it later."""
        before = self._spilled.get((metric, step), 0)
        if size > most_bytes * _LARGE_STEP:
            self._spilled[metric, step] = before + size
        return bits_to_fit(_GROWTH * (before + size) if before else size, most_bytes)

    def _written(self, layout: Layout, held: Snapshot, users: Slice, bits: int) -> list[_Piece]:
        return [
            _Piece(own, len(part.cells), bytes_to_close(layout, part), self._file.write(part))
            for own, part in in_slices(layout, held, users, bits)
            if len(part.cells)
        ]

    def _steps_of(self, metric: str, window: int) -> list[list[_Piece]]:
        """The pieces of each step that counts in the window."""
        if not (self._lists or self._pieces):
            return []
        steps = range(window - self._layouts[metric].metric.steps + 1, window + 1)
        for block in range(steps[0] // _BLOCK_STEPS, steps[-1] // _BLOCK_STEPS + 1):
            for offset in self._lists.pop((metric, block), ()):
                for step, piece in self._file.read(offset):
                    self._pieces.setdefault((metric, step), []).append(piece)
        return [self._pieces[metric, step] for step in steps if (metric, step) in self._pieces]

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
                by_slice[piece.users.at(bits)].append(piece)
        for each in users.split(bits):
            parts = [partial(self._file.read, piece.offset) for piece in by_slice[each]]
            yield joined(layout, parts, sum(piece.cells for piece in by_slice[each]), most_bytes // 2)

    def _divided(self, layout: Layout, piece: _Piece, bits: int) -> list[_Piece]:
        if piece.users.bits >= bits:
            return [piece]
        return self._written(layout, self._file.read(piece.offset), piece.users, bits)

    def forget(self, metric: str, window: int) -> bool:
        first_step = window - self._layouts[metric].metric.steps + 1
        forgotten = [self._pieces.pop((label, first_step), None) for label in (metric, sightings_label(metric))]
        return super().forget(metric, window) or any(forgotten)
