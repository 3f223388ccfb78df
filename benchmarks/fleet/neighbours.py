"""What one client can do to the others: heavy reads, and uploads that trickle."""

from __future__ import annotations

import http.client
import multiprocessing
import socket
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from benchmarks.fleet.load import EVENTS, json_bodies, wrk
from benchmarks.speed.service import NDJSON, Service, subscriber_delays
from benchmarks.speed.showing import show
from benchmarks.speed.workload import WORK, Workload
from stream_dp.engine.limits import Limits
from tests.support.processes import RedisProcess, ServeProcess, stream_dp
from tests.support.specs import write_spec

_SECONDS = 5
_RELEASES = 60


def _instant(seconds: int) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


@contextmanager
def _service_with_history() -> Iterator[tuple[Service, str]]:
    """Windows of 2 s and 10,000 keys. Yields also the query for the range that is released already."""
    start = int(time.time()) - 600
    first, last = _instant(start), _instant(start + 2 * _RELEASES)
    document = Workload(window="2s").spec({"time": "time", "grace": "0.1s"}, {"start": first})
    with tempfile.TemporaryDirectory(dir=WORK) as name, RedisProcess(Path(name) / "redis") as redis:
        spec, events = write_spec(Path(name) / "spec.toml", **document), Path(name) / "events.csv"
        events.write_text(f"user,time,key,value\nann,{first},key-0,1\n")
        ledger = ["--redis", redis.url, "--new-budget"]
        stream_dp("run", spec, events, *ledger, "--from", first, "--to", last, check=True)
        with ServeProcess(Path(name) / "log", spec, *ledger, "--shards", 2) as serve:
            service = Service(serve, redis)
            service.catch_up()
            yield service, f"from={first}&to={last}"


def _get(port: int, route: str) -> tuple[float, int]:
    """The seconds until the whole reply has come, and its size."""
    connection, began = http.client.HTTPConnection("127.0.0.1", port, timeout=60), time.perf_counter()
    connection.request("GET", route)
    reply = connection.getresponse()
    size = len(reply.read())
    assert reply.status == 200, reply.status
    connection.close()
    return time.perf_counter() - began, size


@contextmanager
def _reading(port: int, route: str, clients: int = 1) -> Iterator[None]:
    """Clients that read the route again and again."""
    done = threading.Event()

    def read() -> None:
        while not done.is_set():
            with _asking(port, route) as client, suppress(TimeoutError):
                client.settimeout(_SECONDS)
                while not done.is_set() and client.recv(2**20):
                    pass

    for _ in range(clients):
        threading.Thread(target=read, daemon=True).start()
    try:
        yield
    finally:
        done.set()


def _asking(port: int, route: str) -> socket.socket:
    client = socket.create_connection(("127.0.0.1", port))
    client.sendall(f"GET {route} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n".encode())
    return client


@contextmanager
def _abandoning(port: int, route: str) -> Iterator[None]:
    """45 clients that ask, and leave after two seconds."""
    clients = [_asking(port, route) for _ in range(45)]
    threading.Timer(2, lambda: [client.close() for client in clients]).start()
    yield


@contextmanager
def _trickling(port: int) -> Iterator[None]:
    """Four uploads of the largest size, which stop one byte short."""
    head = f"POST {EVENTS} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {Limits.body_bytes}\r\n\r\n"
    with ExitStack() as stack:
        for _ in range(4):
            client = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            client.sendall(head.encode() + b" " * (Limits.body_bytes - 1))
        yield


def neighbours() -> None:
    with (
        _service_with_history() as (service, history),
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
    ):
        port, stream, bodies = service.port, "/v1/streams/s", json_bodies(ahead=200)
        pool.submit(subscriber_delays, port, 0, 0, 0).result()
        wrk(port, bodies, 1)

        def measure(neighbour: Callable[[], object], then: Callable[[], str] = str) -> tuple[float, str]:
            now, checks = time.time(), []
            delays = pool.submit(subscriber_delays, port, 1, now, now + _SECONDS, service.latest())
            timer = threading.Timer(1, lambda: checks.append(_get(port, "/readyz")[0]))
            with neighbour():
                timer.start()
                load = wrk(port, bodies, _SECONDS)
                more = then()
            timer.join()
            return load.rate, f"{load}; releases within {max(delays.result()):.2f} s, /readyz {checks[0]:.2f} s{more}"

        def large_batch() -> str:
            began = time.perf_counter()
            service.send([b"\n".join(bodies)], NDJSON, 1)
            return f", a 2 MB batch {time.perf_counter() - began:.2f} s"

        alone, figure = measure(ExitStack)
        show("ingest alone", figure)
        for name, *case in (
            ("a download of releases.csv", lambda: _reading(port, f"{stream}/releases.csv?metric=m")),
            ("45 roll-ups, abandoned", lambda: _abandoning(port, f"{stream}/rollup?metric=m&{history}")),
            ("8 readers of pages", lambda: _reading(port, f"{stream}/releases", 8)),
            ("4 uploads that stall", lambda: _trickling(port), large_batch),
        ):
            rate, figure = measure(*case)
            show(f"  beside {name}", f"{rate / alone:.2f} times; {figure} ", "0.5 times")
