"""`stream-dp send`."""

from __future__ import annotations

import json
import time
from contextlib import closing, suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stream_dp.cli import options, terminal
from stream_dp.errors import InputError, StreamDPError, UsageError

if TYPE_CHECKING:
    from stream_dp.client import Client, SendResult
    from stream_dp.sending.batches import SendBatch
    from stream_dp.sending.delivery import Sender
    from stream_dp.sending.kafka.messages import Message

_option = partial(typer.Option, rich_help_panel="Kafka")
_REPORT_SECONDS = 60


def send(
    stream: Annotated[str, typer.Argument(metavar="STREAM", help="The stream's name.")],
    files: Annotated[
        list[str] | None,
        typer.Argument(metavar="[FILE…]", help="Files, folders or globs. Default: standard input."),
    ] = None,
    url: options.Url = None,
    retry_for: options.RetryFor = 300,
    as_json: options.Json = False,
    kafka: Annotated[str | None, _option(metavar="BROKERS", help="Read from Kafka: host:port,host:port.")] = None,
    topic: Annotated[str | None, _option(metavar="NAME", help="The topic, of JSON or msgpack messages.")] = None,
    group: Annotated[str | None, _option(metavar="ID", help="The consumer group. Default: stream-dp.STREAM.")] = None,
    kafka_config: Annotated[
        Path | None, _option(metavar="FILE", help="librdkafka settings, such as SASL and TLS: one name=value a line.")
    ] = None,
    kafka_option: Annotated[
        list[str] | None, _option(metavar="NAME=VALUE", help="One such setting. May be repeated.")
    ] = None,
    until_end: Annotated[bool, _option("--until-end", help="Stop once the topic has no more messages.")] = False,
    new_group: Annotated[
        bool, _option("--new-group", help="The group has sent nothing yet, so read messages older than 7 days too.")
    ] = False,
) -> None:
    """Send events to a running service, in batches that are safe to retry. Follows an open pipe or a Kafka topic."""
    if kafka is None and (topic or group or kafka_config or kafka_option or until_end or new_group):
        raise UsageError("the Kafka options need --kafka BROKERS")
    if kafka is not None and (files or not topic or not kafka):
        raise UsageError("--kafka needs its brokers and --topic NAME, and takes no files")
    if kafka and topic:
        from stream_dp.sending.kafka.settings import consumer_settings

        settings = consumer_settings(kafka, stream, group, kafka_config, kafka_option or [])
        result = _send_topic(stream, topic, settings, url, retry_for, until_end, new_group)
    else:
        result = _send_files(stream, files or ["-"], url, retry_for)
    print(json.dumps(asdict(result)) if as_json else _summary(result))
    faults = []
    if missed := result.late + result.partly_late:
        faults.append(
            f"{missed:,} rows came after a window of theirs had closed, and are not in it. Send events sooner, or "
            "raise stream.grace; `stream-dp run` releases past windows from files"
        )
    if result.rejected:
        faults.append(f"{result.rejected:,} rows were rejected. The others were taken: send only the mended ones")
    if faults:
        raise InputError(". ".join(faults))


def _send_files(stream: str, names: list[str], url: str | None, retry_for: float) -> SendResult:
    from stream_dp.client import Client, SendResult
    from stream_dp.ingest.sources.inputs import expand

    paths, result = expand(names), SendResult()
    try:
        with Client(url, retry_for=retry_for) as client, terminal.progress("sending", paths) as advance:
            sender = client._sender(stream)
            for batch in sender.of_files(paths):
                _deliver(sender, batch, result)
                advance(batch.size)
    except (StreamDPError, terminal.Stopped):
        if result != SendResult():
            terminal.say(f"before stopping: {_summary(result)}; sending those rows again counts them twice")
        raise
    return result


def _send_topic(
    stream: str,
    name: str,
    settings: dict[str, str],
    url: str | None,
    retry_for: float,
    until_end: bool,
    new_group: bool,
) -> SendResult:
    from stream_dp.client import Client, SendResult
    from stream_dp.sending.kafka.messages import message_batches

    try:
        from stream_dp.sending.kafka.topic import Topic
    except ModuleNotFoundError as error:
        if error.name != "confluent_kafka":
            raise
        raise UsageError("--kafka needs the Kafka client: pip install 'stream-dp[kafka]'") from None
    result, reported = SendResult(), time.monotonic()

    def deliver(client: Client, source: str, messages: list[Message], key: str) -> None:
        nonlocal reported
        sender = client._sender(stream)
        for suffix, batch in message_batches(messages, sender.wanted(), source):
            _deliver(sender, batch, result, f"{key}-{suffix}")
        if time.monotonic() - reported > _REPORT_SECONDS:
            terminal.say(f"so far: {_summary(result)}")
            # Makes room for the next few causes, on a topic that never ends.
            reported, result.errors = time.monotonic(), []

    with Client(url, retry_for=retry_for) as client, closing(Topic(name, settings, retry_for, new_group)) as topic:
        try:
            topic.follow(partial(deliver, client), until_end=until_end)
        except terminal.Stopped:
            # A batch that is left in doubt is safe only for as long as its receipt lasts.
            with suppress(Exception), Client(url, retry_for=0) as hasty:
                topic.finish(partial(deliver, hasty))
            terminal.say(f"before stopping: {_summary(result)}")
            raise
    return result


def _deliver(sender: Sender, batch: SendBatch, result: SendResult, key: str | None = None) -> None:
    told = len(result.errors)
    for reply in sender.deliver(batch, key):
        result._add(reply)
    for error in result.errors[told:]:
        place, field = (
            "offset" if batch.offsets is not None else "line",
            f"{error['field']}: " if error["field"] else "",
        )
        terminal.say(f"rejected {batch.source}: {place} {error['line']}: {field}{error['cause']}", "yellow")


def _summary(result: SendResult) -> str:
    return ", ".join(f"{getattr(result, fate):,} {fate}" for fate in ("accepted", "late", "skipped", "rejected"))
