"""The order in which one process's streams release, where they share a budget.

The ledger decides that order (`stream_ahead`). This only spares each of many streams from asking it again and again
while the ones before it are still at work.
"""

from __future__ import annotations

import threading

_PATIENCE_SECONDS = 1.0


class Lineup:
    def __init__(self) -> None:
        self._due: dict[str, tuple[str, int]] = {}
        self._changed = threading.Condition()

    def enter(self, stream: str, budget: str, deadline: int) -> None:
        """Say which deadline the stream releases next."""
        with self._changed:
            if self._due.get(stream) != (budget, deadline):
                self._due[stream] = budget, deadline
                self._changed.notify_all()

    def leave(self, stream: str) -> None:
        with self._changed:
            if self._due.pop(stream, None):
                self._changed.notify_all()

    def wait_for_turn(self, stream: str) -> str | None:
        """None once no stream here is due before this one. After a while, one that still is."""
        with self._changed:
            self._changed.wait_for(lambda: self._ahead(stream) is None, _PATIENCE_SECONDS)
            return self._ahead(stream)

    def _ahead(self, stream: str) -> str | None:
        budget, deadline = self._due[stream]
        earlier = (name for name, (own, due) in self._due.items() if own == budget and (due, name) < (deadline, stream))
        return next(earlier, None)
