"""Requests that are read and committed together each get what they would have got alone."""

import gzip
import json
import random
from functools import partial

import msgpack
import pytest

from stream_dp.engine.limits import Limits
from stream_dp.engine.serve.intake import Request
from stream_dp.errors import BacklogError, InputError, KeyReusedError, UnavailableError
from stream_dp.ingest.formats.otlp.export import Export, encoding_for
from stream_dp.ingest.small import body_rows, export_rows
from stream_dp.ingest.sources.inputs import body_pieces
from stream_dp.store.log.log import Log
from tests.support import otlp
from tests.support.ledgers import lose_reply
from tests.support.services import START, events, ndjson, served_spec
from tests.support.specs import make_spec

JSON, NDJSON, MSGPACK, LIMIT = "application/json", "application/x-ndjson", "application/msgpack", 2**26


def request(body, arrived=5, key=None, kind=NDJSON):
    body = body if isinstance(body, bytes) else ndjson(body)
    if kind == otlp.PROTOBUF:
        read = Export(body, encoding_for(kind), None, LIMIT).pieces
        cut = partial(export_rows, body, encoding_for(kind), None, limit=LIMIT)
    else:
        cut = partial(body_rows, body, kind, None, limit=LIMIT)
        read = partial(body_pieces, body, kind, None, limit=LIMIT)
    return Request(body, read, START * 10**9 + round(arrived * 10**9), key, cut)


def together(served, requests):
    return served.stream.intake.accept_together(requests, served.stream.logs[0])


def alone(served, each):
    try:
        return served.stream.intake.accept(each)
    except InputError as error:
        return str(error)


def reply(accepted=0, late=0, skipped=0):
    return {"accepted": accepted, "late": late, "skipped": skipped, "rejected": 0, "errors": []}


@pytest.fixture
def commits(monkeypatch):
    append, made = Log.append, []
    monkeypatch.setattr(Log, "append", lambda *args: made.append(1) or append(*args))
    return made


def test_many_requests_take_one_commit_and_all_are_counted(site, commits):
    with site.serve() as served:
        served.reach("leading")
        sizes = [1 + number % 3 for number in range(300)]
        requests = [request(events(size, at=5, first=3 * n), key=f"k{n}") for n, size in enumerate(sizes)]
        assert (together(served, requests), len(commits)) == ([reply(size) for size in sizes], 1)
        site.seconds = 10
        assert served.counts(1) == [600]


def odd_request(chance):
    def row():
        user = chance.choice(["ann", "ann", "bob", 7, "é", None, "", [1]])
        time = chance.choice([START + 25, START + 25, START + 15, START + 5, START - 5, START + 900, None, "noon"])
        return {"user": user, "time": time, "v": chance.choice([1, 1, 1, 2.5, "3", None, "x"])}

    rows, shape = [row() for _ in range(chance.choice([1, 1, 2, 14]))], chance.randrange(7)
    if shape == 0:
        records = [otlp.record({name: cell for name, cell in each.items() if cell is not None}) for each in rows]
        return request(otlp.encoded(otlp.request(records), otlp.PROTOBUF), 25, kind=otlp.PROTOBUF)
    texts = [ndjson(rows), json.dumps(rows), json.dumps([*rows, 1], indent=1), json.dumps(rows[0], indent=2)]
    body = chance.choice([text if isinstance(text, bytes) else text.encode() for text in texts])
    kind = chance.choice([JSON, NDJSON, "text/plain", None, MSGPACK])
    if kind == MSGPACK:
        body = msgpack.packb(chance.choice([rows, rows[0], [*rows, 1]]))
    if shape < 3:
        at = chance.randrange(len(body))
        junk = chance.choice([b"\n", b"\n\n", b"\r", b'"', b"\xff", b"}", b"[", b"\0", b'}\n{"', b"9" * 5000])
        body = chance.choice([body[:at], body[:at] + junk + body[at:], body + junk])
    return request(gzip.compress(body) if shape == 3 else body, 25, kind=kind)


def test_a_request_gets_the_reply_that_it_gets_alone_whatever_it_is_merged_with(site):
    chance = random.Random(1)
    requests = [odd_request(chance) for _ in range(400)]
    sums = {"window": "20s", "value": "v", "range": [0, 9], "stats": ["sum"]}
    spec = served_spec({"a": {}, "b": sums, "c": {"window": "100s", "where": "lower(user) = 'ann' and v < 3"}})
    with site.serve(spec, ingest_only=True) as served:
        served.look()
        outcomes = [each for first in range(0, 400, 40) for each in together(served, requests[first : first + 40])]
        pairs = [(outcome, each) for outcome, each in zip(outcomes, requests, strict=True) if outcome is not None]
        counted = served.stream.logs[0].state().rows
        assert [outcome for outcome, _ in pairs] == [alone(served, each) for _, each in pairs]
        # Which fields were seen is noted once a commit, and not once a row.
        fates, again = [fate for fate in counted if not fate.startswith("field")], served.stream.logs[0].state().rows
        assert [again[fate] for fate in fates] == [2 * counted[fate] for fate in fates]
    assert len(pairs) > 200
    for fate in ("accepted", "late", "partly_late", "skipped", "rejected"):
        assert any(outcome.get(fate) for outcome, _ in pairs)


def test_each_request_is_late_or_not_by_its_own_arrival(site):
    with site.serve(served_spec(grace="1s"), seal_margin=5) as served:
        served.reach("leading")
        arrivals = [11.001, 10.5, 11, 10.999, 12, 10.999999]
        found = together(served, [request(events(2, at=5), arrived) for arrived in arrivals])
        assert [each["accepted"] for each in found] == [0, 2, 0, 2, 0, 2]
        site.seconds = 16
        assert served.counts(1) == [6]


def test_events_without_a_time_each_get_their_own_requests_arrival(site, commits):
    spec = make_spec({"m": {"window": "10s"}}, {"time": None, "grace": "1s"}, {"period": "1000s"})
    with site.serve(spec) as served:
        served.reach("leading")
        together(
            served, [request(events(1, 0, first=n), arrived) for n, arrived in enumerate([9.9, 10, 10.1, 9.8, 10])]
        )
        site.seconds = 21
        assert (served.counts(2), len(commits)) == ([2, 3], 1)


def test_a_time_is_too_far_ahead_by_its_own_requests_arrival(site):
    with site.serve(ingest_only=True) as served:
        found = together(served, [request(events(1, at=302), arrived) for arrived in (1, 3)])
    assert [(each["accepted"], each["rejected"]) for each in found] == [(0, 1), (1, 0)]


def test_retries_and_reused_keys_among_new_requests_change_nothing_for_those(site):
    with site.serve() as served:
        served.reach("leading")
        served.send(events(2, at=5), "old")
        served.send(events(1, at=5), "reused")
        keys = {"new": 4, "old": 2, "reused": 3, None: 8}
        found = together(served, [request(events(size, at=5), key=key) for key, size in [*keys.items(), ("new", 4)]])
        assert isinstance(found.pop(2), KeyReusedError)
        assert found == [reply(4), reply(2), reply(8), None]
        assert served.send(events(4, at=5), "new") == reply(4)
        site.seconds = 10
        assert served.counts(1) == [15]


def test_a_merged_commit_whose_reply_is_lost_is_counted_once_when_each_sender_retries(site, monkeypatch):
    requests = [request(events(2, at=5), key=f"k{number}") for number in range(20)]
    with site.serve() as served:
        served.reach("leading")
        lose_reply(monkeypatch, served.ledger.server, "append", UnavailableError("lost"))
        assert {type(each) for each in together(served, requests[:10])} == {UnavailableError}
        assert together(served, requests) == [reply(2)] * 20
        site.seconds = 10
        assert served.counts(1) == [40]


def test_a_full_log_refuses_only_the_requests_that_it_would_refuse_alone(site, commits):
    with site.serve(ingest_only=True) as served:
        served.send(events(1, at=5), "old")
        site.redis.client.hset("stream-dp:log:s", "full", 1)
        requests = [request(events(1, at=5), key="old"), request([{"user": None}]), *[request(events(1, at=5))] * 50]
        repeat, skipped, *refused = together(served, requests)
    assert (repeat, skipped, {type(each) for each in refused}) == (reply(1), reply(skipped=1), {BacklogError})
    assert len(commits) < 10


def test_requests_that_are_too_large_for_the_backlog_only_together_are_not_called_too_large(site):
    with site.serve(ingest_only=True, limits=Limits(backlog_bytes=4000)) as served:
        found = together(served, [request(events(20, at=5, first=20 * number)) for number in range(40)])
    assert found[0] == reply(20)
    assert all(each == reply(20) or isinstance(each, BacklogError) for each in found)
