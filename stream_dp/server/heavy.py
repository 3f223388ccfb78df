"""Heavy reads, such as roll-ups and downloads, kept off the path of ingest, closing and health checks.

Python runs one thread at a time, so a thread that computes slows every other. Heavy reads therefore run in a few
child processes of low priority. They wait their turn without holding a thread, and end when their client leaves.
"""

from __future__ import annotations

import asyncio
import contextlib
import os
import subprocess
import sys
from collections.abc import AsyncIterator, Callable
from functools import partial
from multiprocessing import Pipe
from typing import Any, ParamSpec, TypeVar

import anyio.to_thread
from fastapi import HTTPException, Request

from stream_dp.errors import BacklogError, UnavailableError

WORKERS = 2
MAX_WAITING = 64
_IDLE_SECONDS = 300

P = ParamSpec("P")
R = TypeVar("R")
S = TypeVar("S")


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
        self._process.kill()


class HeavyReads:
    """`in_process` is for a ledger in memory, which no other process can read. Its reads run in threads."""

    def __init__(self, in_process: bool) -> None:
        self._in_process = in_process
        self._turns = asyncio.Semaphore(WORKERS)
        self._idle: list[_Worker] = []
        self._waiting = 0

    async def run(self, request: Request, function: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
        """Call a module's function with arguments that can be pickled, unless the client leaves first."""
        if self._waiting >= MAX_WAITING:
            raise BacklogError(f"this process has its limit of {MAX_WAITING} heavy reads waiting; try again later", 5)
        self._waiting += 1
        try:
            return await self._for_client(request, partial(function, *args, **kwargs))
        finally:
            self._waiting -= 1

    async def pages(
        self, request: Request, function: Callable[[S], tuple[bytes, S | None]], state: S
    ) -> AsyncIterator[bytes]:
        """A download. `function` gives one page, and the state for the next or None.

        A client that reads slowly holds a page and no worker, and other reads get their turn between pages.
        """
        following: S | None = state
        with contextlib.suppress(_ClientLeft):
            while following is not None:
                page, following = await self._for_client(request, partial(function, following))
                yield page

    def close(self) -> None:
        for worker in list(self._idle):
            self._retire(worker)

    async def _for_client(self, request: Request, work: Callable[[], R]) -> R:
        reading, leaving = asyncio.create_task(self._in_turn(work)), asyncio.create_task(_departure(request))
        try:
            await asyncio.wait([reading, leaving], return_when=asyncio.FIRST_COMPLETED)
            if not reading.done():
                raise _ClientLeft
            return reading.result()
        finally:
            reading.cancel()
            leaving.cancel()

    async def _in_turn(self, work: Callable[[], R]) -> R:
        await self._turns.acquire()
        if self._in_process:
            # A thread cannot be stopped, so it keeps its turn until it ends.
            thread = asyncio.create_task(anyio.to_thread.run_sync(work))
            thread.add_done_callback(lambda _: self._turns.release())
            return await asyncio.shield(thread)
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
        worker.retirement = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._retire, worker)
        if error is not None:
            raise error
        result: R = value
        return result

    def _retire(self, worker: _Worker) -> None:
        worker.kill()
        self._idle = [each for each in self._idle if each is not worker]


class _ClientLeft(HTTPException):
    def __init__(self) -> None:
        super().__init__(408, "the client left before the answer was ready")


async def _departure(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass
