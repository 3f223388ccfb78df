"""Clients that send slowly, or never finish, are cut off and keep nobody else out."""

import socket
import time
from contextlib import ExitStack, suppress

import pytest

from stream_dp.engine.limits import Limits
from stream_dp.server import connection, uploads
from tests.support.processes import wait_for
from tests.support.served import live_spec, served

ROUTE, LIMIT = "/v1/streams/s/events", 200_000
LINE = b'{"user": "ann", "region": "eu"}\n'
NDJSON = {"Content-Type": "application/x-ndjson"}


def connect(service, data=b""):
    client = socket.create_connection(("127.0.0.1", service.http.base_url.port), timeout=60)
    client.sendall(data)
    return client


def head(length, route=ROUTE):
    return f"POST {route} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n".encode()


def trickle(client, byte=b" ", until_closed=False):
    """Send a byte at a time, until the service answers or closes the connection. Returns its answer."""
    client.settimeout(0.02)
    answer = b""
    for _ in range(3000):
        with suppress(TimeoutError):
            try:
                client.sendall(byte)
                answer += (received := client.recv(4096))
            except ConnectionError:
                return answer
            if not (until_closed and received):
                return answer
    raise AssertionError("the service went on waiting")


def test_a_body_that_trickles_is_refused_and_nothing_of_it_is_taken(ledger, monkeypatch):
    monkeypatch.setattr(uploads, "LAG_SECONDS", 0.3)
    with served(ledger, live_spec()) as service, connect(service, head(10**6) + LINE * 10_000) as client:
        assert trickle(client).startswith(b"HTTP/1.1 408")
        assert service.service.streams["s"].logs[0].state().bytes == 0


@pytest.mark.parametrize(("overall", "status"), [(600, 200), (0.3, 408)])
def test_a_body_that_keeps_its_pace_has_until_the_overall_deadline(ledger, monkeypatch, overall, status):
    def pieces():
        for _ in range(10):
            yield LINE * 500
            time.sleep(0.1)

    monkeypatch.setattr(uploads, "BODY_SECONDS", overall)
    with served(ledger, live_spec()) as service:
        assert service.http.post(ROUTE, content=pieces(), headers=NDJSON).status_code == status


def test_stalled_uploads_that_fill_the_room_keep_no_small_request_out_and_then_yield_to_large_ones(ledger, monkeypatch):
    def send_large():
        return service.http.post(ROUTE, content=LINE * 3000, headers=NDJSON).status_code

    monkeypatch.setattr(uploads, "LAG_SECONDS", 600)
    monkeypatch.setattr(uploads, "_CROWDED_LAG_SECONDS", 600)
    with served(ledger, live_spec(), limits=Limits(body_bytes=LIMIT)) as service, ExitStack() as stack:
        clients = [stack.enter_context(connect(service, head(LIMIT) + b" " * (LIMIT - 1))) for _ in range(4)]
        wait_for(lambda: send_large() == 429)
        assert service.send([{"user": "ann"}]).json()["accepted"] == 1
        monkeypatch.setattr(uploads, "_CROWDED_LAG_SECONDS", 0)
        assert send_large() == 200
        for client in clients:
            with suppress(ConnectionError):
                client.sendall(b" ")
        assert sorted(client.recv(12) for client in clients) == [b"HTTP/1.1 200"] * 3 + [b"HTTP/1.1 408"]
        assert [send_large() for _ in range(10)] == [200] * 10


def test_headers_that_trickle_silence_and_a_body_that_nobody_reads_all_end_the_connection(ledger, monkeypatch):
    monkeypatch.setattr(connection, "HEADER_SECONDS", 0.3)
    alive, unfinished = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n", b"GET /healthz HTTP/1.1\r\nX-Slow: "
    with served(ledger, live_spec()) as service:
        with connect(service) as client:
            assert client.recv(100) == b""
        with connect(service, unfinished) as client:
            assert trickle(client, b"a", until_closed=True)[:12] in (b"HTTP/1.1 408", b"")
        with connect(service, alive + unfinished) as client:
            assert trickle(client, b"a", until_closed=True).startswith(b"HTTP/1.1 200")
        with connect(service, head(10**6, "/v1/streams/typo/events")) as client:
            assert trickle(client, until_closed=True).startswith(b"HTTP/1.1 404")


def test_a_connection_that_is_kept_between_requests_or_subscribes_is_not_cut_off(ledger, monkeypatch):
    monkeypatch.setattr(connection, "HEADER_SECONDS", 0.5)
    get = b"GET %b HTTP/1.1\r\nHost: localhost\r\n\r\n"
    with (
        served(ledger, live_spec("0.2s")) as service,
        connect(service, get % b"/healthz") as kept,
        connect(service, get % b"/v1/streams/s/subscribe") as subscriber,
    ):
        lines = iter(subscriber.makefile("rb"))
        assert b"id: 6\n" in lines
        kept.sendall(get % b"/healthz")
        replies = iter(kept.makefile("rb"))
        assert [any(b"HTTP/1.1 200" in line for line in replies) for _ in range(2)] == [True, True]


def test_endless_headers_are_refused(ledger):
    with served(ledger, live_spec()) as service, connect(service, b"GET / HTTP/1.1\r\nX-Long: ") as client:
        assert trickle(client, b"a" * 10_000)[:12] in (b"HTTP/1.1 400", b"")
        assert service.http.get("/healthz", headers={"Cookie": "a" * 30_000}).status_code == 200
