from dataclasses import replace

import msgpack
import pytest
from confluent_kafka import OFFSET_INVALID

from stream_dp.errors import ServiceError
from stream_dp.sending.kafka.messages import message_batches
from stream_dp.sending.kafka.partition import TopicProgress
from tests.ingest.reading import USER_AND_KEY, delivered, for_sending

GOOD = [b'{"user":"ann","key":"a"}', msgpack.packb({"user": "ann", "key": "a"})]
BAD = {
    "two objects": GOOD[0] + b"\n" + GOOD[0],
    "two maps": GOOD[1] * 2,
    "an array": b"[%s]" % GOOD[0],
    "an open object": b'{"user":"bob","key":',
    "a line feed in a string": b'{"user":"b\nb"}',
    "a map that claims more": b"\xdf\xff\xff\xff\xff",
    "a map nested deep": b"\x81\xa1a" * 5000 + b"\x01",
    "gzip": b"\x1f\x8b\x08\0",
    "UTF-16": '{"user":"bob"}'.encode("utf-16"),
    "too long": b'{"user":"bob"' + b" " * (9 << 20) + b"}",
}


def fates(values, fields=USER_AND_KEY):
    messages = [(100 + 2 * place, value) for place, value in enumerate(values)]
    outcome = delivered((batch for _, batch in message_batches(messages, for_sending(fields), "t")), fields)
    return sorted(outcome.lines), [error[0] for error in outcome.errors]


@pytest.mark.parametrize("name", BAD)
def test_a_bad_message_is_rejected_under_its_offset_and_alone(name):
    assert fates([BAD[name], *GOOD]) == ([102, 104], [100])


@pytest.mark.parametrize("bad", [b'{"batch": null}', b'{"batch": [{"user": "', msgpack.packb({"batch": None})])
def test_a_bad_envelope_is_one_rejected_row_and_each_event_has_its_messages_offset(bad):
    good = b'{"batch": [%s, %s]}' % (GOOD[0], GOOD[0])
    assert fates([bad, good], replace(USER_AND_KEY, records="batch")) == ([102, 102], [100])


def test_json_behind_a_schema_registry_header_is_read():
    assert fates([b"\0\0\0\0\n" + GOOD[0]]) == ([100], [])


def test_a_batch_is_sent_again_only_once_all_that_is_left_of_it_has_been_read():
    partition = TopicProgress()
    partition.resume(f"stream-dp 1 last=7 key={'a' * 32} time=0")
    partition.add(5, b"five")
    partition.plan()
    assert partition.batch() is None
    partition.add(9, b"nine")
    assert (partition.batch(), partition.intent.key) == ([(5, b"five")], "a" * 32)


def test_an_intent_of_a_newer_format_is_not_ignored():
    with pytest.raises(ServiceError, match="upgrade"):
        TopicProgress().resume("stream-dp 2 something")


def test_an_old_message_that_arrives_while_a_partition_is_followed_cannot_have_been_sent_before():
    waiting, arriving = TopicProgress(), TopicProgress()
    arriving.reach_end(0)
    for partition in (waiting, arriving):
        partition.add(0, b"{}", timestamp=0)
        partition.resume(None, OFFSET_INVALID)
    assert (waiting.may_have_been_sent, arriving.may_have_been_sent) == (True, False)
