"""Follows a topic as a member of a consumer group, and delivers each message once.

A batch is some messages of one partition, and goes in three steps:

1. Commit its first offset, with an intent in the commit's metadata: its last offset and its idempotency key.
2. Deliver it under that key.
3. Commit the offset after it, with no intent.

Whoever takes the partition over finds any intent, and delivers the same messages under the same key. The
broker refuses commits from a member that has lost the partition, so such a member starts no new batch.

Kafka forgets the offsets of an idle group. So a partition that has no offset and old messages is read from its start
only if the user says that the group is new.
"""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Mapping
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from stream_dp.errors import AccessError, ServiceError, UsageError
from stream_dp.sending.kafka.messages import Message
from stream_dp.sending.kafka.partition import OFFSET_DAYS, TopicProgress
from stream_dp.sending.kafka.settings import starts_at_earliest, without_secrets

log = logging.getLogger(__name__)

# Takes the source's name, some messages and their idempotency key. It returns only once the service has them.
Deliver = Callable[[str, list[Message], str], None]

_BATCH_MESSAGES = 10_000
_BATCH_BYTES = 1 << 20
_LINGER = 0.2
_ANSWER_SECONDS = 15.0
_RECEIPT_SECONDS = 3600
_REFUSALS = (KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError.GROUP_AUTHORIZATION_FAILED)
# librdkafka recovers from the others. It would pass over messages that it cannot unpack.
_LASTING = (KafkaError._BAD_COMPRESSION, KafkaError._NOT_IMPLEMENTED, KafkaError._AUTO_OFFSET_RESET)


class Topic:
    """It gives up once the group has taken no commit for `retry_for` seconds."""

    def __init__(self, name: str, settings: Mapping[str, str], retry_for: float, new_group: bool = False) -> None:
        self._name = name
        self._settings = settings
        self._retry_for = retry_for
        self._guards_against_rereading = starts_at_earliest(settings) and not new_group
        self._partitions: dict[int, TopicProgress] = {}
        self._assigned = False
        # Where other members' partitions ended when this one was first done with its own.
        self._ends: dict[int, int] = {}
        self._told_of_waiting = False
        self._failing_since: float | None = None
        self._last_fault = "no reason given"
        try:
            self._consumer = Consumer({**settings, "logger": log, "error_cb": self._note})
        except KafkaException as error:
            raise UsageError(f"Kafka settings: {self._words(error.args[0])}") from None

    def close(self) -> None:
        self._consumer.close()

    def follow(self, deliver: Deliver, *, until_end: bool = False) -> None:
        self._check_topic()
        self._consumer.subscribe([self._name], on_assign=self._gain, on_revoke=self._lose, on_lost=self._lose)
        while True:
            self._gather()
            try:
                self._look_up_intents()
                self._record_intents()
                self.finish(deliver)
                if until_end and self._is_at_end():
                    return
                self._failing_since = None
            except KafkaException as error:
                self._endure(error.args[0])

    def finish(self, deliver: Deliver) -> None:
        """Steps 2 and 3, for the batches that have had their first."""
        for number, partition in self._partitions.items():
            if (batch := partition.batch()) is not None and (intent := partition.intent):
                deliver(f"{self._name}[{number}]", batch, intent.key)
                partition.delivered(intent)
            partition.owe_the_end()
        owed = {number: each.owed for number, each in self._partitions.items() if each.owed is not None}
        self._commit([TopicPartition(self._name, number, offset, "") for number, offset in owed.items()])
        for number, offset in owed.items():
            self._partitions[number].owed, self._partitions[number].committed = None, offset

    def _is_at_end(self) -> bool:
        """Whether the whole group is: a member that has crashed keeps its partitions until its session runs out."""
        if not (self._assigned and all(each.is_done for each in self._partitions.values())):
            return False
        topic = self._consumer.list_topics(self._name, _ANSWER_SECONDS).topics[self._name]
        if topic.error:
            raise KafkaException(topic.error)
        others = [TopicPartition(self._name, number) for number in topic.partitions if number not in self._partitions]
        for other in others:
            if other.partition not in self._ends:
                if (offsets := self._consumer.get_watermark_offsets(other, _ANSWER_SECONDS)) is None:
                    return False
                first, end = offsets
                self._ends[other.partition] = end if end > first else 0
        commits = _checked(self._consumer.committed(others, _ANSWER_SECONDS)) if others else []
        behind = [each.partition for each in commits if max(each.offset, 0) < self._ends[each.partition]]
        if behind and not self._told_of_waiting:
            self._told_of_waiting = True
            log.warning("waiting for %s%s, which another member of the group holds", self._name, behind)
        return not behind

    def _record_intents(self) -> None:
        commits = []
        for number, partition in self._partitions.items():
            if self._guards_against_rereading and partition.may_have_been_sent:
                raise self._offsets_may_have_expired(number)
            partition.plan()
            if partition.intent and not partition.recorded:
                commits.append(
                    TopicPartition(self._name, number, partition.messages[0][0], partition.intent.metadata())
                )
        self._commit(commits)
        for commit in commits:
            partition = self._partitions[commit.partition]
            partition.recorded, partition.has_offset, partition.owed = True, True, None

    def _offsets_may_have_expired(self, number: int) -> UsageError:
        return UsageError(
            f"the Kafka group {self._settings['group.id']!r} has no offset in {self._name}[{number}], which holds "
            f"messages older than {OFFSET_DAYS} days. Kafka forgets the offsets of a group that is idle so long, so "
            "they may have been sent before, and would count twice. If they never were, pass --new-group once. "
            "Otherwise set each partition that has no offset to the time when `send` last ran, with "
            "kafka-consumer-groups --reset-offsets --to-datetime"
        )

    def _look_up_intents(self) -> None:
        new = [TopicPartition(self._name, number) for number, each in self._partitions.items() if not each.known]
        for commit in _checked(self._consumer.committed(new, _ANSWER_SECONDS)) if new else ():
            partition = self._partitions[commit.partition]
            partition.resume(commit.metadata, commit.offset)
            if partition.intent and time.time() - partition.intent.made > _RECEIPT_SECONDS:
                log.warning(
                    "%s[%d]: offsets %d to %d were being sent over an hour ago; if they arrived then, they count twice",
                    *(self._name, commit.partition, commit.offset, partition.intent.last),
                )

    def _commit(self, offsets: list[TopicPartition]) -> None:
        if offsets:
            _checked(self._consumer.commit(offsets=offsets, asynchronous=False))

    def _gather(self) -> None:
        """One message at a time: `consume` could return some from before a rebalance that it has served."""
        deadline = time.monotonic() + _LINGER
        # While commits fail, what is held stays held, and polling only serves the group.
        count = 1 if self._failing_since else _BATCH_MESSAGES
        size = 0
        while count and size < _BATCH_BYTES and (left := deadline - time.monotonic()) > 0:
            try:
                message: Any = self._consumer.poll(left)
            except KafkaException as error:
                raise ServiceError(f"Kafka failed: {self._words(error.args[0])}") from None
            if message is None:
                return
            fault, partition = message.error(), self._partitions.get(message.partition())
            if fault and fault.code() != KafkaError._PARTITION_EOF:
                self._judge(fault)
                log.warning("Kafka: %s", self._words(fault))
            elif partition and fault:
                partition.reach_end(message.offset())
            elif partition:
                value = message.value() or b""
                # A message without a timestamp has -1, and so counts as old.
                partition.add(message.offset(), value, message.timestamp()[1] / 1000)
                count, size = count - 1, size + len(value)

    def _gain(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        self._partitions |= {each.partition: TopicProgress() for each in partitions}
        self._assigned = True

    def _lose(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        for each in partitions:
            self._partitions.pop(each.partition, None)
        self._assigned = bool(self._partitions)

    def _check_topic(self) -> None:
        try:
            topics = self._consumer.list_topics(self._name, min(max(self._retry_for, 1), _ANSWER_SECONDS)).topics
        except KafkaException:
            self._consumer.poll(0)
            brokers = self._settings["bootstrap.servers"]
            raise ServiceError(f"no answer from Kafka at {brokers} ({self._last_fault})") from None
        if fault := topics[self._name].error:
            if fault.code() in (KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError.TOPIC_EXCEPTION):
                raise UsageError(f"Kafka has no topic {self._name!r}")
            self._judge(fault)

    def _endure(self, fault: KafkaError) -> None:
        """A commit fails during a rebalance, or while the group's coordinator moves."""
        self._judge(fault)
        self._failing_since = self._failing_since or time.monotonic()
        if time.monotonic() - self._failing_since > self._retry_for:
            raise ServiceError(f"Kafka takes no commit from this consumer: {self._words(fault)}")
        time.sleep(_LINGER)

    def _judge(self, fault: KafkaError) -> None:
        if fault.code() in _REFUSALS:
            group = self._settings["group.id"]
            raise AccessError(f"Kafka does not let this user read {self._name!r} in group {group!r}: {fault.str()}")
        if fault.fatal() or fault.code() in (KafkaError._FATAL, *_LASTING):
            raise ServiceError(f"Kafka failed: {self._words(fault)}")

    def _note(self, fault: KafkaError) -> None:
        if fault.code() != KafkaError._ALL_BROKERS_DOWN:
            self._last_fault = self._words(fault)

    def _words(self, fault: KafkaError) -> str:
        return without_secrets(fault.str(), self._settings)


def _checked(partitions: list[TopicPartition]) -> list[TopicPartition]:
    """A call that fails for some partitions only does not raise by itself."""
    for each in partitions:
        if each.error:
            raise KafkaException(each.error)
    return partitions
