"""The memory of `serve` and its shards: what a discovered key's text costs, and where `--memory` stops senders.

python -m benchmarks.memory.serving [keys] [limit] [--ray none]

Memory is the peak of the sum over those processes, from the first event until the release, with shared pages once.
"""

from __future__ import annotations

import argparse
import re
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

import httpx
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.speed.showing import show
from benchmarks.speed.workload import WORK
from stream_dp.engine.limits import memory_size
from tests.support.nodes import descendants
from tests.support.processes import ServeProcess, wait_for
from tests.support.specs import UNSTATED, write_spec

_BATCH_BYTES = 8 * 2**20


class Service:
    """One window, which lasts so many seconds from the start, and whose `total` counts every event."""

    def __init__(self, process: ServeProcess, client: httpx.Client) -> None:
        self._process, self._client = process, client
        self.peak, self.accepted = 0, 0

    def note_memory(self) -> None:
        own, total = self._process.process.pid, 0
        for process, command in {own: "", **descendants(own)}.items():
            with suppress(OSError, TypeError):
                if process == own or command.startswith("ray::ShardActor"):
                    total += 1024 * int(
                        re.search(r"Pss:\s*(\d+)", Path(f"/proc/{process}/smaps_rollup").read_text())[1]
                    )
        self.peak = max(self.peak, total)

    def send(self, users: int, key_bytes: int, keys: int) -> bool:
        """One event each from so many new users. False if the service takes no more until the window closes."""
        rows = _BATCH_BYTES // (key_bytes + 16)
        for first in range(self.accepted, stop := self.accepted + users, rows):
            numbers = np.arange(first, min(first + rows, stop))
            table = pa.table(
                {"user": numbers, "key": pc.utf8_lpad(pa.array(numbers % keys).cast("string"), key_bytes, "k")}
            )
            with pa.ipc.new_stream(body := pa.BufferOutputStream(), table.schema) as writer:
                writer.write_table(table)
            request = {
                "content": body.getvalue().to_pybytes(),
                "headers": {"Content-Type": "application/vnd.apache.arrow.stream"},
            }
            while (reply := self._client.post("/v1/streams/s/events", **request)).status_code == 429:
                if "until a window closes" in reply.text:
                    return False
                time.sleep(0.2)
            self.accepted += reply.raise_for_status().json()["accepted"]
        return True

    def total(self) -> float:
        def released() -> list[str]:
            return self._client.get("/v1/streams/s/releases").json()["releases"]

        [release] = wait_for(lambda: time.sleep(0.5) or released(), 600, "the release")
        return release["totals"][0]["stats"]["count"]["value"][0]


@contextmanager
def _served(seconds: int, *options: str) -> Iterator[Service]:
    WORK.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        budget = {"epsilon": 50, "start": datetime.now(UTC).isoformat(timespec="seconds"), "period": f"{seconds}s"}
        metric = UNSTATED | {"window": f"{seconds}s", "by": ["key"], "discover": True, "totals": [[]]}
        spec = write_spec(Path(folder, "spec.toml"), stream={"time": None, "grace": "0s"}, budget=budget, **metric)
        arguments = spec, "--state", Path(folder, "state"), "--new-budget", *options
        with (
            ServeProcess(Path(folder, "log"), *arguments) as process,
            httpx.Client(base_url=process.url, timeout=120, trust_env=False) as client,
        ):
            service, done = Service(process, client), threading.Event()

            def watch() -> None:
                while not done.wait(0.2):
                    service.note_memory()

            threading.Thread(target=watch, daemon=True).start()
            try:
                yield service
            finally:
                done.set()


def keys(ray: str, seconds: int) -> None:
    count, peaks = 1_000_000, {}
    for key_bytes in (10, 500):
        with _served(seconds, "--ray", ray) as service:
            assert service.send(count, key_bytes, count) and service.accepted == count
            show(f"1M keys of {key_bytes} bytes", f"{service.total():,.0f} counted, in {service.peak / 2**20:,.0f} MiB")
            peaks[key_bytes] = service.peak
    show("bytes for each byte of a key", f"{(peaks[500] - peaks[10]) / 490 / count:.2f}", "2.5")


def limit(ray: str, seconds: int, memory: str = "2GiB") -> None:
    for name, key_bytes, distinct in (("100 short keys", 10, 100), ("a key of 500 bytes each", 500, 2**62)):
        with _served(seconds, "--ray", ray, "--memory", memory) as service:
            assert not service.send(10**9, key_bytes, distinct), "the service never refused"
            figure = f"429 after {service.accepted:,}, and {service.total():,.0f} counted"
            show(f"new users with {name}", figure)
            show("  peak", f"{service.peak / memory_size(memory):.2f} of --memory {memory}", "1")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sections", nargs="*", default=["keys", "limit"])
    parser.add_argument("--ray", default="local")
    parser.add_argument("--seconds", type=int, default=40, help="the window's length, in which all must be sent")
    options = parser.parse_args()
    for section in options.sections:
        {"keys": keys, "limit": limit}[section](options.ray, options.seconds)
