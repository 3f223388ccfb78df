"""`stream-dp rollup`."""

from __future__ import annotations

from typing import Annotated

import typer

from stream_dp.cli import options
from stream_dp.cli.output import OutputFormat, Printer
from stream_dp.errors import UsageError
from stream_dp.release import Release


def rollup(
    stream: Annotated[str, typer.Argument(metavar="STREAM", help="The stream's name.")],
    metric: Annotated[str, typer.Argument(metavar="METRIC", help="One of its metrics.")],
    start: Annotated[str | None, typer.Option("--from", metavar="TIME", help="Default: the first release.")] = None,
    end: Annotated[str | None, typer.Option("--to", metavar="TIME", help="Default: the latest release.")] = None,
    by: Annotated[
        list[str] | None,
        typer.Option(metavar="FIELDS", help="Key fields to keep; '' for one total. Default: all."),
    ] = None,
    stats: Annotated[list[str] | None, typer.Option(metavar="NAMES", help="Default: the metric's own.")] = None,
    where: Annotated[list[str] | None, typer.Option(metavar="FIELD=VALUE", help="Only these keys; repeatable.")] = None,
    form: options.FormatOption = OutputFormat.TABLE,
    url: options.RemoteUrl = None,
    state: options.State = None,
    redis: options.Redis = None,
    storage: options.Storage = None,
    assume_durable: options.AssumeDurable = False,
) -> None:
    """Add up published releases over windows or keys, with new intervals. It costs nothing."""
    from stream_dp.analysis.rollup import RollupChoice

    options.check_one_source(url)
    selection = RollupChoice.parse(by, stats, where)
    if url is not None:
        from stream_dp.client import Client

        with Client(url, retry_for=2) as client:
            release = client.rollup(stream, metric, start=start, end=end, **vars(selection))
    else:
        from stream_dp.reports.rollups import stored_rollup
        from stream_dp.store.ledger.releases import ReleaseStore

        location = options.location(state, redis, storage=storage, assume_durable=assume_durable)
        if location.is_unused:
            raise UsageError(f"{location.folder} holds no ledger; pass the --state, --redis or --url that has it")
        with location.open() as ledger:
            release = Release(stored_rollup(ReleaseStore(ledger, stream), metric, start, end, selection))
    Printer(form).print(release)
