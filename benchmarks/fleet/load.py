"""Load from `wrk`, always on loopback and for a fixed time."""

from __future__ import annotations

import json
import subprocess
import tempfile
import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.speed.workload import Workload
from tests.support import otlp

EVENTS, LOGS = "/v1/streams/s/events", "/v1/streams/s/otlp/v1/logs"


@dataclass(frozen=True)
class Load:
    """Times are in seconds. `failed` counts replies other than 2xx, and requests that got none."""

    requests: int
    seconds: float
    median: float
    p99: float
    failed: int

    @property
    def rate(self) -> float:
        return (self.requests - self.failed) / self.seconds

    def __str__(self) -> str:
        return f"{self.rate:,.0f}/s, p99 {self.p99 * 1000:.0f} ms, {self.failed} failed"


def single_events(ahead: int = 0) -> list[dict[str, object]]:
    """Their time is so many seconds from now."""
    events = Workload(events=20_000).table().drop_columns("time").to_pylist()
    return [event | {"time": int((time.time() + ahead) * 1000)} for event in events]


def json_bodies(ahead: int = 0) -> list[bytes]:
    return [json.dumps(event).encode() for event in single_events(ahead)]


def otlp_bodies() -> list[bytes]:
    exports = (otlp.request([otlp.record(event)], {"service.name": "app"}) for event in single_events()[:2000])
    return [otlp.encoded(export, otlp.PROTOBUF) for export in exports]


def wrk(
    port: int,
    bodies: Sequence[bytes],
    seconds: int,
    connections: int = 200,
    path: str = EVENTS,
    kind: str = "application/json",
) -> Load:
    """OTLP has no idempotency keys. Every other request has its own."""
    with tempfile.NamedTemporaryFile("w") as file:
        file.writelines(f"{body.hex()}\n" for body in bodies)
        file.flush()
        script, prefix = Path(__file__).with_name("requests.lua"), "none" if path == LOGS else uuid.uuid4().hex
        command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "30s", "-s", str(script)]
        command += [f"http://127.0.0.1:{port}{path}", "--", file.name, kind, prefix]
        output = subprocess.run(command, capture_output=True, text=True, check=True, timeout=seconds + 60).stdout
    return Load(**json.loads(output.splitlines()[-1]))
