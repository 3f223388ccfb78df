import hashlib
import json

import pytest

from stream_dp.store.keys import StreamKeys
from stream_dp.store.log.log import Append, Log
from stream_dp.store.log.receipts import Receipt
from stream_dp.store.redis.connection import Server

HOUR, NOTHING = 3600, Append({}, {}, {})
ERROR = {"line": 1, "field": "time", "cause": "is no time"}


@pytest.fixture
def log(redis):
    server, keys = Server(redis.url), StreamKeys("s")
    redis.client.hset(keys.log, "fingerprint", "f")
    yield Log(server, keys, "id", "f", 1)
    server.close()


def receipt(number, accepted=1, **more):
    """All of these fall in one bucket."""
    digest = hashlib.sha256(b"%d" % number).digest()
    reply = {"accepted": accepted, "late": 0, "skipped": 0, "rejected": 0, "errors": []} | more
    return Receipt(bytes(3) + digest[:13], digest[16:], reply)


def known(log, receipts):
    found = log.receipts([each.key for each in receipts], HOUR)
    return [found[each.key].reply if each.key in found else None for each in receipts]


def grow_older(redis, minutes):
    """A record's last byte is the minute in which it was written, from 1 to 255."""
    [name] = redis.client.keys("*:receipts:*")
    bucket = bytearray(redis.client.get(name))
    bucket[11::12] = [minute and (minute - 1 - minutes) % 255 + 1 for minute in bucket[11::12]]
    redis.client.set(name, bytes(bucket), keepttl=True)


def test_every_kind_of_reply_comes_back_as_it_was(log):
    kinds = [{"late": 3, "skipped": 2}, {"late": 4}, {"partly_late": 1}, {"rejected": 1, "errors": [ERROR]}]
    receipts = [receipt(n, n) for n in range(300)] + [receipt(300 + n, **kind) for n, kind in enumerate(kinds)]
    assert log.append(NOTHING, receipts[:100], HOUR, 1) == log.append(NOTHING, receipts[100:], HOUR, 1) == {}
    assert known(log, [*receipts, receipt(999)]) == [*(each.reply for each in receipts), None]


def test_a_commit_with_one_known_key_stores_no_receipt_and_names_that_key(log):
    log.append(NOTHING, [receipt(1)], HOUR, 1)
    [(key, earlier)] = log.append(NOTHING, [receipt(0), receipt(1)], HOUR, 1).items()
    assert (key, earlier.body, known(log, [receipt(0)])) == (receipt(1).key, receipt(1).body[:3], [None])


def test_a_receipt_that_format_1_stored_is_honoured(log, redis):
    old = receipt(1, 3)
    redis.client.set(f"stream-dp:log:s:receipt:{old.key.hex()}", json.dumps([old.body.hex(), old.reply]))
    assert log.append(NOTHING, [old], HOUR, 1) == {old.key: (old.body, old.reply)}


@pytest.mark.parametrize(("minutes", "is_known"), [(59, True), (61, False), (150, False), (-30, True)])
def test_a_receipt_lasts_an_hour_even_if_the_clock_is_put_back(log, redis, minutes, is_known):
    log.append(NOTHING, [receipt(1)], HOUR, 1)
    grow_older(redis, minutes)
    log.append(NOTHING, [receipt(2)], HOUR, 1)
    assert [each is not None for each in known(log, [receipt(1), receipt(2)])] == [is_known, True]


def test_hours_of_receipts_take_the_room_of_one_hour(log, redis):
    for step in range(60):
        log.append(NOTHING, [receipt(20 * step + n) for n in range(20)], HOUR, 1)
        grow_older(redis, 7)
    assert None not in known(log, [receipt(n) for n in range(1040, 1200)])
    assert known(log, [receipt(n) for n in range(1040)]) == [None] * 1040
    [name] = redis.client.keys("*:receipts:*")
    assert redis.client.strlen(name) <= 180 * 12 * 9 / 8
    assert 0 < redis.client.ttl(name) <= HOUR
