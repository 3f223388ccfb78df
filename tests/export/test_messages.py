"""Kafka and webhooks get each release at least once, and in order."""

import base64
import json
import subprocess
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from confluent_kafka import Consumer, KafkaError, TopicPartition
from standardwebhooks import Webhook

from tests.support.kafka import PARTITIONS, Cluster
from tests.support.processes import PROGRAM, free_port, wait_for

SECRET = "whsec_" + base64.b64encode(b"a secret of thirty-two bytes....").decode()
METRICS = {
    "cells": {"by": ["zip"], "keys": {"zip": ["007"]}, "totals": [[]]},
    "greedy": {"epsilon": 0.4, "delta": 1e-7},
}


@pytest.fixture
def receiver(monkeypatch):
    """Keeps what the specification's own library verifies. `answer` gives each request's status."""
    monkeypatch.setenv("STREAM_DP_WEBHOOK_SECRET", SECRET)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            server.received.append((self.headers["webhook-id"], server.verifier.verify(body, dict(self.headers))))
            self.send_response(server.answer(len(server.received)))
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.received, server.answer, server.verifier = [], lambda number: 204, Webhook(SECRET)
        server.url = f"http://127.0.0.1:{server.server_port}/hunter2"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


def test_a_webhook_is_signed_retried_and_resumed_where_it_was_refused(cli, release, receiver):
    documents = release(1, 4, metrics=METRICS)
    assert "withheld" in {each["status"] for each in documents}
    receiver.answer = lambda number: {2: 503, 5: 401}.get(number, 204)
    refused = cli("export", "s", "--to", receiver.url)
    assert (refused.code, "answered 401 to release 4" in refused.err, "hunter2" in refused.err) == (1, True, False)
    assert cli("export", "s", "--to", receiver.url).code == cli("export", "s", "--to", receiver.url).code == 0
    assert [body for _, body in receiver.received] == [documents[n - 1] for n in (1, 2, 2, 3, 4, 4, 5, 6, 7, 8)]
    assert len({identity for identity, _ in receiver.received}) == 8


def test_an_exporter_that_is_killed_before_the_answer_sends_that_release_again(cli, release, receiver):
    documents, arguments = release(1, 4), ["export", "s", "--to", receiver.url, "--cursor", "cursor.json"]

    def kill_at_the_third(number):
        if number == 3:
            process.kill()
        return 204

    receiver.answer = kill_at_the_third
    process = subprocess.Popen([*PROGRAM, *arguments])
    assert process.wait(120) == -9
    cli(*arguments)
    assert [body for _, body in receiver.received] == [documents[n - 1] for n in (1, 2, 3, 3, 4)]
    assert "hunter2" not in Path("cursor.json").read_text()
    assert "another stream or destination" in cli(*arguments[:3], receiver.url + "3", *arguments[4:]).err


def test_a_webhook_needs_a_secret_which_may_be_plain_text_in_a_file(cli, release, receiver, monkeypatch):
    release(1, 1)
    monkeypatch.delenv("STREAM_DP_WEBHOOK_SECRET")
    assert "set STREAM_DP_WEBHOOK_SECRET" in cli("export", "s", "--to", receiver.url).err
    Path("secret").write_text("a secret of thirty-two bytes....\n")
    monkeypatch.setenv("STREAM_DP_WEBHOOK_SECRET_FILE", "secret")
    assert (cli("export", "s", "--to", receiver.url).code, len(receiver.received)) == (0, 1)


@pytest.mark.parametrize("secret", [SECRET.removeprefix("whsec_"), "0123abcd" * 8, "my-own-secret!"])
def test_a_secret_without_the_prefix_verifies_as_base64_and_as_it_stands(cli, release, receiver, monkeypatch, secret):
    monkeypatch.setenv("STREAM_DP_WEBHOOK_SECRET", secret)
    for day, given in enumerate((secret, secret.encode()), 1):
        release(day, day)
        receiver.verifier = Webhook(given)
        assert (cli("export", "s", "--to", receiver.url, "--retry-for", "0").code, len(receiver.received)) == (0, day)


def test_kafka_gets_nothing_past_a_release_that_it_refuses(cli, release, monkeypatch):
    """The mock cluster refuses no message, so a stand-in for the client reports the broker's answers."""
    taken, refused = [], {"3"}

    class Producer:
        def __init__(self, settings):
            self.waiting = []

        def produce(self, *_, headers, on_delivery):
            self.waiting.append((headers["sequence"], on_delivery))

        def flush(self, timeout):
            for sequence, report in self.waiting:
                taken.extend({sequence} - refused)
                report(KafkaError(KafkaError.MSG_SIZE_TOO_LARGE) if sequence in refused else None, None)
            self.purge()

        def purge(self):
            self.waiting = []

    monkeypatch.setattr("stream_dp.export.kafka.Producer", Producer)
    release(1, 5)
    arguments = ["export", "s", "--to", "kafka://127.0.0.1:1/t"]
    assert ("max.message.bytes" in cli(*arguments).err, taken) == (True, ["1", "2"])
    refused.clear()
    assert (cli(*arguments).code, taken) == (0, list("12345"))


def test_kafka_gets_each_metric_in_order_and_the_cursor_moves_only_on_delivery(cli, release):
    documents, kafka, messages = release(1, 2, metrics=METRICS), Cluster(), []
    away = ["--to", f"kafka://127.0.0.1:{free_port()}/t", "--kafka-option", "message.timeout.ms=300"]
    result = cli("export", "s", *away, "--retry-for", "0", "--cursor", "cursor.json")
    assert (result.code, "did not take a release" in result.err, Path("cursor.json").exists()) == (1, True, False)

    arguments = ["export", "s", "--to", f"kafka://{kafka.address}/t"]
    assert cli(*arguments).code == 0
    documents += release(3, 4, metrics=METRICS)
    assert "exported 4 new" in cli(*arguments).err
    with closing(Consumer({"bootstrap.servers": kafka.address, "group.id": "test", "fetch.wait.max.ms": 10})) as reader:
        reader.assign([TopicPartition("t", number, 0) for number in range(PARTITIONS)])
        wait_for(lambda: messages.extend(reader.consume(100, 0.1)) or len(messages) >= 8)
    kafka.producer.close()
    for metric in METRICS:
        ours = [each for each in messages if each.key() == f"s/{metric}".encode()]
        wanted = [each for each in documents if each["metric"] == metric]
        assert [json.loads(each.value()) for each in ours] == wanted
        assert [each.headers() for each in ours] == [[("sequence", b"%d" % each["sequence"])] for each in wanted]
