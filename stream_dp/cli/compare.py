"""`stream-dp compare`."""

from __future__ import annotations

import json
from typing import Annotated, Any

import typer

from stream_dp.cli import options, terminal
from stream_dp.errors import UsageError
from stream_dp.showing.numbers import decimals


def compare(
    stream: Annotated[str, typer.Argument(metavar="STREAM", help="The stream's name.")],
    metric: Annotated[str, typer.Argument(metavar="METRIC", help="One of its metrics.")],
    control: Annotated[str, typer.Option(metavar="KEY", help="What the other keys are compared with.")],
    field: Annotated[
        str | None, typer.Option(metavar="NAME", help="The key field with the variants. Default: the control's.")
    ] = None,
    step: Annotated[int | None, typer.Option(metavar="N", help="Of a funnel. Default: the last.")] = None,
    end: Annotated[
        str | None, typer.Option("--to", metavar="TIME", help="The end of the window. Default: the latest.")
    ] = None,
    as_json: options.Json = False,
    url: options.RemoteUrl = None,
    state: options.State = None,
    redis: options.Redis = None,
    storage: options.Storage = None,
    assume_durable: options.AssumeDurable = False,
) -> None:
    """Compare a release's keys with a control, with intervals that cover sampling and noise. It costs nothing."""
    options.check_one_source(url)
    if url is not None:
        from stream_dp.client import Client

        with Client(url, retry_for=2) as client:
            found = client.comparison(stream, metric, control=control, field=field, step=step, end=end)
    else:
        from stream_dp.reports.experiments import stored_comparison
        from stream_dp.store.ledger.releases import ReleaseStore

        location = options.location(state, redis, storage=storage, assume_durable=assume_durable)
        if location.is_unused:
            raise UsageError(f"{location.folder} holds no ledger; pass the --state, --redis or --url that has it")
        with location.open() as ledger:
            found = stored_comparison(ReleaseStore(ledger, stream), metric, end, control, field, step)
    if as_json:
        print(json.dumps(found, indent=2))
    else:
        _show(found)


def _show(found: dict[str, Any]) -> None:
    from stream_dp.analysis.comparison.table import UNEVEN

    fields, rows, control = found["fields"], found["rows"], found["control"]
    terminal.show(f"{found['stream']}/{found['metric']}  {found['start']} to {found['end']}", "bold")
    what = f"reached step {found['step']}" if "step" in found else "mean"
    lines = [
        [*(row["keys"].get(name, "(all)") for name in fields), *_cells(row, found["range"] == [0, 1])] for row in rows
    ]
    header = [*fields, "users", what, f"of {control}", "difference", "relative"]
    terminal.show_table(header, lines, len(fields))
    if caveats := sorted({caveat for row in rows for caveat in row["caveats"]}):
        terminal.show(f"  The release has the caveat {' and '.join(caveats)}, so no interval is known.", "yellow")
    if uneven := [", ".join(row["keys"].values()) for row in rows if row["uneven_split"]]:
        terminal.show(f"  {'; '.join(uneven)}: {UNEVEN}", "yellow")
    for note in ("Intervals are 95%, and cover sampling and noise.", *found["notes"]):
        terminal.show(f"  {note}", "dim")


def _cells(row: dict[str, Any], is_rate: bool) -> list[str]:
    """A rate is in percent, and a difference of rates in percentage points."""
    scale, unit, points = (100, "%", " points") if is_rate else (1, "", "")
    places = _places(row, "difference", scale)
    return [
        f"{row['users']:,.0f} vs {row['control_users']:,.0f}",
        *(f"{scale * row[name]:,.{places}f}{unit}" for name in ("value", "control_value")),
        _with_interval(row, "difference", scale, "") + points,
        _with_interval(row, "relative", 100, "%"),
    ]


def _places(row: dict[str, Any], name: str, scale: int) -> int:
    low, high = row[f"{name}_low"], row[f"{name}_high"]
    return decimals(scale * (abs(row[name]) if low is None else (high - low) / 2))


def _with_interval(row: dict[str, Any], name: str, scale: int, unit: str) -> str:
    if row[name] is None:
        return "unknown"
    numbers = (row[name + end] for end in ("", "_low", "_high"))
    value, *ends = (f"{scale * each:+,.{_places(row, name, scale)}f}{unit}" for each in numbers if each is not None)
    return f"{value} [{', '.join(ends) or 'unknown'}]"
