"""Reads a stream's releases, exactly as they were stored, from Redis or from the files that they were moved to."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass

import msgspec

from stream_dp.errors import LedgerError
from stream_dp.privacy.schedule import Grid
from stream_dp.spec.times import Span, parse_instant
from stream_dp.store.keys import BudgetKeys, StreamKeys
from stream_dp.store.ledger.accounts import with_prefix
from stream_dp.store.ledger.ledger import Ledger
from stream_dp.store.storage.files import Pointer

# A page ends early once it is this large, though it always holds one release.
PAGE_BYTES = 8 * 2**20


class MissingReleaseError(LedgerError):
    """Redis has neither the release nor a pointer to it."""


class Summary(msgspec.Struct):
    """What a release is about, without its numbers."""

    metric: str
    status: str


def summary_of(document: bytes) -> Summary:
    return msgspec.json.decode(document, type=Summary)


@dataclass(frozen=True)
class ReleasePage:
    """(sequence, JSON) pairs. `more` says whether later releases are there already."""

    releases: list[tuple[int, bytes]]
    more: bool


class ReleaseStore:
    def __init__(self, ledger: Ledger, stream: str) -> None:
        self._ledger = ledger
        self._keys = StreamKeys(stream)
        self._last_file: dict[int, bytes] = {}

    def metrics(self) -> list[str]:
        """Every metric that the stream has had. Empty if the ledger does not know the stream."""
        return sorted(with_prefix(self._ledger.read([self._keys.stream])[0], "metric:"))

    def grid(self, metric: str) -> Grid:
        """The steps with which a metric's windows end, from its pinned definition."""
        [stored] = self._ledger.read([self._keys.stream])
        stream, pin = json.loads(stored["pin"]), json.loads(stored[f"metric:{metric}"])
        [budget] = self._ledger.read([BudgetKeys(stream["budget"]).budget])
        step = Span.parse(pin.get("every", pin["window"]))
        periods = json.loads(budget["pin"])
        origin = parse_instant(pin.get("start", periods["start"]))
        return Grid(origin, step, stream["timezone"], "keeps_midnight" in periods)

    def latest(self) -> int:
        return int(self._ledger.read([self._keys.stream])[0].get("sequence", 0))

    def get(self, sequence: int) -> bytes:
        if (kept := self._last_file.get(sequence)) is not None:
            return kept
        with self._ledger.server.commands() as client:
            found = client.xrange(self._keys.releases, f"{sequence}-0", f"{sequence}-0")
        if not found:
            return self._archived(sequence)
        document: bytes = found[0][1].get(b"release", b"")
        return document

    def _archived(self, sequence: int) -> bytes:
        with self._ledger.server.commands() as client:
            files = client.zrangebyscore(self._keys.release_files, sequence, "+inf", 0, 1, withscores=True)
        for stored, last in files:
            content = self._ledger.require_storage().releases(self._keys.name).read(Pointer.decode(stored))
            lines = content.split(b"\n")[:-1]
            documents = dict(enumerate(lines, start=int(last) + 1 - len(lines)))
            # Readers go in order, so the file is kept, unless it is a single release, which could be of any size.
            self._last_file = documents if len(documents) > 1 else {}
            if sequence in documents:
                return documents[sequence]
        raise MissingReleaseError(f"release {sequence} of {self._keys.name} is missing from the ledger")

    def held(self) -> int:
        """How many releases Redis holds or has moved to files. In a sound ledger that is `latest`."""
        with self._ledger.server.commands() as client:
            recent, archived = client.pipeline().xlen(self._keys.releases).hget(self._keys.stream, "archived").execute()
        return int(recent) + int(archived or 0)

    def sequences(self, after: int, count: int, metric: str | None = None) -> list[int]:
        """Those of the next releases, of one metric or of all."""
        latest = self.latest()
        if metric is None:
            return list(range(after + 1, min(latest, after + count) + 1))
        with self._ledger.server.commands() as client:
            return list(map(int, client.zrangebyscore(self._keys.by_sequence(metric), after + 1, latest, 0, count)))

    def page(self, after: int, limit: int, metric: str | None = None) -> ReleasePage:
        wanted = self.sequences(after, limit + 1, metric)
        releases, size = [], 0
        for sequence in wanted[:limit]:
            releases.append((sequence, self.get(sequence)))
            size += len(releases[-1][1])
            if size > PAGE_BYTES:
                break
        return ReleasePage(releases, len(releases) < len(wanted))

    def all(self, metric: str | None = None, after: int = 0) -> Iterator[bytes]:
        while True:
            page = self.page(after, 1000, metric)
            yield from (document for _, document in page.releases)
            if not page.more:
                return
            after = page.releases[-1][0]

    def last_sequences(self, metric: str, count: int) -> list[int]:
        """Those of the metric's latest windows, oldest first."""
        with self._ledger.server.commands() as client:
            return list(map(int, client.zrange(self._keys.by_window(metric), -count, -1)))

    def through(self, metric: str) -> int:
        """One past the metric's latest released window, or 0."""
        with self._ledger.server.commands() as client:
            latest = client.zrange(self._keys.by_window(metric), -1, -1, withscores=True)
        return int(latest[0][1]) + 1 if latest else 0

    def released_windows(self, metric: str, windows: range) -> dict[int, int]:
        """The sequence number of each of these windows that has a release."""
        with self._ledger.server.commands() as client:
            index = self._keys.by_window(metric)
            found = client.zrangebyscore(index, windows.start, windows.stop - 1, withscores=True)
        return {int(window): int(sequence) for sequence, window in found}

    def wait(self, after: int, seconds: float) -> None:
        """Return once there is a release after this one, or the time is up."""
        with self._ledger.server.commands() as client:
            client.xread({self._keys.releases: f"{after}-0"}, count=1, block=int(seconds * 1000))
