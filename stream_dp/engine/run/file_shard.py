"""A shard of `run`. It reads pieces of the input, keeps its own users and hands on the others."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from stream_dp.engine.cluster.actors import Parcel
from stream_dp.engine.cluster.shard import Shard
from stream_dp.engine.memory.key_sample import KeySample, TotalsEstimate
from stream_dp.engine.memory.limit import MemoryLimit
from stream_dp.engine.memory.room import Room
from stream_dp.engine.memory.windows import SpillingWindows
from stream_dp.engine.run.input_files import WholeFile, Work
from stream_dp.engine.warm_up import warm_up
from stream_dp.errors import InputTooLargeError
from stream_dp.ingest.census import Census
from stream_dp.ingest.events import EventReader
from stream_dp.ingest.pieces import Piece
from stream_dp.ingest.report import Report
from stream_dp.ingest.rows import read_pieces
from stream_dp.ingest.timing import Admission
from stream_dp.privacy.bounding.event_table import EventTable
from stream_dp.privacy.bounding.open_windows import WAITING_NUMBERS, OpenWindows, layouts_of
from stream_dp.privacy.bounding.parts import total_width
from stream_dp.privacy.bounding.window_state import Layout
from stream_dp.privacy.schedule import Schedule
from stream_dp.spec.model import Spec

# Unless shedding frees this much of the room, it would soon be needed again.
_FULL_AFTER_SHEDDING = 0.75

# Tables, each with its partition.
Events = list[tuple[int, EventTable]]


@dataclass(frozen=True)
class PieceRead:
    """`source` and `size` are the piece's. A whole file `has_more` until its last piece."""

    report: Report
    source: str = ""
    size: int = 0
    has_more: bool = False


def _partitions_a_shard(layouts: Mapping[str, Layout], length: int, shards: int) -> int:
    """Split a shard's users into partitions small enough that bounding one stays within the processor's cache.

    Short windows are small already, and need fewer. So do large releases, since each partition has its own totals
    and its own copy of the discovered keys.
    """
    return max(
        1,
        min(
            min(
                32 * layout.metric.window.typical // (length * shards),
                4 if layout.metric.discover else 2**22 // (layout.keys * total_width(layout.parts)),
            )
            for layout in layouts.values()
        ),
    )


def _most_waiting(room: Room) -> int:
    """How many numbers of events a shard gathers before it adds them to cells.

    Many at once find their window's table in the processor's cache. They take up to a 16th of the windows' room.
    """
    return min(max(room.windows.size // 16 // 8, WAITING_NUMBERS), 16 * WAITING_NUMBERS)


def _span(spec: Spec, name: str, admission: Admission) -> tuple[int, int]:
    """The start and end of a metric's whole windows. Rows of a window that the range cuts through are not kept."""
    schedule = Schedule.of(spec, name)
    windows = schedule.within(admission.start, admission.end)
    return schedule.start(windows.start), schedule.end(windows.stop - 1)


class FileShard(Shard):
    def __init__(
        self, spec: Spec, secret: bytes, admission: Admission, place: tuple[int, int], cells: int, memory: MemoryLimit
    ) -> None:
        """`place` is (this shard, how many there are)."""
        self._reader = EventReader(spec, secret)
        self._admission = replace(admission, spans={name: _span(spec, name, admission) for name in spec.metrics})
        self._index, self._shards = place
        self._max_cells = cells
        self._census = Census()
        # The whole file that is open: its number, its next piece, and the rest.
        self._open_file: tuple[int, Piece, Iterator[Piece]] | None = None
        self._layouts = layouts_of(spec, secret)
        each = _partitions_a_shard(self._layouts, admission.end - admission.start, self._shards)
        self._partitions = each * self._shards
        room, self._keys, self._has_spilled = Room(memory.bytes_a_shard()), KeySample(), False
        file, waiting = room.new_file(), _most_waiting(room)
        self._windows = {
            partition: SpillingWindows(self._layouts, file, waiting // each, self._check_size)
            for partition in range(self._index, self._partitions, self._shards)
        }
        super().__init__(self._layouts, self._windows, self._partitions, room)

    def prepare(self) -> None:
        warm_up(self._layouts)

    def read(self, work: Work, count_users: bool = False) -> tuple[PieceRead, *tuple[Parcel[Events] | None, ...]]:
        """Read a piece, or a whole file's next. Returns the `PieceRead`, then a parcel or None for each shard."""
        piece, has_more = self._next_piece(work) if isinstance(work, WholeFile) else (work, False)
        report, census = Report(), self._census if count_users else None
        shares: list[Events] = [[] for _ in range(self._shards)]
        slices = read_pieces([piece] if piece else [], self._reader.fields)
        for table in (table for each in slices for table in self._reader.tables(each, self._admission, report, census)):
            for partition, part in table.by_partition(self._partitions):
                shares[partition % self._shards].append((partition, part))
            self.add(shares[self._index])
            shares[self._index] = []
        read = PieceRead(report, piece.source, piece.size, has_more) if piece else PieceRead(report)
        return read, *(Parcel(share) if share else None for share in shares)

    def _next_piece(self, file: WholeFile) -> tuple[Piece | None, bool]:
        """None if the file has no rows. Also whether another piece follows."""
        piece: Piece | None
        if self._open_file:
            number, piece, pieces = self._open_file
            assert number == file.number
        else:
            piece = next(pieces := file.pieces(), None)
        following = next(pieces, None)
        self._open_file = (file.number, following, pieces) if following else None
        return piece, following is not None

    def census(self) -> Census:
        """Of the pieces that this shard has read with `count_users`."""
        return self._census

    def add(self, share: Events) -> None:
        for partition, table in share:
            self._windows[partition].add_table(table)
        self._check_size()

    def finish(self) -> bool:
        """After the last event. Returns whether memory is short, in which case `spill_the_rest` must follow."""
        for windows in self._windows.values():
            windows.settle()
        self._check_size()
        (totals := TotalsEstimate(self._layouts)).update(self._windows.values())
        return self._has_spilled or self._fullness + totals.size / self._room.windows.size > 1

    def spill_the_rest(self) -> KeySample:
        self._shed()
        self._spill()
        # The memory that the cells leave goes to carried state, unless a release needs it for discovered keys.
        if not any(layout.metric.discover for layout in self._layouts.values()):
            self._room.carried.size += self._room.windows.size
        return self._keys

    @property
    def cells(self) -> int:
        return sum(windows.cells for windows in self._windows.values())

    @property
    def _fullness(self) -> float:
        return sum(windows.held_bytes for windows in self._windows.values()) / self._room.windows.size

    def _shed(self) -> None:
        for windows in self._windows.values():
            windows.shed()

    def _spill(self) -> None:
        self._has_spilled = True
        for windows in self._windows.values():
            windows.spill(self._room.slice_bytes, self._keys)

    def _check_size(self) -> None:
        if self.cells <= self._max_cells and self._fullness <= 1:
            return
        self._shed()
        if self.cells > self._max_cells:
            raise InputTooLargeError(
                f"a shard would hold more than {self._max_cells:,} cells. Run a shorter range, add --shards, "
                "or raise --max-cells. Nothing was spent"
            )
        if self._fullness > _FULL_AFTER_SHEDDING:
            self._spill()

    def _open_windows(self, metric: str, window: int) -> list[OpenWindows]:
        return list(self._windows.values())

    def forget(self, released: Sequence[tuple[str, int]]) -> None:
        for windows, (metric, window) in itertools.product(self._windows.values(), released):
            windows.forget(metric, window)

    def stop(self) -> None:
        self._windows, self._copies, self._open_file = {}, {}, None
