"""`serve`, with real Ray and a durable Redis. The senders and subscribers share the machine with it."""

from __future__ import annotations

import http.client
import io
import json
import multiprocessing
import os
import re
import selectors
import socket
import tempfile
import time
import uuid
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.json

from benchmarks.speed.workload import WORK, Workload
from stream_dp.store.keys import StreamKeys
from tests.support.processes import RedisProcess, ServeProcess, wait_for
from tests.support.specs import write_spec

NDJSON, ARROW = "application/x-ndjson", "application/vnd.apache.arrow.stream"
_GRACE = 0.1


def bodies(table: pa.Table, kind: str, events: int) -> list[bytes]:
    encoded = []
    for start in range(0, len(table), events):
        part, sink = table.slice(start, events), io.BytesIO()
        if kind == NDJSON:
            pl.from_arrow(part).write_ndjson(sink)
        else:
            with pa.ipc.new_stream(sink, part.schema) as writer:
                writer.write_table(part)
        encoded.append(sink.getvalue())
    return encoded


def current(table: pa.Table) -> pa.Table:
    """The same events, with a time of now in Unix milliseconds."""
    return table.set_column(1, "time", pa.repeat(int(time.time() * 1000), len(table)))


def parse_seconds(ndjson: Sequence[bytes], schema: pa.Schema) -> float:
    """pyarrow alone, on one core, with the schema given."""
    options = pyarrow.json.ReadOptions(use_threads=False), pyarrow.json.ParseOptions(explicit_schema=schema)
    began = time.perf_counter()
    for body in ndjson:
        pyarrow.json.read_json(pa.BufferReader(body), *options)
    return time.perf_counter() - began


class Service:
    def __init__(self, serve: ServeProcess, redis: RedisProcess) -> None:
        self.port, self._redis = serve.port, redis.client
        self._roles = {serve.process.pid: "serve", redis.process.pid: "Redis"}

    def processor_seconds(self) -> Counter[str]:
        """So far, by role. Redis's include the children that rewrite its file, and the shards' all of Ray."""
        seconds: Counter[str] = Counter()
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError):
                fields = stat.read_text().rpartition(")")[2].split()
                in_session = self._roles.get(int(fields[3])) == "serve"
                if role := self._roles.get(int(stat.parent.name), "shards" if in_session else None):
                    seconds[role] += sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")
        return seconds

    def send(self, batches: Sequence[bytes], kind: str, senders: int, pause: float = 0) -> int:
        """Returns the events accepted. With a pause, batch i is sent i pauses after the first."""
        began = time.perf_counter()

        def sender(first: int) -> int:
            connection, accepted = http.client.HTTPConnection("127.0.0.1", self.port), 0
            for i in range(first, len(batches), senders):
                time.sleep(max(began + i * pause - time.perf_counter(), 0))
                headers = {"Content-Type": kind, "Idempotency-Key": uuid.uuid4().hex}
                while True:
                    connection.request("POST", "/v1/streams/s/events", batches[i], headers)
                    reply = connection.getresponse()
                    content = json.loads(reply.read())
                    if reply.status != 429:
                        break
                    time.sleep(0.1)
                accepted += content["accepted"]
            return accepted

        with ThreadPoolExecutor(senders) as pool:
            return sum(pool.map(sender, range(senders)))

    def latest(self) -> int:
        return int(self._redis.hget(StreamKeys("s").stream, "sequence") or 0)

    def catch_up(self) -> None:
        """Wait for a fresh report from the shards that shows nothing unread."""
        key = StreamKeys("s").shards
        self._redis.delete(key)
        wait_for(lambda: (found := self._redis.get(key)) and not any(shard["lag"] for shard in json.loads(found)), 300)


@contextmanager
def serving(workload: Workload, time_field: str | None) -> Iterator[Service]:
    start = datetime.fromtimestamp(int(time.time()) - 600, UTC).isoformat()
    document = workload.spec({"time": time_field, "grace": f"{_GRACE}s"}, {"start": start})
    with tempfile.TemporaryDirectory(dir=WORK) as name, RedisProcess(Path(name) / "redis") as redis:
        spec = write_spec(Path(name) / "spec.toml", **document)
        with ServeProcess(Path(name) / "log", spec, "--redis", redis.url, "--new-budget", "--shards", 2) as serve:
            service = Service(serve, redis)
            service.catch_up()
            yield service


def ingest_rate(
    workload: Workload, batches: Sequence[bytes], kind: str, senders: int
) -> tuple[float, dict[str, float]]:
    """Events a second until the shards have read the last, and each role's processor seconds for an event."""
    with serving(workload, "time") as service:
        service.send(batches[:1], kind, 1)
        began, before = time.perf_counter(), service.processor_seconds()
        accepted = service.send(batches[1:], kind, senders)
        service.catch_up()
        rate, used = accepted / (time.perf_counter() - began), service.processor_seconds() - before
        return rate, {role: seconds / accepted for role, seconds in used.items()}


def subscriber_delays(port: int, subscribers: int, since: float, until: float, after: int = 0) -> list[float]:
    """Seconds from each window's close to each subscriber having all of its release."""
    selector, delays = selectors.DefaultSelector(), []
    for _ in range(subscribers):
        connection = socket.create_connection(("127.0.0.1", port))
        # HTTP/1.0, so that the reply comes without chunk markers.
        connection.sendall(b"GET /v1/streams/s/subscribe?after=%d HTTP/1.0\r\nHost: localhost\r\n\r\n" % after)
        selector.register(connection, selectors.EVENT_READ, bytearray())
    while time.time() < until:
        for key, _ in selector.select(0.1):
            pending, searched = key.data, max(len(key.data) - 1, 0)
            pending += key.fileobj.recv(2**20)
            while (end := pending.find(b"\n\n", searched)) >= 0:
                if found := re.search(rb'"end":"([^"]+)"', pending[: min(end, 400)]):
                    closed = datetime.fromisoformat(found[1].decode()).timestamp() + _GRACE
                    delays += [time.time() - closed] * (closed > since)
                del pending[: end + 2]
                searched = 0
    return delays


def release_delays(workload: Workload, batches: Sequence[bytes], pause: float, subscribers: int) -> list[float]:
    with (
        serving(workload, None) as service,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
    ):
        since = time.time() + 8
        delays = pool.submit(subscriber_delays, service.port, subscribers, since, since + len(batches) * pause)
        time.sleep(since - time.time())
        service.send(batches, NDJSON, 4, pause)
        return delays.result()
