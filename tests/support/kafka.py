"""librdkafka's mock cluster, on loopback."""

import time
from contextlib import closing

from confluent_kafka import Consumer, Producer, TopicPartition

PARTITIONS = 4
# The mock holds a rebalance open for about as long as a session lasts.
QUICK = ["session.timeout.ms=3000", "heartbeat.interval.ms=200", "fetch.wait.max.ms=50"]


class Cluster:
    """It lasts as long as its producer. A topic is created by its first message."""

    def __init__(self):
        self.producer = Producer({"test.mock.num.brokers": 1, "log_level": 0})
        (broker,) = self.producer.list_topics(timeout=60).brokers.values()
        self.address = f"{broker.host}:{broker.port}"

    def produce(self, values, partition=None, days_ago=0):
        timestamp = int((time.time() - days_ago * 86_400) * 1000)
        for number, value in enumerate(values):
            place = number % PARTITIONS if partition is None else partition
            self.producer.produce("t", value, partition=place, timestamp=timestamp)
        assert self.producer.flush(60) == 0

    def committed(self):
        """The default group's offset in each partition, or 0."""
        with closing(Consumer({"bootstrap.servers": self.address, "group.id": "stream-dp.s"})) as consumer:
            found = consumer.committed([TopicPartition("t", number) for number in range(PARTITIONS)], 60)
        return [max(each.offset, 0) for each in found]

    def arguments(self, url):
        options = [word for option in QUICK for word in ("--kafka-option", option)]
        return ["send", "s", "--url", url, "--kafka", self.address, "--topic", "t", *options]
