"""A shard of `serve`. A thread follows the logs of its partitions, and the coordinator asks it for totals."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from stream_dp.engine.cluster.shard import Shard
from stream_dp.engine.memory.key_sample import TotalsEstimate
from stream_dp.engine.memory.room import Room
from stream_dp.engine.serve.partition import Assignment, Partition
from stream_dp.engine.serve.sealer import IDLE_SECONDS
from stream_dp.engine.serve.watch import waking_on_events
from stream_dp.engine.warm_up import warm_up
from stream_dp.errors import UnavailableError
from stream_dp.privacy.bounding.open_windows import OpenWindows, layouts_of
from stream_dp.store.log.log import LogState

# Events gather for this long between readings. With none, the follower sleeps until it is woken.
_GATHER_SECONDS = 0.2
_RETRY_SECONDS = 0.5


@dataclass(frozen=True)
class ShardStatus:
    """`lag` is the bytes of log not yet read. Open windows take `held_bytes`, and may take `free_bytes` more.

    `room_bytes` is for the open windows of all streams in the shard's actor. The figures cover each log at least up to
    its `weight` in `weighed`, which is empty until the shard has caught up.
    """

    cells: int
    lag: int
    held_bytes: int
    free_bytes: int
    room_bytes: int
    weighed: tuple[int, ...]

    def for_the_operator(self) -> dict[str, int]:
        return {name: figure for name, figure in vars(self).items() if name not in ("room_bytes", "weighed")}


class LogShard(Shard):
    def __init__(self, assignment: Assignment, partitions: Sequence[int], room: Room) -> None:
        self._logs = assignment.logs
        self._max_cells = assignment.limits.cells
        layouts = layouts_of(assignment.registration.counted, assignment.registration.secret)
        super().__init__(layouts, partitions, assignment.registration.partitions, room)
        self._claim, self._totals_to_come = room.windows.claim(), TotalsEstimate(layouts)
        # The logs as they were at some moment, which the shard is reading up to; and their weights at the last such.
        self._goal: list[LogState] = []
        self._weighed: tuple[int, ...] = ()
        warm_up(layouts)
        self._partitions = [Partition(assignment, index, layouts) for index in partitions]
        self._first_unreleased: Mapping[str, int] = {}
        self._lag = 0
        self._fault: Exception | None = None
        # `_state` guards the partitions. A call holds `_turn` while it waits for that, which keeps the follower out.
        self._state, self._turn = threading.Lock(), threading.Lock()
        self._stopped, self._wake = threading.Event(), threading.Event()
        self._next_save = 0.0
        self._follower = threading.Thread(target=self._follow, name="follower", daemon=True)
        self._follower.start()

    def _follow(self) -> None:
        with waking_on_events(self._logs, self._wake, _GATHER_SECONDS):
            while not self._stopped.is_set():
                self._wake.clear()
                try:
                    self._step()
                except UnavailableError:
                    self._stopped.wait(_RETRY_SECONDS)
                    continue
                except Exception as error:
                    self._fault = error
                    return
                if not self._lag and not self._stopped.wait(_GATHER_SECONDS):
                    self._wake.wait(_RETRY_SECONDS if time.monotonic() < self._next_save else IDLE_SECONDS)

    def _log_states(self) -> list[LogState]:
        return [log.state_after({each.index: each.offset(log) for each in self._partitions}) for log in self._logs]

    def _step(self) -> None:
        states, lag = self._log_states(), 0
        heads = [state.heads for state in states]
        for partition in self._partitions:
            with self._turn:
                pass
            with self._state, self._failing_for_good():
                for log, head in zip(self._logs, heads, strict=True):
                    if head[partition.index] > partition.offset(log):
                        partition.read(log, head[partition.index])
                    lag += max(head[partition.index] - partition.offset(log), 0)
                partition.forget_before(self._first_unreleased)
                self._maintain(partition)
        self._lag = lag
        with self._turn, self._state:
            self._weigh()
        self._goal = states if not (lag and self._goal) else self._goal
        if self._has_reached(self._goal):
            self._weighed, self._goal = tuple(state.weight for state in self._goal), []

    def _weigh(self) -> None:
        """Only while `_state` is held."""
        windows = [partition.windows for partition in self._partitions]
        self._totals_to_come.update(windows)
        self._claim.size = sum(each.held_bytes for each in windows) + self._totals_to_come.size

    def _has_reached(self, states: Sequence[LogState]) -> bool:
        logs = zip(self._logs, states, strict=True)
        return all(each.offset(log) >= state.heads[each.index] for log, state in logs for each in self._partitions)

    def _maintain(self, partition: Partition) -> None:
        """Storage can be away while Redis is not. The shard then goes on reading, so that windows close on time."""
        if time.monotonic() >= self._next_save:
            try:
                partition.maintain()
            except UnavailableError:
                self._next_save = time.monotonic() + _RETRY_SECONDS

    def _check(self) -> None:
        if self._fault is not None:
            raise self._fault

    @contextmanager
    def _failing_for_good(self) -> Iterator[None]:
        """After a fault halfway through some entries, nobody may read them again, or store what they left."""
        self._check()
        try:
            yield
        except UnavailableError:
            raise
        except Exception as error:
            self._fault = error
            raise

    def status(self, first_unreleased: Mapping[str, int]) -> ShardStatus:
        """Also learns which windows are released, and so may be forgotten."""
        self._check()
        if first_unreleased != self._first_unreleased:
            self._first_unreleased = first_unreleased
            self._wake.set()
        weighed = self._weighed
        if self._cells() >= self._max_cells or self._room.free_for(self._claim) <= 0:
            with self._turn, self._state:
                for partition in self._partitions:
                    partition.windows.shed()
                self._weigh()
        held, free = self._claim.size, self._room.free_for(self._claim)
        return ShardStatus(self._cells(), self._lag, held, free, self._room.windows.size, weighed)

    def _cells(self) -> int:
        return sum(partition.windows.cells for partition in self._partitions)

    @contextmanager
    def _holding(self, metric: str, window: int) -> Iterator[None]:
        """Reads every log up to the window's seal, and keeps out the follower, which may go back to a checkpoint."""
        with self._turn, self._state:
            with self._failing_for_good():
                if not all(each.is_sealed(log, metric, window) for each in self._partitions for log in self._logs):
                    self._read_to_seal(metric, window)
                for partition in self._partitions:
                    partition.windows.settle()
            yield

    def _read_to_seal(self, metric: str, window: int) -> None:
        heads = [state.heads for state in self._log_states()]
        for partition in self._partitions:
            while behind := [
                (log, head[partition.index])
                for log, head in zip(self._logs, heads, strict=True)
                if not partition.is_sealed(log, metric, window)
            ]:
                partition.read(*behind[0])

    def _open_windows(self, metric: str, window: int) -> list[OpenWindows]:
        return [partition.windows for partition in self._partitions]

    def stop(self) -> None:
        self._stopped.set()
        self._wake.set()
        self._follower.join()
        self._copies, self._claim.size = {}, 0
