"""Auditors, and charts of what was spent."""

from functools import partial
from itertools import islice
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import JSONResponse

from stream_dp.reports.verification import verify_budget
from stream_dp.server.context import Context, reach_of
from stream_dp.server.release_reads import as_json
from stream_dp.store.ledger.charges import PAGE, charges_after, statement_line


def routes(context: Context) -> APIRouter:
    read, admin = (context.router(role, prefix="/v1/budgets/{name}") for role in ("read", "admin"))

    @read.get("/spending")
    def burn_down(request: Request, name: str) -> JSONResponse:
        """Each metric's running spend in the current period, and the ε of the same releases under each rule."""
        context.check_budget(request, name)
        return JSONResponse(context.burn_down.chart(name, reach_of(request)))

    @read.get("/charges")
    def list_charges(request: Request, name: str, after: Annotated[int, Query(ge=0, lt=2**53)] = 0) -> JSONResponse:
        """A page of charges, oldest first. `next` is the `after` of the next page, or null at the end."""
        context.check_budget(request, name)
        charges = list(islice(charges_after(context.service.ledger, name, after), PAGE))
        lines = [statement_line(name, charge) for charge in charges if charge.stream in reach_of(request)]
        return JSONResponse({"charges": lines, "next": charges[-1].number if len(charges) == PAGE else None})

    # It shows nothing secret, but it reads every release there is, which a reader should not be able to set off.
    @admin.get("/verification")
    def verify(request: Request, name: str) -> Response:
        """Recompute the spend from the noise in the stored releases, and say whether the ledger agrees."""
        context.check_budget(request, name)
        return context.heavy.response(partial(as_json, verify_budget, context.service.ledger, name))

    router = APIRouter()
    router.include_router(read)
    router.include_router(admin)
    return router
