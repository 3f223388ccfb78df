"""One stream's releases as server-sent events. Each subscriber has its own cursor, so none waits for another."""

from __future__ import annotations

import asyncio
import contextlib
import threading
from collections.abc import AsyncIterator, Awaitable, Callable

import anyio.to_thread

from stream_dp.errors import ServiceError
from stream_dp.server.read_turns import ReadTurns
from stream_dp.store.ledger.releases import ReleaseStore, summary_of

_HEARTBEAT_SECONDS = 10
# Below the timeout on Redis's replies.
_BLOCK_SECONDS = 4
_RECENT_BYTES = 32 * 2**20
_RECENT_RELEASES = 256
# Sent in slices, so that a subscriber who stops reading holds a slice in our buffers and not a release.
_SLICE = 2**18

Conversion = Callable[[list[bytes]], Awaitable[list[bytes]]]


def _event(sequence: int, document: bytes) -> bytes:
    return b"id: %d\ndata: %s\n\n" % (sequence, document)


class Feed:
    """A thread waits on Redis for all subscribers, and keeps the latest releases for those who are up to date."""

    def __init__(self, store: ReleaseStore, turns: ReadTurns) -> None:
        self._store = store
        self._turns = turns
        self._recent: dict[int, tuple[str, bytes]] = {}
        self._latest = store.latest()
        self._news = asyncio.Event()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._closed = threading.Event()

    def close(self) -> None:
        """End every subscription. Clients resume from their last id."""
        self._closed.set()
        self._wake()

    def _wake(self) -> None:
        def wake() -> None:
            self._news.set()
            self._news = asyncio.Event()

        if self._loop is not None:
            with contextlib.suppress(RuntimeError):
                self._loop.call_soon_threadsafe(wake)

    def _watch(self) -> None:
        while not self._closed.is_set():
            try:
                self._latest = max(self._latest, self._store.latest() - _RECENT_RELEASES)
                for sequence, document in self._store.page(self._latest, _RECENT_RELEASES).releases:
                    self._keep(sequence, document)
                self._store.wait(self._latest, _BLOCK_SECONDS)
            except ServiceError:
                self._closed.wait(0.5)

    def _keep(self, sequence: int, document: bytes) -> None:
        recent = self._recent
        recent[sequence] = summary_of(document).metric, _event(sequence, document)
        while len(recent) > 1 and (
            len(recent) > _RECENT_RELEASES or sum(len(event) for _, event in recent.values()) > _RECENT_BYTES
        ):
            del recent[next(iter(recent))]
        self._latest = sequence
        self._wake()

    async def events(
        self, after: int, metric: str | None, convert: Conversion | None = None
    ) -> AsyncIterator[bytes | memoryview]:
        """`convert` gives what to send in place of each stored document."""
        if self._loop is None:
            self._loop = asyncio.get_running_loop()
            threading.Thread(target=self._watch, name="feed", daemon=True).start()
        yield b"retry: 1000\n\n"
        while not self._closed.is_set():
            news, latest = self._news, self._latest
            if after >= latest:
                try:
                    await asyncio.wait_for(news.wait(), _HEARTBEAT_SECONDS)
                except TimeoutError:
                    yield b":\n\n"
                continue
            if convert is None and (kept := self._recent.get(after + 1)):
                after, events = after + 1, [kept[1]] if metric in (None, kept[0]) else []
            else:
                try:
                    async with self._turns.turn():
                        page = await anyio.to_thread.run_sync(self._store.page, after, 100, metric)
                    documents = [document for _, document in page.releases]
                    documents = await convert(documents) if convert and documents else documents
                except ServiceError:
                    return
                events = [_event(sequence, each) for (sequence, _), each in zip(page.releases, documents, strict=True)]
                last = page.releases[-1][0] if page.releases else after
                after = last if page.more else max(last, latest)
            for event in events:
                for start in range(0, len(event), _SLICE):
                    yield memoryview(event)[start : start + _SLICE]
