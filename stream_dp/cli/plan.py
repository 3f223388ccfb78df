"""`stream-dp plan`."""

from __future__ import annotations

import json
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stream_dp.cli import options, terminal
from stream_dp.cli.output import rounded

if TYPE_CHECKING:
    from stream_dp.analysis.plan import MetricPlan


def plan(
    spec: Annotated[Path, typer.Argument(metavar="SPEC", help="A stream's TOML file.")],
    as_json: options.Json = False,
) -> None:
    """Show the noise that a spec gives under each composition rule. Reads no data and spends nothing."""
    from stream_dp.analysis.plan import make_plan
    from stream_dp.spec.load import load_spec

    made = make_plan(load_spec(spec))
    if as_json:
        print(json.dumps(made.to_dict(), indent=2))
    else:
        budget = made.budget
        period = f"{'each ' if budget['renew'] else ''}{budget['period']}"
        terminal.show(
            f"budget {budget['name']}: ε = {budget['epsilon']:g}, δ = {budget['delta']:g} for {period}",
            "bold",
        )
        for name, metric in made.metrics.items():
            _show_metric(name, metric, budget["composition"])
    for warning in made.warnings:
        terminal.say(f"warning: {warning}", "yellow")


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
    terminal.show_table(["  composition", "windows", f"σ of {first}", *metric.margin], rows)
    ratios = [stat for stat in metric.margin if stat not in metric.stddev]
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
        terminal.show(
            f"  A window's check has σ = {metric.check_stddev:,.0f} users, so the bounds follow a change in "
            f"{4 * metric.check_stddev:,.0f} users or more."
        )
    keys = [("A key", metric.discovery), *((f"A total by {', '.join(t.by)}", t.discovery) for t in metric.totals)]
    for key, found in keys:
        if found:
            terminal.show(
                f"  {key} is shown once its noisy {found.statistic} reaches {found.threshold:,.1f}: half the time "
                f"with {found.users_50:,} users, and 95% of the time with {found.users_95:,}."
            )
