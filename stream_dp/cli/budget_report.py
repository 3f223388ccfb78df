"""A budget, its charges and its verification, as a person or a spreadsheet is shown them."""

from __future__ import annotations

import csv
import sys
from collections.abc import Iterable
from datetime import datetime
from typing import Any

from stream_dp.cli import terminal
from stream_dp.escaping import spreadsheet_text

_CHARGE_COLUMNS = (
    *("budget", "number", "stream", "metric", "sequence", "start", "end", "status", "period"),
    *("loss", "delta", "threshold", "fraction"),
)


def show_budget(status: dict[str, Any]) -> None:
    left = status["fraction_left"]
    terminal.show(f"{status['name']}  {terminal.bar(left, 30)} {left:.1%} left", "bold")
    terminal.show(
        f"  ε {status['epsilon_spent']:.3g} of {status['epsilon']:g} spent, δ = {status['delta']:g}, "
        f"{status['composition']} composition"
    )
    terminal.show(f"  period {status['period_start']} to {status['period_end']}{', then renewed' * status['renew']}")
    if status["ends_early"]:
        terminal.show(f"  runs out early: windows are withheld from {status['projected_end']}", "yellow")
    else:
        terminal.show("  lasts to the end of the period", "green")
    if status["renew"] and (span := status.get("any_span")):
        terminal.show(f"  over any {span['length']}, whenever it starts: up to {_loss(span)}")
    if status["renew"]:
        lifetime = status["lifetime"]
        terminal.show(
            f"  over {lifetime['periods']:,} periods: ε {lifetime['epsilon']:.3g}, δ = {lifetime['delta']:.3g}"
        )
    rows = [
        [
            f"{metric['stream']}/{metric['metric']}",
            f"{metric['share']:.1%}",
            f"{metric['fraction_spent']:.1%}",
            f"{metric['releases']:,}",
            f"{metric['windows_left']:,}",
            _paid_until(metric, status),
        ]
        for metric in status["metrics"]
    ]
    terminal.show_table(["metric", "share", "spent", "releases", "windows left", "paid until"], rows)
    terminal.show()


def _paid_until(metric: dict[str, Any], status: dict[str, Any]) -> str:
    if metric["has_ended"] and not metric["ends_early"]:
        return f"ended {metric['end']}"
    if metric["start"] and datetime.fromisoformat(metric["start"]) >= datetime.fromisoformat(status["period_end"]):
        return f"starts {metric['start']}"
    return str(metric["projected_end"] or "removed")


def show_all_budgets(both: dict[str, Any]) -> None:
    if len(both["names"]) > 1:
        terminal.show(f"all {len(both['names']):,} budgets together, if they hold the same people", "bold")
        terminal.show(f"  one period of each: up to {_loss(both['one_period_each'])}")
        terminal.show(f"  spent so far: {_loss(both['so_far'])}")


def _loss(loss: dict[str, Any]) -> str:
    return f"ε {loss['epsilon']:.3g}, δ = {loss['delta']:.3g}"


def show_charges(charges: Iterable[dict[str, Any]]) -> None:
    rows = [
        [
            charge["budget"],
            f"{charge['stream']}/{charge['metric']}",
            charge["start"],
            charge["end"],
            charge["status"],
            *(str(charge[name]) for name in ("number", "sequence", "period")),
            f"{charge['fraction'] * 100:.4g}%",
        ]
        for charge in charges
    ]
    terminal.show_table(["budget", "metric", "start", "end", "status", "charge", "release", "period", "cost"], rows, 5)


def write_charges_csv(charges: Iterable[dict[str, Any]]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(_CHARGE_COLUMNS)
    for charge in charges:
        cells = (charge[name] for name in _CHARGE_COLUMNS)
        writer.writerow(spreadsheet_text(cell) if isinstance(cell, str) else cell for cell in cells)


def show_verification(result: dict[str, Any]) -> None:
    verdict, style = ("agrees", "bold green") if result["agrees"] else ("DOES NOT AGREE", "bold red")
    terminal.show(
        f"{result['name']}: the ledger {verdict} with the noise in its {result['releases']:,} releases", style
    )
    rows = [
        [
            str(period["period"]),
            f"{period['releases']:,}",
            *(
                f"{period[f'fraction_{source}']:.4%}, ε {period[f'epsilon_{source}']:.4g}"
                for source in ("recomputed", "in_ledger")
            ),
        ]
        for period in result["periods"]
    ]
    if rows:
        terminal.show_table(["period", "releases", "recomputed", "in the ledger"], rows)
    for problem in result["problems"]:
        terminal.show(f"  {problem}", "red")
    if result["more_problems"]:
        terminal.show(f"  … and {result['more_problems']:,} more", "red")
    terminal.show()
