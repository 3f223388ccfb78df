"""Deals a run's input out to its shards, and passes each user's events on to the shard that owns the user."""

from __future__ import annotations

import math
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any

from stream_dp.engine.cluster.actors import Actor, first_done, result
from stream_dp.engine.run.file_shard import FileShard, PieceRead
from stream_dp.engine.run.input_check import BadRows
from stream_dp.engine.run.input_files import WholeFile, Work
from stream_dp.ingest.pieces import Piece

_PIECES_IN_FLIGHT = 2


def deal(
    shards: Sequence[Actor[FileShard]], work: Iterable[Work], bad_rows: BadRows
) -> Iterator[tuple[int, PieceRead]]:
    """What became of each piece, with the position of its work, in the order in which they finish.

    Where a bad row stops the run, all the work before that row is still done, since it may have an earlier one.
    """
    queue, at_once, stop_at = enumerate(work), _PIECES_IN_FLIGHT * len(shards), math.inf
    calls: dict[Future[Any], Actor[FileShard]] = {}
    reading: dict[Future[Any], tuple[int, Work]] = {}
    # Whole files with more pieces to come, each with the shard that has it open; and new work that waits for a shard.
    begun: deque[tuple[int, Work, Actor[FileShard]]] = deque()
    upcoming: tuple[int, Work] | None = None

    def least_busy(item: Work) -> Actor[FileShard] | None:
        """A shard has one whole file open at a time, since each holds memory. None if they all have one."""
        with_files = {calls[call] for call, (_, each) in reading.items() if isinstance(each, WholeFile)}
        free = [shard for shard in shards if isinstance(item, Piece) or shard not in with_files]
        return min(free, key=Counter(calls[call] for call in reading).__getitem__, default=None)

    while True:
        # While one shard writes to disk, events that the others read for it must not pile up.
        while len(reading) < at_once and len(calls) < 2 * at_once * len(shards):
            if begun:
                position, item, shard = begun.popleft()
            else:
                upcoming = (upcoming or next(queue, None)) if stop_at == math.inf else None
                if upcoming is None or (chosen := least_busy(upcoming[1])) is None:
                    break
                (position, item), shard, upcoming = upcoming, chosen, None
            if position < stop_at:
                call: Future[Any] = shard.call(FileShard.read, item, bad_rows is BadRows.SKIP_A_FEW)
                calls[call], reading[call] = shard, (position, item)
        if not calls:
            return
        call = first_done(calls)
        outcome = result(shard := calls.pop(call), call)
        if call not in reading:
            continue
        (position, item), (read, *parcels) = reading.pop(call), outcome
        if read.report.errors and bad_rows is BadRows.STOP:
            stop_at = min(stop_at, position)
        if read.has_more:
            begun.append((position, item, shard))
        for owner, parcel in zip(shards, parcels, strict=True):
            if parcel is not None:
                calls[owner.call(FileShard.add, parcel.content)] = owner
        yield position, read
