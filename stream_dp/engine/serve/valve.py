"""Shuts senders out before the shards run out of room. Events are never dropped: one user could crowd out another.

What the shards hold is known only after they have read it, and a log grows meanwhile, also while nobody watches. So
every append adds its *weight* to the log's: the most memory that its events could take. The log refuses appends once it
weighs as much as its *ceiling*, which is what the shards have read plus the stream's part of the memory that
they have free. So one append can pass the ceiling, and none may weigh more than the shards keep back for releases.
"""

from __future__ import annotations

from collections.abc import Sequence

from stream_dp.engine.limits import Limits
from stream_dp.engine.serve.log_shard import ShardStatus
from stream_dp.store.log.log import Log

# An event takes at least its user's hash in the log.
_LEAST_EVENT_BYTES = 8
# A ceiling is written again once it has moved by this part of the free memory.
_WORTH_A_WRITE = 1 / 16


def _heaviest(room: int) -> int:
    return room // 2


class Valve:
    """For one term of a stream's lease."""

    def __init__(self, logs: Sequence[Log], epoch: int, limits: Limits, metrics: int, streams: int) -> None:
        """So many `streams` share the shards' memory."""
        self._logs, self._epoch, self._limits, self._metrics = logs, epoch, limits, metrics
        self._full: bool | None = None
        self._ceilings: dict[str, int] = {}
        self._streams, self._is_open = streams, False

    def open(self, room: int) -> None:
        """Senders do not wait for the shards to start, so a new log gets a ceiling before those have said anything.

        `room` is what all the shards' open windows are likely to have.
        """
        for log in () if self._is_open else self._logs:
            log.set_ceiling(self._epoch, room // self._streams // len(self._logs), _heaviest(room), replace=False)
        self._is_open = True

    def set_by(self, statuses: Sequence[ShardStatus]) -> bool:
        """Returns whether a shard is full."""
        full = any(map(self._is_full, statuses))
        if all(status.weighed for status in statuses):
            self._move_ceilings(statuses)
        if full != self._full:
            # A fault halfway through leaves it unknown which logs were told.
            self._full = None
            for log in self._logs:
                log.mark_full(self._epoch, full)
            self._full = full
        return full

    def _is_full(self, status: ShardStatus) -> bool:
        """An event is logged once, but may make a cell in every metric. So log that is still unread counts too."""
        coming = max(status.lag * self._metrics - self._limits.backlog_bytes, 0) // _LEAST_EVENT_BYTES
        return status.cells + coming >= self._limits.cells or status.free_bytes <= 0

    def _move_ceilings(self, statuses: Sequence[ShardStatus]) -> None:
        """Users are spread evenly over the shards, and requests over the logs."""
        free = max(min(status.free_bytes for status in statuses) * len(statuses) // self._streams // len(self._logs), 1)
        heaviest = _heaviest(sum(status.room_bytes for status in statuses))
        for number, log in enumerate(self._logs):
            ceiling = min(status.weighed[number] for status in statuses) + free
            written = self._ceilings.pop(log.id, None)
            if written is None or abs(ceiling - written) > _WORTH_A_WRITE * free:
                log.set_ceiling(self._epoch, written := ceiling, heaviest)
            self._ceilings[log.id] = written
