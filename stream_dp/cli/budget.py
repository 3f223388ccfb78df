"""`stream-dp budget`."""

from __future__ import annotations

import json
import sys
import time
from enum import StrEnum
from typing import Annotated, Any, NoReturn

import typer

from stream_dp.cli import budget_report, options, terminal
from stream_dp.cli.budget_source import Source, open_source
from stream_dp.errors import LedgerError, UnavailableError, UsageError

_NO_BUDGET = "{} has no budget yet; `run` or `serve` creates one, and --state, --redis or --url looks elsewhere"
_WATCH_SECONDS = 1
_EXIT_LOW = 3


class Form(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"


def budget(
    name: Annotated[str | None, typer.Argument(help="Only this budget. Default: all.", show_default=False)] = None,
    as_json: options.Json = False,
    form: Annotated[Form, typer.Option("--format", help="csv is for --history.")] = Form.TABLE,
    watch: Annotated[bool, typer.Option("--watch", help="Keep it up to date until Ctrl-C.")] = False,
    history: Annotated[bool, typer.Option("--history", help="List every charge.")] = False,
    verify: Annotated[
        bool, typer.Option("--verify", help="Recompute the spend from the releases; exit 1 if the ledger differs.")
    ] = False,
    fail_below: Annotated[
        float | None, typer.Option(metavar="FRACTION", help="Exit 3 if a budget has less than this left, such as 0.2.")
    ] = None,
    url: options.RemoteUrl = None,
    state: options.State = None,
    redis: options.Redis = None,
    storage: options.Storage = None,
    assume_durable: options.AssumeDurable = False,
) -> None:
    """Show what each budget has left, what spent it, and when it runs out."""
    if watch + history + verify + (fail_below is not None) > 1:
        raise UsageError("--watch, --history, --verify and --fail-below are separate jobs; pass only one")
    if form == Form.CSV and (as_json or not history):
        raise UsageError("--format csv is for --history, without --json")
    if fail_below is not None and not 0 <= fail_below <= 1:
        raise UsageError("--fail-below is a fraction from 0 to 1; write 20% as 0.2")
    form = Form.JSON if as_json else form
    with open_source(url, state, redis, storage, assume_durable) as source:
        statuses = _statuses(source, name)
        if source is None or not statuses:
            place = "this ledger" if url or redis else f"the ledger in {options.location(state, None).folder or state}"
            # A check that passed here would hide a cron job that looks at the wrong ledger.
            if watch or verify or fail_below is not None:
                raise UsageError(_NO_BUDGET.format(place))
            terminal.say(_NO_BUDGET.format(place))
        names = [status["name"] for status in statuses]
        if source and watch:
            _watch(source, name, form)
        elif source and verify:
            _verify([source.verification(each) for each in names], form)
        elif history:
            _list_charges(source, names, form)
        else:
            _show(statuses, form)
    if fail_below is not None:
        _check_left(statuses, fail_below)


def _statuses(source: Source | None, name: str | None) -> list[dict[str, Any]]:
    found = source.statuses() if source else []
    chosen = [status for status in found if name in (None, status["name"])]
    if found and not chosen:
        raise UsageError(f"the ledger has no budget {name!r}, only {', '.join(status['name'] for status in found)}")
    if source is None or not chosen:
        return chosen
    losses = source.losses()
    return [
        status | {"any_span": losses["any_span"][status["name"]], "all_budgets": losses["all_budgets"]}
        for status in chosen
    ]


def _show(statuses: list[dict[str, Any]], form: Form, indent: int | None = 2) -> None:
    if form == Form.JSON:
        print(json.dumps(statuses, indent=indent))
    else:
        for status in statuses:
            budget_report.show_budget(status)
        if statuses:
            budget_report.show_all_budgets(statuses[0]["all_budgets"])


def _watch(source: Source, name: str | None, form: Form) -> NoReturn:
    """A terminal is redrawn. A pipe gets each new state after the one before, and JSON one to a line."""
    shown = None
    while True:
        try:
            if (statuses := _statuses(source, name)) != shown:
                if form == Form.TABLE and sys.stdout.isatty():
                    sys.stdout.write("\x1b[H\x1b[2J")
                _show(statuses, form, None)
                sys.stdout.flush()
                shown = statuses
        except UnavailableError as error:
            if shown is not None:
                terminal.say(f"warning: {error}; what is shown may be out of date", "yellow")
            shown = None
        time.sleep(_WATCH_SECONDS)


def _list_charges(source: Source | None, names: list[str], form: Form) -> None:
    charges = (charge for name in names if source for charge in source.charges(name))
    if form == Form.JSON:
        print("[" + ",\n ".join(map(json.dumps, charges)) + "]")
    elif form == Form.CSV:
        budget_report.write_charges_csv(charges)
    elif names:
        budget_report.show_charges(charges)


def _verify(results: list[dict[str, Any]], form: Form) -> None:
    if form == Form.JSON:
        print(json.dumps(results, indent=2))
    else:
        for result in results:
            budget_report.show_verification(result)
    if failed := [result["name"] for result in results if not result["agrees"]]:
        raise LedgerError(
            f"the ledger does not agree with the releases of {', '.join(failed)}, so the guarantee may not hold. "
            "Stop publishing, and find out what changed its data"
        )


def _check_left(statuses: list[dict[str, Any]], least: float) -> None:
    low = [status for status in statuses if status["fraction_left"] < least]
    for status in low:
        terminal.say(f"budget {status['name']} has {status['fraction_left']:.1%} left, below {least:.1%}", "yellow")
    if low:
        raise typer.Exit(_EXIT_LOW)
