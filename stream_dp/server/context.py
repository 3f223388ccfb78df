"""What every route is built from."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.security import HTTPBearer
from starlette.types import Scope

from stream_dp.engine.serve.service import ServedStream, Service
from stream_dp.reports.budgets import budget_names
from stream_dp.reports.burn_down import BurnDown
from stream_dp.server.access import Access
from stream_dp.server.admission import AdmissionControl
from stream_dp.server.feed import Feed
from stream_dp.server.heavy import HeavyReads
from stream_dp.server.read_turns import ReadTurns
from stream_dp.server.release_reads import Estimated, ReleaseSource
from stream_dp.server.tokens import Reach, Role

# It only tells /openapi.json that a route takes a token.
_Described = Annotated[object, Depends(HTTPBearer(auto_error=False))]


def reach_of(request: Request) -> Reach:
    """The streams that the caller may know of. A route that lists anything must keep to these."""
    reach: Reach = request.state.reach
    return reach


def _no_such_stream(name: str, known: Iterable[str]) -> HTTPException:
    return HTTPException(404, f"no stream {name[:64]!r} is served here, only {', '.join(known)}")


class Context:
    def __init__(self, service: Service, access: Access) -> None:
        self.service = service
        self.access = access
        self.admission = AdmissionControl(service)
        # The operator has turns of their own, so that readers cannot keep Prometheus out.
        self._turns = {role: ReadTurns(self.admission.has_senders) for role in ("read", "admin")}
        catching_up = ReadTurns(self.admission.has_senders)
        self.feeds = {name: Feed(stream.releases, catching_up) for name, stream in service.streams.items()}
        self.heavy = HeavyReads(in_process=service.ledger.server.in_memory)
        self._estimating = HeavyReads(in_process=service.ledger.server.in_memory, lasting=True)
        self._estimates = {name: Estimated(stream.releases) for name, stream in service.streams.items()}
        self.burn_down = BurnDown(service.ledger)
        self.subscribers = 0
        self.draining = False

    def router(self, role: Role, **options: Any) -> APIRouter:
        """Routes that need a role. To a token, a `stream` in the path or query that it lacks does not exist."""

        async def check(request: Request, _: _Described) -> None:
            request.state.reach = reach = self.access.reach(request.scope, role)
            for name in (request.path_params.get("stream"), *request.query_params.getlist("stream")):
                if name is not None and name not in reach:
                    raise _no_such_stream(name, self.streams(request))

        if turns := self._turns.get(role):
            options["route_class"] = turns.route_class(lambda request: self.access.reach(request.scope, role))
        return APIRouter(dependencies=[Depends(check)], tags=[role], **options)

    def streams(self, request: Request) -> dict[str, ServedStream]:
        """Those that the caller's token reaches."""
        return {name: stream for name, stream in self.service.streams.items() if name in reach_of(request)}

    def budgets(self, request: Request) -> list[str]:
        """The names of those that the caller's token reaches."""
        if reach_of(request).streams is None:
            return budget_names(self.service.ledger)
        return sorted({stream.registration.spec.budget.name for stream in self.streams(request).values()})

    def stream(self, name: str) -> ServedStream:
        if name not in self.service.streams:
            raise _no_such_stream(name, self.service.streams)
        return self.service.streams[name]

    def note_refusal(self, scope: Scope, status: int, cause: str) -> None:
        """Count it if it was a sender's request for a stream that is served."""
        name, _, route = scope["path"].removeprefix("/v1/streams/").partition("/")
        if name in self.service.streams and (scope["method"] == "POST" or route == "input"):
            self.service.streams[name].refusals.note(status, cause)

    def reader(self, estimates: bool) -> HeavyReads:
        """Where work on a `source` must run."""
        return self._estimating if estimates else self.heavy

    def source(self, stream: str, estimates: bool) -> ReleaseSource:
        store = self.stream(stream).releases
        return self._estimates[stream] if estimates else ReleaseSource(store)

    def read(self, work: Callable[[], bytes], estimates: bool, is_quick: bool) -> Response:
        """JSON. A quick read of stored releases is done here, and any other in a child process."""
        if is_quick and not estimates:
            return Response(work(), media_type="application/json")
        return self.reader(estimates).response(work)

    def check_metric(self, stream: str, metric: str | None) -> None:
        served = self.stream(stream)
        if metric not in (None, *served.registration.spec.metrics) and metric not in (
            known := served.releases.metrics()
        ):
            raise HTTPException(404, f"{stream} has no metric {str(metric)[:64]!r}, only {', '.join(known)}")

    def check_budget(self, request: Request, name: str) -> None:
        known = self.budgets(request)
        if name not in known:
            raise HTTPException(404, f"the ledger has no budget {name[:64]!r}, only {', '.join(known)}")

    def drain(self) -> None:
        self.draining = True
        self._estimating.close()
        for feed in self.feeds.values():
            feed.close()
