"""What every route is built from."""

from __future__ import annotations

from typing import Any

from fastapi import APIRouter, Depends, HTTPException

from stream_dp.engine.service import Service, Stream
from stream_dp.server.access import Access, Role
from stream_dp.server.doorway import Doorway
from stream_dp.server.feed import Feed


class Context:
    def __init__(self, service: Service, access: Access) -> None:
        self.service = service
        self.access = access
        self.doorway = Doorway(service.limits)
        self.feeds = {name: Feed(stream.releases) for name, stream in service.streams.items()}
        self.subscribers = 0
        self.draining = False

    def router(self, role: Role, **options: Any) -> APIRouter:
        """Routes that need a role."""
        return APIRouter(dependencies=[Depends(self.access.require(role))], tags=[role], **options)

    def stream(self, name: str) -> Stream:
        if name not in self.service.streams:
            raise HTTPException(404, f"no stream {name[:64]!r} is served here, only {', '.join(self.service.streams)}")
        return self.service.streams[name]

    def drain(self) -> None:
        self.draining = True
        for feed in self.feeds.values():
            feed.close()
