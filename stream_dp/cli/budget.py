"""`stream-dp budget`."""

from __future__ import annotations

import json
from typing import Any

from stream_dp.cli import options, terminal


def budget(
    as_json: options.Json = False,
    url: options.RemoteUrl = None,
    state: options.State = None,
    redis: options.Redis = None,
) -> None:
    """Show what each budget has left, what spent it, and when it runs out."""
    options.check_one_source(url)
    budgets = _read(url, state, redis)
    if as_json:
        print(json.dumps(budgets, indent=2))
    for each in [] if as_json else budgets:
        show_budget(each)
    if not budgets:
        terminal.say("this ledger has no budget yet; `run` or `serve` creates one")


def _read(url: str | None, state: str | None, redis: str | None) -> list[dict[str, Any]]:
    if url is not None:
        from stream_dp.client import Client

        with Client(url, retry_for=2) as client:
            return client.budgets()
    from stream_dp.store.budgets import budget_statuses

    location = options.location(state, redis)
    if location.is_unused:
        return []
    with location.open() as ledger:
        return budget_statuses(ledger)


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
            metric["projected_end"] or "removed",
        ]
        for metric in status["metrics"]
    ]
    terminal.show_table(["metric", "share", "spent", "releases", "windows left", "paid until"], rows)
    terminal.show()
