"""`stream-dp subscribe`."""

from __future__ import annotations

import contextlib
import itertools
from typing import TYPE_CHECKING, Annotated

import typer

from stream_dp.cli import options, terminal
from stream_dp.cli.output import OutputFormat, Printer
from stream_dp.errors import UsageError

if TYPE_CHECKING:
    from stream_dp.client import Client


def subscribe(
    stream: Annotated[str, typer.Argument(metavar="STREAM", help="The stream's name.")],
    url: options.Url = None,
    metric: Annotated[str | None, typer.Option(metavar="NAME", help="Only this metric.")] = None,
    after: Annotated[int, typer.Option(metavar="N", min=0, help="Start after this sequence number.")] = 0,
    limit: Annotated[int | None, typer.Option(metavar="N", min=1, help="Stop after this many releases.")] = None,
    follow: Annotated[bool, typer.Option(help="Wait for new releases, or stop at the latest.")] = True,
    estimates: Annotated[bool, typer.Option("--estimates", help="Estimate the true values; it is free.")] = False,
    form: options.FormatOption = OutputFormat.TABLE,
    retry_for: options.RetryFor = 300,
) -> None:
    """Print a stream's releases so far, then each new one as it is published."""
    from stream_dp.client import Client

    with Client(url, retry_for=retry_for) as client, contextlib.suppress(terminal.Stopped):
        fields = _key_fields(client, stream, metric, after, limit) if form == OutputFormat.CSV else None
        printer = Printer(form, fields)
        releases = (client.subscribe if follow else client.releases)(
            stream, metric=metric, after=after, estimates=estimates
        )
        for release in itertools.islice(releases, limit):
            if fields is not None and not set(release.keys) <= set(fields):
                raise UsageError(
                    f"{release.metric} has a key field that is new since this table's header; start another table "
                    f"with --after {(release.sequence or 1) - 1}"
                )
            printer.print(release)


def _key_fields(client: Client, stream: str, metric: str | None, after: int, limit: int | None) -> list[str]:
    """The key columns of one table for all releases, also for those of metrics since removed or amended."""
    current = [each["by"] for each in client._description(stream)["metrics"] if metric in (None, each["name"])]
    earlier = (each.keys for each in itertools.islice(client.releases(stream, metric=metric, after=after), limit))
    return list(dict.fromkeys(name for names in itertools.chain(current, earlier) for name in names))
