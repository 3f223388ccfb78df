"""One event a request, beside a bare handler; and what an hour of receipts takes."""

from __future__ import annotations

import os
import socket
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from benchmarks.fleet.load import (
    EVENTS,
    LOGS,
    POSTHOG,
    SEGMENT,
    Load,
    json_bodies,
    otlp_bodies,
    posthog_bodies,
    segment_bodies,
    wrk,
)
from benchmarks.speed import service
from benchmarks.speed.showing import show, show_costs
from benchmarks.speed.workload import WORK, Workload
from stream_dp.store.keys import StreamKeys
from stream_dp.store.log.log import Append, Log
from stream_dp.store.log.receipts import Receipt
from stream_dp.store.redis.connection import Server
from tests.support.otlp import PROTOBUF
from tests.support.processes import RedisProcess, free_port, wait_for

_SECONDS = 3
_TURNS = 3


@contextmanager
def bare_handler() -> Iterator[int]:
    port = free_port()

    def listens() -> bool:
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True
        return False

    with (
        tempfile.TemporaryDirectory(dir=WORK) as folder,
        RedisProcess(folder) as redis,
        subprocess.Popen([sys.executable, "-m", "benchmarks.fleet.bare", str(port), redis.url]) as process,
    ):
        try:
            wait_for(listens)
            yield port
        finally:
            process.kill()


def _beside_bare(served: service.Service, bare_port: int, name: str, path: str, bodies: list[bytes]) -> Load:
    """The two take turns at the same requests, and each one's median is shown. Returns the bare handler's."""
    before = served.processor_seconds()
    pairs = [[wrk(port, bodies, _SECONDS, path=path) for port in (served.port, bare_port)] for _ in range(_TURNS)]
    used, requests = served.processor_seconds() - before, sum(ours.requests for ours, _ in pairs)
    ours, bare = (sorted(loads, key=lambda load: load.rate)[_TURNS // 2] for loads in zip(*pairs, strict=True))
    show(f"serve, {name}", f"{ours}; {ours.rate / bare.rate:.2f} times", "0.41, 100 ms")
    show("  a bare handler, 200 connections", str(bare))
    show_costs({role: seconds / requests for role, seconds in used.items()})
    return bare


def small() -> None:
    bodies = json_bodies()
    with bare_handler() as bare_port, service.serving(Workload(), "time") as served:
        wrk(served.port, bodies, 1)
        bare = _beside_bare(served, bare_port, "one event and a key a request", EVENTS, bodies)
        _beside_bare(served, bare_port, "one Segment event a request", SEGMENT, segment_bodies())
        _beside_bare(served, bare_port, "one PostHog event a request", POSTHOG, posthog_bodies())
        exports = wrk(served.port, otlp_bodies(), _SECONDS, path=LOGS, kind=PROTOBUF)
        show("serve, one OTLP record a request", f"{exports}; {exports.rate / bare.rate:.2f} times")
        hundreds = [b"\n".join(bodies[first : first + 100]) for first in range(0, len(bodies), 100)]
        batches = wrk(served.port, hundreds, _SECONDS, 16, kind=service.NDJSON)
        show("serve, 100 events a request, 16 connections", f"{batches}; {100 * batches.rate:,.0f} events/s")
        # A charset other than UTF-8 is never merged, and ASCII reads the same in it.
        kinds = "application/json", "application/json; charset=latin1"
        turns = [[wrk(served.port, bodies, 1, 1, kind=kind).median for kind in kinds] for _ in range(_TURNS)]
        lone, unmerged = map(statistics.median, zip(*turns, strict=True))
        show("a lone request", f"{lone * 1000:.2f} ms, {lone / unmerged:.2f} times one that cannot be merged", "1")


def receipts() -> None:
    for rate in (7_500, 15_000):
        _an_hour_of_receipts(rate)


def _an_hour_of_receipts(rate: int) -> None:
    """Fills one bucket in 256 as an hour at that rate would, since a bucket's size depends on no other."""
    reply = {"accepted": 1, "late": 0, "skipped": 0, "rejected": 0, "errors": []}
    with tempfile.TemporaryDirectory(dir=WORK) as folder, RedisProcess(Path(folder), appendonly="no") as redis:
        log = Log(Server(redis.url), StreamKeys("telemetry"), "id", "fingerprint", 16)
        redis.client.hset(log.keys.log, "fingerprint", log.fingerprint)
        before, count = redis.client.info("memory")["used_memory"], rate * 3600 // 256
        for _ in range(count // 100):
            some = [Receipt(b"\0" + os.urandom(15), os.urandom(16), reply) for _ in range(100)]
            log.append(Append({}, {}, {}), some, 3600, 1)
        each = (redis.client.info("memory")["used_memory"] - before) / count
    show(
        f"an hour of receipts at {rate:,}/s",
        f"{each * rate * 3600 / 1e6:.0f} MB, {each:.1f} bytes each",
        "well under 1 GB",
    )
