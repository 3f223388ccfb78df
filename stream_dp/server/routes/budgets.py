"""Readers of budgets."""

from fastapi import APIRouter
from fastapi.responses import JSONResponse

from stream_dp.reports.budgets import budget_statuses
from stream_dp.server.context import Context


def routes(context: Context) -> APIRouter:
    router = context.router("read")

    @router.get("/v1/budgets")
    def list_budgets() -> JSONResponse:
        """Every budget in the ledger: what is spent, by which metric, and when it runs out."""
        return JSONResponse(budget_statuses(context.service.ledger))

    return router
