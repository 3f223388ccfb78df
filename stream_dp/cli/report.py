"""`stream-dp report`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from stream_dp.cli import options, terminal
from stream_dp.errors import ServiceError


def report(
    spec: Annotated[Path, typer.Argument(metavar="SPEC", help="A stream's TOML file.")],
    state: options.State = None,
    redis: options.Redis = None,
    assume_durable: options.AssumeDurable = False,
) -> None:
    """Write the guarantee in plain words, as Markdown for a privacy reviewer. Reads no data and spends nothing."""
    from stream_dp.analysis.privacy_report import privacy_report
    from stream_dp.reports.budgets import budget_names
    from stream_dp.reports.losses import scheduled_budgets
    from stream_dp.spec.load import load_spec

    checked, location, in_ledger = load_spec(spec), options.location(state, redis, False, None, assume_durable), []
    if not (location.is_unused or location.in_memory):
        try:
            with location.open() as ledger:
                in_ledger = scheduled_budgets(ledger, budget_names(ledger))
        except ServiceError as error:
            terminal.say(f"warning: the ledger's other budgets are left out of this report: {error}", "yellow")
    print(privacy_report(checked, in_ledger), end="")
