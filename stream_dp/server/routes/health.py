"""Load balancers and supervisors. These need no token, and so give no names or figures."""

from fastapi import APIRouter

from stream_dp.errors import ServiceError, UnavailableError
from stream_dp.server.context import Context


def routes(context: Context) -> APIRouter:
    router = APIRouter(tags=["health"])

    @router.head("/healthz", include_in_schema=False)
    @router.get("/healthz")
    async def alive() -> dict[str, str]:
        """The process is running."""
        return {"status": "ok"}

    @router.head("/readyz", include_in_schema=False)
    @router.get("/readyz")
    def ready() -> dict[str, str]:
        """The process can take events: the ledger and every log answer and have room, and it is not shutting down."""
        if context.draining:
            raise UnavailableError("the service is shutting down")
        try:
            context.service.ledger.read([])
            for stream in context.service.streams.values():
                for log in stream.logs:
                    log.state()
            shortage = context.service.capacity.read().shortage
        except ServiceError:
            raise UnavailableError("the ledger or a log cannot be used; see the service's own output") from None
        if shortage:
            raise UnavailableError(shortage)
        return {"status": "ready"}

    return router
