"""Heavy reads, such as roll-ups and downloads, kept off the path of ingest, closing and health checks.

Python runs one thread at a time, so a thread that computes slows every other. Heavy reads therefore run in a few
child processes of low priority. They wait their turn without holding a thread, and end when their client leaves.

The pool is our own because `concurrent.futures` cannot end work that has begun. anyio's can, but it has no worker that
keeps its memory from one read to the next, which estimates need, and it ends an idle worker only at a later read.
"""

from __future__ import annotations

import asyncio
import contextlib
import os
import subprocess
import sys
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from multiprocessing import Pipe
from typing import Any, TypeVar

import anyio.to_thread
from starlette.requests import ClientDisconnect
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from stream_dp.errors import BacklogError, UnavailableError
from stream_dp.server.release_reads import DownloadPage

WORKERS = 2
MAX_WAITING = 64
_IDLE_SECONDS = 300

R = TypeVar("R")


class _Worker:
    """A child process that runs `heavy_worker`."""

    def __init__(self) -> None:
        self._connection, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "stream_dp.server.heavy_worker", str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                pass_fds=[theirs.fileno()],
                process_group=0,
            )
        self.retirement: asyncio.TimerHandle | None = None

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def call(self, work: Callable[[], Any]) -> tuple[Any, Exception | None]:
        try:
            self._connection.send(work)
            answer: tuple[Any, Exception | None] = self._connection.recv()
        except (EOFError, OSError):
            self._process.wait()
            return None, UnavailableError("the process that reads releases was lost; try again, or ask for less")
        return answer

    def kill(self) -> None:
        """Does not wait: on a busy machine a process of low priority is slow even to die."""
        self._process.kill()
        threading.Thread(target=self._process.wait, name="reaper", daemon=True).start()


class HeavyReads:
    """`in_process` is for a ledger in memory, which no other process can read. Its reads run in threads.

    `lasting` is for work that builds on what the last left in memory: there is one worker, and it is never ended
    for being idle, or because a client left.
    """

    def __init__(self, in_process: bool, lasting: bool = False) -> None:
        self._in_process, self._lasting = in_process, lasting
        self._turns = asyncio.Semaphore(1 if lasting else WORKERS)
        self._idle: list[_Worker] = []
        self._waiting = 0

    def response(self, work: Callable[[], bytes], media_type: str = "application/json") -> Response:
        """What a heavy route returns. `work` is a `partial` of a module's function, so that it can be pickled."""
        return _Answer(lambda receive: self._unless_busy(receive, work), media_type)

    def download(self, first: Callable[[], DownloadPage], media_type: str, headers: Mapping[str, str]) -> Response:
        """The same for a long answer. `first` gives one page, and the work for the next page or None.

        A client that reads slowly holds a page and no worker, and other reads get their turn between pages.
        """

        async def pages(receive: Receive) -> AsyncIterator[bytes]:
            content, following = await self._unless_busy(receive, first)
            yield content
            while following is not None:
                content, following = await self._for_client(receive, following)
                yield content

        return _Download(pages, media_type, headers)

    def close(self) -> None:
        for worker in self._idle:
            worker.kill()

    async def _unless_busy(self, receive: Receive, work: Callable[[], R]) -> R:
        if self._waiting >= MAX_WAITING:
            raise BacklogError(f"this process has its limit of {MAX_WAITING} heavy reads waiting; try again later", 5)
        return await self._for_client(receive, work)

    async def _for_client(self, receive: Receive, work: Callable[[], R]) -> R:
        reading, leaving = asyncio.create_task(self.in_turn(work)), asyncio.create_task(_departure(receive))
        self._waiting += 1
        try:
            await asyncio.wait([reading, leaving], return_when=asyncio.FIRST_COMPLETED)
            if not reading.done():
                raise ClientDisconnect
            return reading.result()
        finally:
            self._waiting -= 1
            reading.cancel()
            leaving.cancel()

    async def in_turn(self, work: Callable[[], R]) -> R:
        """The result of the work, for a caller that has limits of its own."""
        await self._turns.acquire()
        if self._in_process or self._lasting:
            # Work that is not stopped keeps its turn until it ends.
            task = asyncio.create_task(anyio.to_thread.run_sync(work) if self._in_process else self._in_worker(work))
            task.add_done_callback(lambda _: self._turns.release())
            return await asyncio.shield(task)
        try:
            return await self._in_worker(work)
        finally:
            self._turns.release()

    async def _in_worker(self, work: Callable[[], R]) -> R:
        self._idle = [worker for worker in self._idle if worker.is_alive]
        worker = self._idle.pop() if self._idle else _Worker()
        if worker.retirement:
            worker.retirement.cancel()
        try:
            value, error = await asyncio.to_thread(worker.call, work)
        except BaseException:
            worker.kill()
            raise
        self._idle.append(worker)
        if not self._lasting:
            worker.retirement = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._retire, worker)
        if error is not None:
            raise error
        result: R = value
        return result

    def _retire(self, worker: _Worker) -> None:
        worker.kill()
        self._idle = [each for each in self._idle if each is not worker]


async def _departure(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


class _Answer(Response):
    def __init__(self, content: Callable[[Receive], Awaitable[bytes]], media_type: str) -> None:
        super().__init__(media_type=media_type)
        self._content = content

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with contextlib.suppress(ClientDisconnect):
            await Response(await self._content(receive), media_type=self.media_type)(scope, receive, send)


class _Download(StreamingResponse):
    """Its status waits for the first page, so that a refusal is a proper reply."""

    def __init__(
        self, pages: Callable[[Receive], AsyncIterator[bytes]], media_type: str, headers: Mapping[str, str]
    ) -> None:
        super().__init__((), 200, headers, media_type)
        self._pages = pages

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        pages = self._pages(receive)
        with contextlib.suppress(ClientDisconnect):
            page: bytes | None = await anext(pages)
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            while page is not None:
                await send({"type": "http.response.body", "body": page, "more_body": True})
                page = await anext(pages, None)
            await send({"type": "http.response.body"})
