import gzip
import io
import json
import logging
import time

import msgpack
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from stream_dp.engine.limits import Limits
from stream_dp.store.log.opening import recorded_shards
from tests.support.processes import wait_for
from tests.support.served import live_spec, served

ROUTE = "/v1/streams/s/events"
EVENTS = [{"user": "ann", "region": "eu"}, {"user": "bob", "region": "us"}, {"user": "cy", "region": "us"}]


def parquet(events):
    buffer = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(events), buffer)
    return buffer.getvalue()


ENCODERS = {
    "application/json": json.dumps,
    "application/x-ndjson": lambda events: "\n".join(map(json.dumps, events)),
    "text/csv": lambda events: "user,region\n" + "".join(f"{e['user']},{e['region']}\n" for e in events),
    "application/msgpack": msgpack.packb,
    "application/vnd.apache.parquet": parquet,
}


def test_every_format_is_counted(ledger):
    with served(ledger, live_spec("1s", max_events=10)) as service:
        for kind, encode in ENCODERS.items():
            reply = service.http.post(ROUTE, content=encode(EVENTS), headers={"Content-Type": kind})
            assert reply.json() == {"accepted": 3, "late": 0, "skipped": 0, "rejected": 0, "errors": []}
        assert service.total() == [5, 10]


def test_good_rows_are_taken_and_each_other_row_is_accounted_for(ledger, caplog):
    caplog.set_level(logging.DEBUG, "stream_dp")
    now = time.time()
    times = [now + 1, "secret-time", now + 365 * 86400, now - 30, now - 3600, None]
    with served(ledger, live_spec("2s", stream={"time": "time", "grace": "30s"})) as service:
        times[0] = time.time()
        reply = service.send([{"user": "secret-user", "region": "eu", "time": each} for each in times]).json()
    assert [(error["line"], error["field"]) for error in reply.pop("errors")] == [(2, "time"), (3, "time")]
    assert reply == {"accepted": 1, "late": 1, "skipped": 2, "rejected": 2}
    assert "secret" not in caplog.text


def test_redis_never_holds_a_user_id_or_an_idempotency_key(ledger, redis):
    with served(ledger, live_spec()) as service:
        service.send([{"user": "secret-user", "region": "eu"}], headers={"Idempotency-Key": "secret-key"})
    stored = b"".join(path.read_bytes() for path in redis.folder.rglob("*.aof"))
    assert b"stream-dp:log:s:partition" in stored
    assert b"secret-user" not in stored
    assert b"secret-key" not in stored


@pytest.mark.parametrize(
    ("route", "request_", "status", "cause"),
    [
        ("/v1/streams/other/events", {"json": EVENTS}, 404, "no stream 'other'"),
        (ROUTE, {"content": "<a/>", "headers": {"Content-Type": "text/xml"}}, 415, "text/csv"),
        (ROUTE, {"content": "{}", "headers": {"Content-Encoding": "br"}}, 415, "gzip"),
        (ROUTE, {"content": "usr,region\n1,eu\n", "headers": {"Content-Type": "text/csv"}}, 400, "user"),
        (ROUTE, {"content": "junk", "headers": {"Content-Encoding": "gzip"}}, 400, ""),
        (ROUTE, {"content": b"x" * 100_001}, 413, "100,000 bytes"),
        (ROUTE, {"content": iter([b"x" * 60_000] * 2)}, 413, "100,000 bytes"),
        (ROUTE, {"content": gzip.compress(b"{}\n" * 10**7), "headers": {"Content-Encoding": "gzip"}}, 413, "100,000"),
        (ROUTE, {"json": EVENTS, "headers": {"Idempotency-Key": "k" * 300}}, 422, "Idempotency-Key"),
    ],
)
def test_a_bad_request_gets_its_status_and_cause_and_stores_nothing(ledger, route, request_, status, cause):
    with served(ledger, live_spec(), limits=Limits(body_bytes=100_000)) as service:
        reply = service.http.post(route, **request_)
        assert reply.status_code == status
        assert cause in reply.json()["error"]
        assert service.service.streams["s"].logs[0].state().bytes == 0


def test_a_retry_gets_the_same_reply_and_another_body_under_its_key_is_refused(ledger):
    key = {"headers": {"Idempotency-Key": "batch-1"}}
    with served(ledger, live_spec("1s", max_events=10)) as service:
        first = service.send(EVENTS, **key).json()
        assert service.total() == [1, 2]
        assert service.send(EVENTS, **key).json() == first
        assert service.send(EVENTS[:1], **key).status_code == 422
        assert service.total() == [1, 2]


def test_a_row_that_some_metric_counts_is_accepted_and_not_late(ledger):
    spec = live_spec(metrics={"short": {"window": "1s"}, "long": {"window": "1h"}}, stream={"time": "time"})
    with served(ledger, spec) as service:
        reply = service.send([{"user": "ann", "time": time.time() - 30}]).json()
    assert reply == {"accepted": 1, "partly_late": 1, "late": 0, "skipped": 0, "rejected": 0, "errors": []}


def test_one_user_with_endless_keys_does_not_shut_others_out(ledger):
    with served(ledger, live_spec(keys=None, discover=True), limits=Limits(cells=1000)) as service:
        service.send([{"user": "ann", "region": f"key {i}"} for i in range(400_000)])
        registration = service.service.streams["s"].registration
        held = wait_for(lambda: (shards := recorded_shards(ledger, registration)) and sum(s["cells"] for s in shards))
        assert held < 1000
        assert service.send(EVENTS).json()["accepted"] == 3
