"""What is kept about users for a metric whose windows overlap.

An event is held once, with the other events of its label (see `labels`). When a window closes, the cells of every
label that counts in it are added up, user by user. They are then exactly the cells that the window would have had
alone, and are bounded in the same way.

Most users return, so each (user, slot) pair is stored once and numbered. A label holds only numbers and amounts.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from stream_dp.privacy.bounding import labels
from stream_dp.privacy.bounding.batch import Batch
from stream_dp.privacy.bounding.cell_table import CellTable
from stream_dp.privacy.bounding.kernels.cells import EVENTS
from stream_dp.privacy.bounding.step_cells import Cells, Packed, Sums, combined
from stream_dp.privacy.bounding.texts import TextIndex, Texts
from stream_dp.privacy.bounding.window_state import Layout, Snapshot, UserCells, only_cells, slots_and_measures

Integers = NDArray[np.int64]

# Events wait unpacked until they make this many numbers, or one for each pair.
_LOOSE_NUMBERS = 2**12
# A packed block's Python objects, in cells.
_BLOCK_CELLS = 8


class RollingState:
    """One metric's cells in all its open windows. Order and batching leave no trace in a window's cells."""

    def __init__(self, layout: Layout, snapshot: Snapshot | None = None) -> None:
        self._layout = layout.while_open
        self._width = 1 + self._layout.bounds.measures
        self._merging = layout.accumulator.merging
        self._loose: defaultdict[int, list[Cells]] = defaultdict(list)
        self._loose_numbers = self._packed_weight = self._shed_at = 0
        # Each of a label's blocks is less than half the size of the one before, so a cell is repacked seldom.
        self._blocks: dict[int, list[Packed]] = {}
        self._has_unused_pairs = False
        self._number(np.empty((0, EVENTS + 1), np.int64), None)
        if snapshot is not None:
            self._restore(snapshot)

    def _number(self, pairs: Integers, texts: Texts | None) -> None:
        self._pairs = CellTable(0, pairs)
        self._keys = TextIndex() if self._layout.metric.discover else None
        if self._keys is not None and texts is not None:
            self._keys.add(texts)

    @property
    def texts(self) -> Texts | None:
        return self._keys.texts if self._keys else None

    @property
    def is_empty(self) -> bool:
        return not self._blocks and not self._loose

    @property
    def weight(self) -> int:
        """In cells of 32 bytes. A pair counts as the cell that it becomes when a window closes."""
        pairs = self._pairs.size * (1 + self._layout.bounds.measures // 4)
        return pairs + self._packed_weight + self._loose_numbers // 4 + (self._keys.bytes // 32 if self._keys else 0)

    @property
    def held_bytes(self) -> int:
        """A pair also counts as the cell that a window makes of it, and keys twice, for a release's copy of them."""
        pairs = self._pairs.held_bytes + 8 * (EVENTS + self._width) * self._pairs.size
        return (
            pairs
            + 32 * self._packed_weight
            + 8 * self._loose_numbers
            + (2 * self._keys.held_bytes if self._keys else 0)
        )

    def add(self, batch: Batch) -> None:
        """Events that have one label."""
        slots, measures = slots_and_measures(self._layout, self._keys, batch)
        pairs = self._pairs.numbers(batch.user.view(np.int64), slots)
        amounts = np.column_stack([np.ones(len(batch), np.int64), measures])
        self._loose[int(batch.window[0])].append(Cells(pairs, amounts))
        self._loose_numbers += amounts.size + len(pairs) + 4 * _BLOCK_CELLS
        if self._loose_numbers > max(_LOOSE_NUMBERS, self._pairs.size):
            self._pack()

    def _pack(self) -> None:
        while self._loose:
            label, parts = self._loose.popitem()
            blocks, size = self._take(label), sum(len(part.pairs) for part in parts)
            while blocks and blocks[-1].size <= 2 * size:
                size += blocks[-1].size
                parts.append(blocks.pop().unpack(self._width))
            self._put(label, [*blocks, Packed.of(combined(parts, self._merging))])
        self._loose_numbers = 0

    def _take(self, label: int) -> list[Packed]:
        blocks = self._blocks.pop(label, [])
        self._packed_weight -= _weight(blocks)
        return blocks

    def _put(self, label: int, blocks: list[Packed]) -> None:
        self._blocks[label] = blocks
        self._packed_weight += _weight(blocks)

    def window(self, window: int) -> Snapshot:
        """The cells of one window."""
        self._pack()
        sums = Sums(self._width, self._pairs.size, self._merging)
        for label, blocks in self._blocks.items():
            for block in blocks if window in labels.windows_of(label, self._layout.metric.steps) else ():
                sums.add(block.unpack(self._width))
        return Snapshot(sums.cells(self._pairs.rows), self.texts)

    def by_label(self) -> Iterator[tuple[int, Snapshot]]:
        """Each label's cells, in the form of a window's, with only their own keys."""
        self._pack()
        for label, blocks in self._blocks.items():
            pairs, amounts = combined([block.unpack(self._width) for block in blocks], self._merging)
            held = Snapshot(np.column_stack([self._pairs.rows[pairs, :EVENTS], amounts]), self.texts)
            everything = np.ones(len(pairs), np.bool_)
            yield label, held if held.texts is None else Snapshot(*only_cells(self._layout, held, everything))

    def forget_before(self, window: int) -> bool:
        """Drop the events that count in no window from this one on. Returns whether there were any."""
        steps = self._layout.metric.steps
        past = {label for label in (*self._blocks, *self._loose) if labels.windows_of(label, steps).stop <= window}
        if past:
            self._pack()
            self._has_unused_pairs = True
        for label in past:
            self._take(label)
        return bool(past)

    def shed(self) -> None:
        """Drop the cells that are past their user's cap within one label, and so in every window that has it."""
        if self._keys is not None and self.weight != self._shed_at:
            self._pack()
            for label in list(self._blocks):
                pairs, amounts = combined([block.unpack(self._width) for block in self._take(label)], self._merging)
                kept = UserCells.of(self._layout, self._pairs.rows[pairs], self.texts).within_cap()
                self._put(label, [Packed.of(Cells(pairs[kept], amounts[kept]))])
                self._has_unused_pairs |= not kept.all()
        self._drop_unused_pairs()
        self._shed_at = self.weight

    def _drop_unused_pairs(self) -> None:
        if not self._has_unused_pairs:
            return
        self._pack()
        used = np.zeros(self._pairs.size, np.bool_)
        for blocks in self._blocks.values():
            for block in blocks:
                used[block.unpack(self._width).pairs] = True
        numbers = np.cumsum(used) - 1
        for label in () if used.all() else list(self._blocks):
            unpacked = (block.unpack(self._width) for block in self._take(label))
            self._put(label, [Packed.of(Cells(numbers[pairs], amounts)) for pairs, amounts in unpacked])
        if (texts := self.texts) is None:
            self._number(self._pairs.rows[used], None)
        else:
            self._number(*only_cells(self._layout, Snapshot(self._pairs.rows, texts), used))
        self._has_unused_pairs = False

    def snapshot(self) -> Snapshot:
        """One column of words: two counts, each pair, each block's label, size and length, and the blocks' bytes.

        It holds no user or key whose events have all been forgotten.
        """
        self._pack()
        self._drop_unused_pairs()
        blocks = [(label, block) for label, own in self._blocks.items() for block in own]
        heads = np.array([(label, block.size, len(block.data)) for label, block in blocks], np.int64)
        data = b"".join(block.data for _, block in blocks)
        words = np.frombuffer(data + bytes(-len(data) % 8), "<i8")
        pairs = self._pairs.rows[:, :EVENTS]
        return Snapshot(
            np.concatenate([[len(pairs), len(heads)], pairs.ravel(), heads.ravel(), words])[:, None], self.texts
        )

    def _restore(self, snapshot: Snapshot) -> None:
        column = snapshot.cells[:, 0]
        _, pairs, heads, words = np.split(column, np.cumsum([2, 2 * column[0], 3 * column[1]]))
        self._number(np.column_stack([pairs.reshape(-1, 2), np.zeros(column[0], np.int64)]), snapshot.texts)
        data, start = words.astype("<i8").tobytes(), 0
        for label, size, length in heads.reshape(-1, 3).tolist():
            self._put(label, [*self._take(label), Packed(size, data[start : start + length])])
            start += length


def _weight(blocks: list[Packed]) -> int:
    return sum(len(block.data) // 32 + _BLOCK_CELLS for block in blocks)
