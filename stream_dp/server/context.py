"""What every route is built from."""

from __future__ import annotations

from typing import Any

from fastapi import APIRouter, Depends, HTTPException

from stream_dp.engine.serve.service import ServedStream, Service
from stream_dp.reports.budgets import budget_names
from stream_dp.reports.burn_down import BurnDown
from stream_dp.server.access import Access, Role
from stream_dp.server.admission import AdmissionControl
from stream_dp.server.feed import Feed


class Context:
    def __init__(self, service: Service, access: Access) -> None:
        self.service = service
        self.access = access
        self.admission = AdmissionControl(service.limits)
        self.feeds = {name: Feed(stream.releases) for name, stream in service.streams.items()}
        self.burn_down = BurnDown(service.ledger)
        self.subscribers = 0
        self.draining = False

    def router(self, role: Role, **options: Any) -> APIRouter:
        """Routes that need a role."""
        return APIRouter(dependencies=[Depends(self.access.require(role))], tags=[role], **options)

    def stream(self, name: str) -> ServedStream:
        if name not in self.service.streams:
            raise HTTPException(404, f"no stream {name[:64]!r} is served here, only {', '.join(self.service.streams)}")
        return self.service.streams[name]

    def check_metric(self, stream: str, metric: str) -> None:
        known = self.stream(stream).releases.metrics()
        if metric not in known:
            raise HTTPException(404, f"{stream} has no metric {metric[:64]!r}, only {', '.join(known)}")

    def check_budget(self, name: str) -> None:
        known = budget_names(self.service.ledger)
        if name not in known:
            raise HTTPException(404, f"the ledger has no budget {name[:64]!r}, only {', '.join(known)}")

    def drain(self) -> None:
        self.draining = True
        for feed in self.feeds.values():
            feed.close()
