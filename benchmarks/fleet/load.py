"""Load from `wrk`, always on loopback and for a fixed time."""

from __future__ import annotations

import json
import subprocess
import tempfile
import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from benchmarks.speed.workload import Workload
from tests.support import otlp

EVENTS, LOGS = "/v1/streams/s/events", "/v1/streams/s/otlp/v1/logs"
SEGMENT, POSTHOG = "/v1/streams/s/segment/v1/batch", "/v1/streams/s/posthog/batch/"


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


def segment_bodies() -> list[bytes]:
    """Batches of one event, with what Segment's server clients put around it."""
    now, library = datetime.now(UTC).isoformat(), {"library": {"name": "analytics-python", "version": "2.4.0"}}
    call = {"type": "track", "event": "viewed", "timestamp": now, "properties": {}, "context": library}
    calls = (call | {"userId": each["user"], "messageId": str(uuid.uuid4())} | each for each in single_events())
    return [json.dumps({"batch": [each], "sentAt": now, "writeKey": "key"}).encode() for each in calls]


def posthog_bodies() -> list[bytes]:
    """The same for PostHog's, whose reply names each event by its `uuid`."""
    now, library = datetime.now(UTC).isoformat(), {"$lib": "posthog-python", "$lib_version": "6.0.0"}
    call = {"event": "viewed", "timestamp": now, "properties": library}
    calls = (call | {"distinct_id": each["user"], "uuid": str(uuid.uuid4())} | each for each in single_events())
    return [json.dumps({"batch": [each], "sent_at": now, "api_key": "key"}).encode() for each in calls]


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
    """A request to the events route has its own idempotency key. Clients of the other routes send none."""
    with tempfile.NamedTemporaryFile("w") as file:
        file.writelines(f"{body.hex()}\n" for body in bodies)
        file.flush()
        script, prefix = Path(__file__).with_name("requests.lua"), uuid.uuid4().hex if path == EVENTS else "none"
        command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "30s", "-s", str(script)]
        command += [f"http://127.0.0.1:{port}{path}", "--", file.name, kind, prefix]
        output = subprocess.run(command, capture_output=True, text=True, check=True, timeout=seconds + 60).stdout
    return Load(**json.loads(output.splitlines()[-1]))
