"""Kafka: one message a release, as JSON. Its key is `STREAM/METRIC`, so each metric's releases stay in order."""

from __future__ import annotations

import logging
import re
from collections.abc import Mapping, Sequence

from confluent_kafka import KafkaError, KafkaException, Producer

from stream_dp.errors import AccessError, ServiceError, UnavailableError, UsageError
from stream_dp.export.cursor import Cursor
from stream_dp.export.target import Item, Position
from stream_dp.release import Release
from stream_dp.sending.kafka.settings import without_secrets

log = logging.getLogger(__name__)

_ADDRESS = re.compile(r"kafka://([^/@]+)/([\w.-]+)")
_DEFAULTS = {
    "client.id": "stream-dp",
    "enable.idempotence": "true",
    "linger.ms": "0",
    "compression.type": "gzip",
    # The broker judges a message once it is compressed, and this client would judge it before.
    "message.max.bytes": "1000000000",
    "message.timeout.ms": "15000",
    "log_level": "2",
}


class KafkaTarget:
    def __init__(self, url: str, name: str, cursor: Cursor, settings: Mapping[str, str]) -> None:
        if not (address := _ADDRESS.fullmatch(url)):
            raise UsageError("write Kafka as kafka://HOST:PORT,HOST:PORT/TOPIC, with any password in --kafka-config")
        # The cursor moves on the word of delivery reports, so the broker must acknowledge.
        if "0" in (settings.get("acks"), settings.get("request.required.acks")):
            raise UsageError("with the Kafka setting acks=0 releases could be lost: remove it")
        self._brokers, self._topic = address.groups()
        self._name, self._cursor, self._settings = name, cursor, settings
        self._last_fault = ""
        try:
            own = {"bootstrap.servers": self._brokers, "logger": log, "error_cb": self._note}
            self._producer = Producer({**_DEFAULTS, **settings, **own})
        except KafkaException as error:
            raise UsageError(f"Kafka settings: {without_secrets(error.args[0].str(), settings)}") from None

    def position(self) -> Position | None:
        return self._cursor.read()

    def write(self, items: Sequence[Item]) -> None:
        """One at a time: a broker may refuse one message and take the next, which would then come before it."""
        delivered = None
        try:
            for item in items:
                self._deliver(item.release)
                delivered = item.position
        finally:
            if delivered:
                self._cursor.write(delivered)

    def _deliver(self, release: Release) -> None:
        faults: list[KafkaError | None] = []
        try:
            self._producer.produce(
                self._topic,
                release.to_json().encode(),
                f"{self._name}/{release.metric}".encode(),
                headers={"sequence": str(release.sequence)},
                on_delivery=lambda fault, _: faults.append(fault),
            )
            while self._producer.flush(0.2):
                pass
        except KafkaException as error:
            faults.append(error.args[0])
        if fault := next(filter(None, faults), None):
            raise self._explained(fault)

    def start_over(self) -> str:
        return self._cursor.start_over()

    def close(self) -> None:
        self._producer.purge()

    def _note(self, fault: KafkaError) -> None:
        if fault.code() != KafkaError._ALL_BROKERS_DOWN:
            self._last_fault = f" ({fault.str()})"

    def _explained(self, fault: KafkaError) -> ServiceError:
        cause = without_secrets(fault.str() + self._last_fault, self._settings)
        message = f"Kafka at {self._brokers} did not take a release for {self._topic!r}: {cause}"
        if fault.code() == KafkaError.MSG_SIZE_TOO_LARGE:
            return ServiceError(f"{message}; raise the topic's max.message.bytes, or export to Parquet or SQL")
        if fault.code() in (KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError.CLUSTER_AUTHORIZATION_FAILED):
            return AccessError(message)
        return ServiceError(message) if fault.fatal() else UnavailableError(message)
