"""From what follows `--to`, to a target. A target's libraries are imported only if it is chosen."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from stream_dp.errors import UsageError
from stream_dp.export.cursor import Cursor
from stream_dp.export.target import Target


@dataclass(frozen=True)
class Destination:
    """`name` is what the destination calls the stream. The rest is for the kinds of target that use it."""

    address: str = field(repr=False)
    name: str
    cursor_file: Path | None = None
    kafka_config: Path | None = None
    kafka_options: Sequence[str] = field(default=(), repr=False)

    def cursor(self) -> Cursor:
        return Cursor(self.address, self.name, self.cursor_file)


def _parquet(to: Destination) -> Target:
    from stream_dp.export.parquet import ParquetTarget

    if to.address.endswith((".db", ".sqlite", ".sqlite3")):
        raise UsageError(f"--to {to.address} would be a folder of Parquet; for SQLite write sqlite:///{to.address}")
    return ParquetTarget(to.address, to.name)


def _sql(to: Destination) -> Target:
    from stream_dp.export.sql import SqlTarget

    return SqlTarget(to.address, to.name)


def _kafka(to: Destination) -> Target:
    from stream_dp.export.kafka import KafkaTarget
    from stream_dp.sending.kafka.settings import given_settings

    return KafkaTarget(to.address, to.name, to.cursor(), given_settings(to.kafka_config, to.kafka_options))


def _webhook(to: Destination) -> Target:
    from stream_dp.export.webhook import WebhookTarget

    return WebhookTarget(to.address, to.cursor())


_BY_SCHEME: dict[str, Callable[[Destination], Target]] = {
    "": _parquet,
    "s3": _parquet,
    "sqlite": _sql,
    "postgresql": _sql,
    "postgres": _sql,
    "kafka": _kafka,
    "http": _webhook,
    "https": _webhook,
}
_EXTRAS = {"sqlalchemy": "sql", "psycopg": "sql", "confluent_kafka": "kafka"}


def open_target(to: Destination) -> Target:
    scheme = to.address.partition("://")[0].partition("+")[0] if "://" in to.address else ""
    opener = _BY_SCHEME.get(scheme)
    if opener is None or not to.address:
        raise UsageError(f"--to takes a folder, or a URL that starts with one of {', '.join(filter(None, _BY_SCHEME))}")
    if to.cursor_file and opener not in (_kafka, _webhook):
        raise UsageError("--cursor is for Kafka and webhooks; files and databases hold their own position")
    if (to.kafka_config or to.kafka_options) and opener is not _kafka:
        raise UsageError("the Kafka options need --to kafka://BROKERS/TOPIC")
    try:
        return opener(to)
    except ModuleNotFoundError as error:
        package = f"'stream-dp[{_EXTRAS[error.name]}]'" if error.name in _EXTRAS else error.name
        raise UsageError(f"this destination needs a library: pip install {package}") from None
