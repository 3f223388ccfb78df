"""`stream-dp subscribe`."""

from __future__ import annotations

import contextlib
import itertools
from typing import Annotated

import typer

from stream_dp.cli import options, terminal
from stream_dp.cli.output import Format, Printer


def subscribe(
    stream: Annotated[str, typer.Argument(metavar="STREAM", help="The stream's name.")],
    url: options.Url = None,
    metric: Annotated[str | None, typer.Option(metavar="NAME", help="Only this metric.")] = None,
    after: Annotated[int, typer.Option(metavar="N", min=0, help="Start after this sequence number.")] = 0,
    limit: Annotated[int | None, typer.Option(metavar="N", min=1, help="Stop after this many releases.")] = None,
    follow: Annotated[bool, typer.Option(help="Wait for new releases, or stop at the latest.")] = True,
    form: options.OutputFormat = Format.TABLE,
    retry_for: options.RetryFor = 300,
) -> None:
    """Print a stream's releases so far, then each new one as it is published."""
    from stream_dp.client import Client

    printer = Printer(form)
    with Client(url, retry_for=retry_for) as client, contextlib.suppress(terminal.Stopped):
        releases = (client.subscribe if follow else client.releases)(stream, metric=metric, after=after)
        for release in itertools.islice(releases, limit):
            printer.print(release)
