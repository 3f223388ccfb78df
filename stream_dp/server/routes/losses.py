"""Privacy reviewers."""

from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse

from stream_dp.reports.losses import losses
from stream_dp.server.context import Context


def routes(context: Context) -> APIRouter:
    router = context.router("read")

    @router.get("/v1/losses")
    def combined_losses(request: Request) -> JSONResponse:
        """Each budget's loss over any span of one period's length, and the loss over all budgets together."""
        return JSONResponse(losses(context.service.ledger, context.budgets(request)))

    return router
