import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from stream_dp.engine.serve.intake import Intake
from stream_dp.server.admission import _Queue
from tests.support import otlp
from tests.support.processes import wait_for
from tests.support.served import live_spec, served

ROUTE = "/v1/streams/s"


def test_requests_of_every_kind_that_wait_together_each_get_their_own_answer(ledger, monkeypatch):
    join, accept, joined, groups = _Queue.join, Intake.accept_together, [], []

    def accept_once_all_wait(intake, requests, log):
        wait_for(lambda: len(joined) == 24)
        groups.append(len(requests))
        return accept(intake, requests, log)

    def send(number):
        event = {"user": f"u{number}", "region": "eu"}
        route, kind, body = [
            ("events", "application/json", json.dumps([event, {"region": "us"}])),
            ("events", "application/json", json.dumps([event])[:-1]),
            ("events", "text/csv", f"user,region\nu{number},us\n"),
            ("events", "application/x-ndjson", json.dumps(event) + '\n{"user": '),
            ("otlp/v1/logs", otlp.JSON, json.dumps(otlp.request([otlp.record(event)]))),
        ][number % 5]
        reply = service.http.post(f"{ROUTE}/{route}", content=body, headers={"Content-Type": kind})
        return reply.status_code, *(reply.json().get(fate) for fate in ("accepted", "skipped", "rejected"))

    monkeypatch.setattr(_Queue, "join", lambda *args: joined.append(1) or join(*args))
    monkeypatch.setattr(Intake, "accept_together", accept_once_all_wait)
    with served(ledger, live_spec("1s")) as service, ThreadPoolExecutor(30) as senders:
        expected = [(200, 1, 1, 0), (400, None, None, None), (200, 1, 0, 0), (200, 1, 0, 1), (200, None, None, None)]
        assert list(senders.map(send, range(30))) == expected * 6
        assert service.total() == [18, 6]
    assert len(groups) <= 2


@pytest.mark.parametrize("tokens", [{}, {"STREAM_DP_INGEST_TOKENS": "sesame"}])
def test_a_web_pages_request_is_checked_and_can_read_its_reply(ledger, tokens):
    shop = "https://shop.example"
    with served(ledger, live_spec(), tokens=tokens, origins=[shop]) as service:

        def send(origin, token):
            reply = service.send([{"user": "ann"}], headers={"Origin": origin, "Authorization": f"Bearer {token}"})
            return reply.status_code, reply.headers.get("access-control-allow-origin")

        assert send(shop, "sesame") == (200, shop)
        assert send(shop, "wrong") == (401 if tokens else 200, shop)
        assert send("https://other.example", "sesame") == (200 if tokens else 403, None)
