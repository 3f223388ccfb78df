"""Readers wait for each other, and never hold up senders, releases or health checks."""

import os
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import pytest

from stream_dp.server import heavy, read_turns
from stream_dp.server.routes import releases
from stream_dp.store.ledger.releases import ReleaseStore
from tests.support.processes import wait_for
from tests.support.served import live_spec, served
from tests.support.slow_read import slow_read

ROLLUP = "/v1/streams/s/rollup?metric=m"


@pytest.fixture
def started(monkeypatch, tmp_path):
    """Roll-ups now last until the test ends them. This gives the processes that have started one."""
    monkeypatch.setattr(releases, "stored_rollup", partial(slow_read, tmp_path))
    yield lambda: [int(path.name) for path in tmp_path.iterdir() if path.name.isdecimal()]
    (tmp_path / "done").touch()


def ask(service, route):
    client = socket.create_connection(("127.0.0.1", service.http.base_url.port), timeout=60)
    client.sendall(f"GET {route} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
    return client


def is_running(process_id):
    try:
        os.kill(process_id, 0)
    except ProcessLookupError:
        return False
    return True


def test_roll_ups_are_bounded_hold_up_nothing_else_and_end_when_their_clients_leave(ledger, started, tmp_path):
    with served(ledger, live_spec("0.5s")) as service:
        with ExitStack() as stack:
            for _ in range(heavy.MAX_WAITING):
                stack.enter_context(ask(service, ROLLUP))
            wait_for(lambda: len(started()) == heavy.WORKERS)
            refused = service.http.get(ROLLUP)
            assert (refused.status_code, refused.headers["Retry-After"]) == (429, "5")
            assert service.send([{"user": "ann", "region": "eu"}]).json()["accepted"] == 1
            assert (service.total(), service.http.get("/readyz").status_code) == ([1, 0], 200)
            assert len(started()) == heavy.WORKERS
        wait_for(lambda: not any(map(is_running, started())), what="the abandoned work to end")
        (tmp_path / "done").touch()
        assert service.http.get(ROLLUP).json()["niceness"] > os.nice(0)


def test_a_worker_that_is_killed_costs_one_503(ledger, started, tmp_path):
    with served(ledger, live_spec()) as service, ask(service, ROLLUP) as client:
        os.kill(wait_for(started)[0], signal.SIGKILL)
        assert client.recv(12) == b"HTTP/1.1 503"
        (tmp_path / "done").touch()
        assert service.http.get(ROLLUP).status_code == 200
    wait_for(lambda: not any(map(is_running, started())), what="the idle worker to end with the service")


def test_a_download_of_many_pages_has_each_release_once_and_in_order(ledger):
    with served(ledger, live_spec("0.1s")) as service:
        starts = [release["start"] for release in service.releases(at_least=20) for _ in ("eu", "us")]
        header, *rows = (
            line.split(",") for line in service.http.get("/v1/streams/s/releases.csv?metric=m").iter_lines()
        )
    assert [row[header.index("start")] for row in rows][: len(starts)] == starts


def test_a_crowd_of_readers_takes_neither_the_health_checks_thread_nor_the_operators(ledger, monkeypatch):
    go_on, reading = threading.Event(), []
    page = ReleaseStore.sequences
    monkeypatch.setattr(ReleaseStore, "sequences", lambda *args: reading.append(1) or (go_on.wait(60) and page(*args)))
    with served(ledger, live_spec()) as service, ThreadPoolExecutor(50) as crowd:
        replies = [crowd.submit(service.http.get, "/v1/streams/s/releases") for _ in range(50)]
        try:
            wait_for(lambda: len(reading) >= read_turns.AT_ONCE)
            assert [service.http.get(route).status_code for route in ("/readyz", "/metrics")] == [200, 200]
            assert len(reading) == read_turns.AT_ONCE
        finally:
            go_on.set()
        assert {reply.result().status_code for reply in replies} == {200}
