"""The estimates of a stream's stored releases. What is kept in memory saves time, and never changes an answer."""

from __future__ import annotations

from dataclasses import dataclass, field

import msgspec

from stream_dp.analysis.estimates.cadence import Cadence
from stream_dp.analysis.estimates.estimator import Estimator
from stream_dp.release import Release
from stream_dp.reports.saved_estimators import SavedEstimators
from stream_dp.spec.times import parse_instant
from stream_dp.store.ledger.releases import ReleaseStore

_KEPT_BYTES = 32 * 2**20
# For each metric: one for those who follow the latest window, and one for someone who reads the past.
_CURSORS = 2


class _Heading(msgspec.Struct, omit_defaults=True):
    """A release without its numbers, which take far longer to read."""

    metric: str
    start: str
    end: str
    every: str | None = None


@dataclass
class _Cursor:
    """An estimator, and the windows that it has been given."""

    estimator: Estimator = field(default_factory=Estimator)
    windows: list[int] = field(default_factory=list)


class StoredEstimates:
    """Fastest when each metric's windows are asked for in order. It is for one thread at a time."""

    def __init__(self, store: ReleaseStore, saved: SavedEstimators | None = None) -> None:
        self._store, self._saved = store, saved
        self._cursors: dict[str, list[_Cursor]] = {}
        self._answers: dict[tuple[int, int], bytes] = {}
        self._size = 0

    def of(self, document: bytes) -> bytes:
        """The estimate of a stored release, from it and the stored releases of earlier windows."""
        heading = Release(msgspec.to_builtins(msgspec.json.decode(document, type=_Heading)))
        grid, end = self._store.grid(heading.metric), parse_instant(heading.end_text)
        since = Cadence.of(heading).history_start(end)
        window = grid.index(end - 1)
        first = grid.index(max(since, grid.origin + 1) - 1)
        history = self._store.released_windows(heading.metric, range(first, window + 1))
        # A release is never taken back, so their number tells whether an earlier window has been filled in since.
        identity = history.pop(window), len(history)
        if identity in self._answers:
            return self._answers[identity]
        cursor = self._caught_up(heading.metric, first, history)
        answer = msgspec.json.encode(cursor.estimator.add(Release.from_json(document)).to_dict())
        cursor.windows = [*sorted(history), window]
        self._cursors[heading.metric].append(cursor)
        self._answers[identity], self._size = answer, self._size + len(answer)
        while self._size > _KEPT_BYTES and len(self._answers) > 1:
            self._size -= len(self._answers.pop(next(iter(self._answers))))
        return answer

    def _caught_up(self, metric: str, first: int, history: dict[int, int]) -> _Cursor:
        """A cursor that has been given all of the history.

        It is saved as it stands before the first window that is asked for, since the next run may ask for that again.
        """
        saved = None if metric in self._cursors else self._saved
        if saved and (found := saved.load(metric, history)):
            self._cursors[metric] = [_Cursor(*found)]
        cursor = self._take_cursor(metric, first, sorted(history))
        unlearnt = sorted(history)[len(cursor.windows) :]
        for earlier in unlearnt:
            cursor.estimator.learn(Release.from_json(self._store.get(history[earlier])))
        if saved and unlearnt:
            saved.save(metric, cursor.estimator, history)
        return cursor

    def _take_cursor(self, metric: str, first: int, wanted: list[int]) -> _Cursor:
        """The one that is furthest along these windows, or a new one in place of the one unused for longest."""
        cursors, best = self._cursors.setdefault(metric, []), None
        done: list[int] = []
        for cursor in cursors:
            given = [window for window in cursor.windows if window >= first]
            if len(given) > len(done) and given == wanted[: len(given)]:
                best, done = cursor, given
        cursors[:] = [cursor for cursor in cursors if cursor is not best][1 - _CURSORS :]
        return _Cursor(best.estimator, done) if best else _Cursor()
