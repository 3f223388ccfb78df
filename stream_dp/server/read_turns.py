"""Turns for the reads that run in this process, so that however many readers come, they take little from senders.

Each such read is short, and what is long goes to `heavy`. But a reader can ask again at once, on many connections.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any

from fastapi import Request, Response
from fastapi.routing import APIRoute

from stream_dp.errors import BacklogError

AT_ONCE = 2
PATIENCE_SECONDS = 15.0
# While events are coming in, a turn then stays unused for this many times as long as it was used, up to a limit.
_REST = 4
_LONGEST_REST_SECONDS = 1.0


class ReadTurns:
    def __init__(self, has_senders: Callable[[], bool]) -> None:
        self._has_senders = has_senders
        self._turns = asyncio.Semaphore(AT_ONCE)

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                await self._turns.acquire()
        except TimeoutError:
            raise BacklogError("too many reads are waiting; try again later", 5) from None
        loop = asyncio.get_running_loop()
        began = loop.time()
        try:
            yield
        finally:
            if self._has_senders():
                loop.call_later(min(_REST * (loop.time() - began), _LONGEST_REST_SECONDS), self._turns.release)
            else:
                self._turns.release()

    def route_class(self, may_read: Callable[[Request], object]) -> type[APIRoute]:
        """Routes whose functions run in a turn. Sending the response, however long it is, needs none.

        `may_read` raises for a stranger, who so takes no turn from a reader.
        """
        turn = self.turn

        class Route(APIRoute):
            def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
                handle = super().get_route_handler()

                async def handle_in_turn(request: Request) -> Response:
                    may_read(request)
                    async with turn():
                        return await handle(request)

                return handle_in_turn

        return Route
