import json
import subprocess
import sys
import threading
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import msgpack
import pytest
from confluent_kafka import Consumer

from stream_dp.engine.limits import Limits
from stream_dp.store.log.log import Log
from tests.support.kafka import Cluster
from tests.support.processes import PROGRAM, wait_for
from tests.support.served import live_spec, served

pytestmark = pytest.mark.long


@pytest.fixture
def kafka():
    cluster = Cluster()
    yield cluster
    cluster.producer.close()


@pytest.fixture
def service(ledger):
    """Its bound on a user is loose, so that an event that is sent twice shows."""
    with served(ledger, live_spec("1s", max_events=10)) as service:
        yield service


@pytest.fixture
def first_reply(monkeypatch):
    """The service stores the first batch, sets `stored`, and replies only once `release` is set."""
    accept, gate = Log.append, threading.Semaphore()

    class Held:
        stored, release = threading.Event(), threading.Event()

    def accept_and_hold(self, *work):
        reply = accept(self, *work)
        if gate.acquire(blocking=False):
            Held.stored.set()
            Held.release.wait(120)
        return reply

    monkeypatch.setattr(Log, "append", accept_and_hold)
    # Small requests share their commits, so holding one would hold them all.
    monkeypatch.setattr("stream_dp.server.routes.events.may_merge", lambda *_: False)
    yield Held
    Held.release.set()


def events(count, region="eu"):
    return [json.dumps({"user": f"{region}{number}", "region": region}).encode() for number in range(count)]


@contextmanager
def sender(kafka, service, *more):
    with subprocess.Popen([*PROGRAM, *kafka.arguments(service.url), *more]) as sent:
        try:
            yield sent
        finally:
            sent.kill()


def test_a_bad_message_is_one_rejected_row_and_offsets_move_past_it(cli, kafka, service):
    event = {"user": "ann", "region": "us"}
    packed = msgpack.packb(event)
    kafka.produce([b'{"user": "open', *events(2), packed[:-1], packed, None, json.dumps(event, indent=1)], partition=0)
    result = cli(*kafka.arguments(service.url), "--until-end")
    assert (result.code, result.out) == (2, "4 accepted, 0 late, 1 skipped, 2 rejected\n")
    assert "t[0]: offset 0: is not valid JSON" in result.err
    assert "t[0]: offset 3:" in result.err
    assert (kafka.committed(), service.total()) == ([7, 0, 0, 0], [2, 2])


def test_a_group_whose_offsets_may_have_expired_does_not_read_the_topic_again(cli, kafka, service):
    arguments = [*kafka.arguments(service.url), "--until-end"]
    kafka.produce(events(8), days_ago=7.1)
    assert cli(*arguments, "--new-group").code == 0
    # With its offsets in place, the age of a message does not matter.
    kafka.produce(events(4, "us"), days_ago=30)
    assert cli(*arguments).code == 0
    # The mock expires nothing. To a consumer, a group that has expired is one that never was.
    for _ in range(2):
        result = cli(*arguments, "--group", "expired")
        assert (result.code, "'expired' has no offset in t[" in result.err) == (2, True)
    assert service.total() == [8, 4]


def test_a_new_group_reads_messages_that_no_expired_group_can_have_read(cli, kafka, service):
    kafka.produce(events(8), days_ago=6.9)
    assert cli(*kafka.arguments(service.url), "--until-end").code == 0
    assert service.total() == [8, 0]


def test_a_sender_killed_between_acceptance_and_commit_neither_loses_nor_doubles(cli, kafka, service, first_reply):
    kafka.produce(events(40))
    with sender(kafka, service):
        assert first_reply.stored.wait(120)
    first_reply.release.set()
    assert kafka.committed() == [0, 0, 0, 0]
    # These would join the batch that is in doubt, if its end were not on record.
    kafka.produce(events(20, "us"))
    assert cli(*kafka.arguments(service.url), "--until-end").code == 0
    assert (kafka.committed(), service.total()) == ([15] * 4, [40, 20])


def test_a_rebalance_while_a_batch_is_in_doubt_neither_loses_nor_doubles(kafka, service, first_reply):
    kafka.produce(events(40))
    impatient = ["--kafka-option", "max.poll.interval.ms=3000"]
    with sender(kafka, service, *impatient) as first:
        assert first_reply.stored.wait(120)
        kafka.produce(events(20, "us"))
        with sender(kafka, service) as second:
            wait_for(lambda: kafka.committed() == [15] * 4, what="the second member to take over")
            # The first wakes up with batches of partitions that it has lost, and then joins again.
            first_reply.release.set()
            kafka.produce(events(20, "us"))
            second.terminate()
            second.wait(120)
            kafka.produce(events(20))
            wait_for(lambda: kafka.committed() == [25] * 4, what="the first member to take over")
            assert first.poll() is None
    assert service.total() == [60, 40]


def test_a_sender_that_is_asked_to_stop_settles_its_batch_first(kafka, service, first_reply):
    kafka.produce(events(3), partition=0)
    with sender(kafka, service) as process:
        assert first_reply.stored.wait(120)
        process.terminate()
        assert process.wait(120) == 143
    first_reply.release.set()
    assert (kafka.committed(), service.total()) == ([3, 0, 0, 0], [3, 0])


def test_settings_come_from_a_file_and_no_secret_is_shown(cli, kafka):
    kafka.produce(events(1))
    arguments = [*kafka.arguments(kafka.address), "--kafka-config", "kafka.conf", "--retry-for", "0"]
    sasl = "# ours\nsecurity.protocol = SASL_PLAINTEXT\nsasl.mechanism=PLAIN\nsasl.username=me\nsasl.password=hunter2\n"
    for text, code, words in [
        (sasl, 1, "no answer from Kafka"),
        ("sasl.pasword=hunter2", 2, "sasl.pasword"),
        ("\nhunter2", 2, "kafka.conf: line 2"),
        ("enable.auto.commit=true", 2, "must be false"),
    ]:
        Path("kafka.conf").write_text(text)
        result = cli(*arguments)
        assert (result.code, words in result.err, "hunter2" in result.err) == (code, True, False), result.err


def test_a_topic_that_does_not_exist_is_named(cli, kafka):
    result = cli(*kafka.arguments(kafka.address))
    assert (result.code, "Kafka has no topic 't'" in result.err) == (2, True)


def test_without_the_extra_the_error_says_what_to_install(cli, kafka, monkeypatch):
    monkeypatch.setitem(sys.modules, "confluent_kafka", None)
    monkeypatch.delitem(sys.modules, "stream_dp.sending.kafka.topic", raising=False)
    result = cli(*kafka.arguments(kafka.address))
    assert (result.code, "pip install 'stream-dp[kafka]'" in result.err) == (2, True)


def test_a_batch_that_is_too_large_goes_in_parts_and_a_message_that_is_blocks_nothing(cli, kafka, ledger):
    huge = json.dumps({"user": "ann" * 700, "region": "eu"}).encode()
    packed = [msgpack.packb({"user": number, "region": "us"}) for number in range(100)]
    kafka.produce([*events(50), huge, *events(50), *packed], partition=0)
    with served(ledger, live_spec("1s", max_events=10), limits=Limits(body_bytes=1000)) as service:
        result = cli(*kafka.arguments(service.url), "--until-end")
        assert (result.code, result.out) == (2, "200 accepted, 0 late, 0 skipped, 1 rejected\n")
        assert "t[0]: offset 50: is too large" in result.err
        assert (kafka.committed(), service.total()) == ([201, 0, 0, 0], [100, 100])


def test_until_end_waits_for_the_partitions_of_a_member_that_does_nothing(kafka, service, tmp_path):
    kafka.produce(events(40))
    settings = {"bootstrap.servers": kafka.address, "group.id": "stream-dp.s", "group.protocol": "consumer"}
    command = ["send", "s", "--url", service.url, "--kafka", kafka.address, "--topic", "t", "--until-end"]
    command += ["--kafka-option", "group.protocol=consumer"]
    with ExitStack() as stack:
        with closing(Consumer(settings | {"enable.auto.commit": False})) as idle:
            idle.subscribe(["t"])
            wait_for(lambda: not idle.poll(0) and idle.assignment(), what="the idle member to join")
            stderr = stack.enter_context((tmp_path / "stderr").open("w"))
            process = stack.enter_context(subprocess.Popen([*PROGRAM, *command], stderr=stderr))
            stack.callback(process.kill)
            # It must poll to hand half of its partitions over.
            wait_for(lambda: not idle.poll(0) and "waiting for t[" in (tmp_path / "stderr").read_text())
            assert sorted(kafka.committed()) == [0, 0, 10, 10]
        assert process.wait(120) == 0
    assert (kafka.committed(), service.total()) == ([10] * 4, [40, 0])
