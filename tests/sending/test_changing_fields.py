"""A sender whose stream begins to read other fields loses no row, and one message spoils no other."""

import msgpack
import pytest

from stream_dp.errors import ServiceError
from stream_dp.ingest.from_spec import fields_of
from stream_dp.sending import delivery
from stream_dp.sending.delivery import Sender
from stream_dp.sending.kafka.messages import message_batches
from tests.ingest.reading import posted
from tests.support.specs import make_spec

UNREADABLE_OS = b'{"user":"eve","os":' + b"1" * 5000 + b"}"


def reading(*by, **stream):
    return fields_of(make_spec(stream={"time": None, **stream}, **({"by": list(by), "discover": True} if by else {})))


class Service:
    def __init__(self, fields):
        self.fields, self.users, self.rejected = fields, [], 0

    def describe(self):
        return {name: getattr(self.fields.wanted, name) for name in ("fields", "user", "encoding", "records")}

    def post(self, body, content_type, key):
        outcome = posted(body, self.fields, content_type)
        self.users += [row[0] for row in outcome.rows]
        self.rejected += outcome.rejected
        return {"errors": []}


def send(sender, messages):
    for name, batch in message_batches(list(enumerate(messages)), sender.wanted(), "t"):
        list(sender.deliver(batch, name))


@pytest.mark.parametrize(("before", "after"), [((), ("os",)), (("os",), ())], ids=["begins", "stops"])
def test_each_row_arrives_once_though_the_fields_decide_which_lines_are_broken(before, after):
    service = Service(reading(*before))
    (sender := Sender(service.describe, service.post)).wanted()
    service.fields = reading(*after)
    send(sender, [UNREADABLE_OS, UNREADABLE_OS, *(b'{"user":"%c","os":"ios"}' % name for name in b"abc")])
    assert (service.users, service.rejected) == (["a", "b", "c"], 2)


def test_a_service_whose_processes_keep_disagreeing_is_given_up_on(monkeypatch):
    monkeypatch.setattr(delivery.time, "sleep", (pauses := []).append)
    with pytest.raises(ServiceError, match="one spec"):
        send(Sender(Service(reading()).describe, Service(reading("os")).post), [b'{"user":"a"}'])
    assert 60 < sum(pauses) < 600


def test_a_file_is_read_for_the_fields_that_the_stream_has_now(tmp_path):
    service = Service(reading("os"))
    (sender := Sender(service.describe, service.post)).wanted()
    service.fields = reading()
    (tmp_path / "a.csv").write_text("user\na\n")
    for batch in sender.batches([tmp_path / "a.csv"]):
        list(sender.deliver(batch))
    assert service.users == ["a"]


@pytest.mark.parametrize(
    ("stream", "messages"),
    [
        ({"encoding": "utf-16"}, ['{"user":"a"}'.encode("utf-16"), b'{"user":"eve"}']),
        ({"records": "batch"}, [msgpack.packb({"batch": [{"user": "a"}, {"user": "eve", (1,): 1}]})]),
        (
            {"records": "a.batch"},
            [msgpack.packb({"a": {"batch": [{"user": "a"}, {"user": "eve", "x": None}]}})[:-1] + b"\xd4\xff\0"],
        ),
    ],
)
def test_what_cannot_be_decoded_is_one_rejected_row(stream, messages):
    service = Service(reading(**stream))
    send(Sender(service.describe, service.post), messages)
    assert (service.users, service.rejected) == (["a"], 1)
