"""Readers of budgets."""

from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse

from stream_dp.reports.budgets import budget_status
from stream_dp.server.context import Context, reach_of


def routes(context: Context) -> APIRouter:
    router = context.router("read")

    @router.get("/v1/budgets")
    def list_budgets(request: Request) -> JSONResponse:
        """Every budget that the token reaches: what is spent, by which metric, and when it runs out."""
        ledger, streams = context.service.ledger, reach_of(request).streams
        return JSONResponse([budget_status(ledger, name, streams) for name in context.budgets(request)])

    return router
