"""`stream-dp export`."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stream_dp.cli import options, terminal
from stream_dp.errors import ServiceError, UsageError
from stream_dp.release import Release

if TYPE_CHECKING:
    from stream_dp.export.exporter import Source
    from stream_dp.store.location import Location

_option = partial(typer.Option, rich_help_panel="Kafka and webhooks")
_DESTINATIONS = (
    "A folder or s3://BUCKET/PATH (Parquet), sqlite:///FILE, postgresql://USER@HOST/DATABASE, "
    "kafka://BROKERS/TOPIC, or a webhook's https:// URL."
)


def export(
    stream: Annotated[str, typer.Argument(metavar="STREAM", help="The stream's name.")],
    to: Annotated[str, typer.Option("--to", metavar="DEST", envvar="STREAM_DP_EXPORT_TO", help=_DESTINATIONS)],
    follow: Annotated[bool, typer.Option("--follow", help="Keep running, and export each new release.")] = False,
    estimates: Annotated[
        bool, typer.Option("--estimates", help="Export estimates of the true values, under the name STREAM_estimates.")
    ] = False,
    retry_for: Annotated[
        float, typer.Option(metavar="SECONDS", min=0, help="How long to keep trying while either end is away.")
    ] = 300,
    url: options.RemoteUrl = None,
    state: options.State = None,
    redis: options.Redis = None,
    storage: options.Storage = None,
    assume_durable: options.AssumeDurable = False,
    cursor: Annotated[
        Path | None, _option(metavar="FILE", help="Where to note the last one sent. Default: your state directory.")
    ] = None,
    kafka_config: Annotated[
        Path | None, _option(metavar="FILE", help="librdkafka settings, such as SASL and TLS: one name=value a line.")
    ] = None,
    kafka_option: Annotated[
        list[str] | None, _option(metavar="NAME=VALUE", help="One such setting. May be repeated.")
    ] = None,
) -> None:
    """Copy a stream's releases to Parquet, SQL, Kafka or a webhook. It goes on from where it last stopped."""
    from stream_dp.export.destinations import Destination, open_target
    from stream_dp.export.exporter import Exporter
    from stream_dp.store.location import Location

    options.check_one_source(url)
    if any(re.search(r"://[^/@]*:[^/@]*@|[?&]password=", word) for word in sys.argv):
        terminal.say("warning: other users can see a password on the command line; put the URL in the environment")
    name = f"{stream}_estimates" if estimates else stream
    location = partial(Location, state, options.with_password(redis), storage=storage, assume_durable=assume_durable)
    with (
        closing(open_target(Destination(to, name, cursor, kafka_config, kafka_option or ()))) as target,
        _from_ledger(stream, location()) if url is None else _from_service(stream, url) as source,
    ):
        exporter = Exporter(source, target, estimates=estimates, retry_for=retry_for)
        try:
            exporter.run(follow=follow)
        except terminal.Stopped:
            if not follow:
                raise
    terminal.say(f"exported {exporter.written:,} new releases of {name}; the destination has {exporter.through:,}")


@contextmanager
def _from_service(stream: str, url: str) -> Iterator[Source]:
    from stream_dp.client import Client

    # The exporter does the retrying.
    with Client(url, retry_for=0) as client:
        yield lambda after, estimates: client.releases(stream, after=after, estimates=estimates)


@contextmanager
def _from_ledger(stream: str, location: Location) -> Iterator[Source]:
    from stream_dp.reports.estimates import StoredEstimates
    from stream_dp.store.ledger.releases import ReleaseStore
    from stream_dp.store.storage.files import StorageRefusedError

    if location.is_unused:
        raise UsageError(f"{location.folder} holds no ledger; pass the --state, --redis or --url that has it")
    with location.open() as ledger:
        store = ReleaseStore(ledger, stream)
        if not store.metrics():
            raise UsageError(f"the ledger has no stream {stream[:64]!r}; `stream-dp budget` lists those that it has")
        estimator = StoredEstimates(store)

        def releases(after: int, estimates: bool) -> Iterator[Release]:
            try:
                for document in store.all(after=after):
                    yield Release.from_json(estimator.of(document) if estimates else document)
            except StorageRefusedError as error:
                raise ServiceError(str(error)) from None

        yield releases
