"""`stream-dp plan`."""

from __future__ import annotations

import json
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stream_dp.cli import options, terminal
from stream_dp.errors import ServiceError, UsageError
from stream_dp.showing.numbers import rounded

if TYPE_CHECKING:
    from stream_dp.analysis.plan import MetricPlan, Plan


def plan(
    spec: Annotated[Path, typer.Argument(metavar="SPEC", help="A stream's TOML file.")],
    verbose: Annotated[bool, typer.Option("--verbose", help="Every statistic, level and composition rule.")] = False,
    shares: Annotated[
        bool, typer.Option("--shares", help="Print the spec, with the shares that its margins need.")
    ] = False,
    as_json: options.Json = False,
    url: options.RemoteUrl = None,
    state: options.State = None,
    redis: options.Redis = None,
    storage: options.Storage = None,
    assume_durable: options.AssumeDurable = False,
) -> None:
    """Show each metric's share and margin, from its latest releases if it has any. Reads no events, spends nothing."""
    from stream_dp import histories
    from stream_dp.analysis.advised_plan import advised_plan
    from stream_dp.client import Client
    from stream_dp.spec.load import load_spec

    if verbose + shares + as_json > 1:
        raise UsageError("--verbose, --shares and --json each print something else; pass only one")
    options.check_one_source(url)
    checked, history = load_spec(spec), None
    if url is not None:
        with Client(url, retry_for=2) as client:
            history = histories.from_service(checked, client)
    elif not (
        (location := options.location(state, redis, False, storage, assume_durable)).is_unused or location.in_memory
    ):
        try:
            with location.open() as ledger:
                history = histories.from_ledger(checked, ledger)
        except ServiceError as error:
            terminal.say(f"warning: this plan does not go by the ledger's releases: {error}", "yellow")
    made = advised_plan(checked, history)
    if as_json:
        print(json.dumps(made.to_dict(), indent=2))
    elif shares:
        _print_with_shares(spec, made)
    else:
        _show(made, verbose)
    for warning in made.warnings:
        terminal.say(f"warning: {warning}", "yellow")


def _print_with_shares(spec: Path, made: Plan) -> None:
    from stream_dp.analysis.plan_summary import notes
    from stream_dp.spec.load import read_text
    from stream_dp.tuning.rewrite import rewritten

    if not made.margins_fit:
        raise UsageError(list(notes(made))[-1])
    if unpriced := [name for name, each in made.metrics.items() if each.wanted_margin and not each.needed_share]:
        raise UsageError(f"no share can be worked out for the margin of {', '.join(unpriced)}; `plan` says why")
    if not made.advised_shares:
        raise UsageError(f"{spec}: no metric states a margin; add one, such as margin = 50")
    changes = {name: {"share": share} for name, share in made.advised_shares.items()}
    print(rewritten(read_text(spec), changes, header=""), end="")


def _show(made: Plan, verbose: bool) -> None:
    from stream_dp.analysis import plan_summary

    columns = plan_summary.columns(made)
    terminal.show(plan_summary.title(made), "bold")
    terminal.show_table(list(columns), list(zip(*columns.values(), strict=True)), 2)
    for note in plan_summary.notes(made):
        terminal.show(f"  {note}", "dim")
    for name, metric in made.metrics.items() if verbose else ():
        _show_metric(name, metric, made.budget["composition"])


def _show_metric(name: str, metric: MetricPlan, chosen: str) -> None:
    every = f", one every {metric.every}" if metric.every else ""
    terminal.show()
    terminal.show(
        f"{name}: {metric.scheduled:,} windows of {metric.window}{every}, {metric.share:.1%} of the budget, "
        f"{metric.noise} noise",
        "bold",
    )
    first = next(iter(metric.stddev))
    rows = [
        [
            f"{'▶' if rule == chosen else ' '} {rule}",
            f"{outcome.windows:,}",
            rounded(outcome.stddev[first], outcome.stddev[first] / 10),
            *(f"± {rounded(margin, margin / 10)}" for margin in outcome.margin.values()),
        ]
        for rule, outcome in metric.rules.items()
    ]
    rows += [
        [
            f"▶ total{' by ' if total.by else ''}{', '.join(total.by)}",
            "",
            rounded(total.stddev[first], total.stddev[first] / 10),
            *(f"± {rounded(margin, margin / 10)}" for margin in total.margin.values()),
        ]
        for total in metric.totals
    ]
    terminal.show_table(["  composition", "windows", f"σ of {first}", *metric.rules[chosen].margin], rows)
    ratios = [stat for stat in metric.rules[chosen].margin if stat not in metric.stddev]
    about = f"; for {', '.join(ratios)}, that of a key with {metric.typical_events:,} events" if ratios else ""
    terminal.show(f"  ± is half a 95% interval{about}.", "dim")
    for line in textwrap.wrap(metric.note or "", 100):
        terminal.show(f"  {line}")
    if metric.activity:
        kinds = [
            [f"  {kind}", *(rounded(stddev, stddev / 10) for stddev in stddevs.values())]
            for kind, stddevs in metric.activity.items()
        ]
        terminal.show_table(["  if users have", *(f"σ of {stat}" for stat in metric.stddev)], kinds)
    if metric.check_stddev:
        terminal.show(f"  A window's check of how far users are scaled down has σ = {metric.check_stddev:,.0f} users.")
    keys = [("A key", metric.discovery), *((f"A total by {', '.join(t.by)}", t.discovery) for t in metric.totals)]
    for key, found in keys:
        if found:
            terminal.show(
                f"  {key} is shown once its noisy {found.statistic} reaches {found.threshold:,.1f}: half the time "
                f"with {found.users_50:,} users, and 95% of the time with {found.users_95:,}."
            )
