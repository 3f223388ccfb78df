"""Memory and traffic of `run` and `serve` on Ray clusters of several nodes, all on this machine, as the users grow.

python -m benchmarks.memory.cluster [run] [run_csv] [serve] [--nodes 1 2 4] [--users 200000 2000000]

Each node has one shard. One metric has automatic bounds and one has `entry`, and every user has an event in each of
two windows. The command starts again for the second, and so loads what the first stored. `run` reads one Parquet
file, and `run_csv` eight of gzipped CSV. `serve` has a clock that is set, and this process takes its events, as one
with `--ingest-only` would.

Memory is the most that a process has had resident. The coordinator's traffic is what it gave to Ray and got from it,
and what it exchanged with Redis and the storage. The event log has a Redis of its own, so that it shows apart.
"""

from __future__ import annotations

import argparse
import itertools
import logging
import multiprocessing
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

import stream_dp
from benchmarks.memory.traffic import counting_traffic
from benchmarks.speed.service import ARROW, bodies
from benchmarks.speed.workload import WORK
from stream_dp.engine.cluster.runtime import ray_session
from stream_dp.engine.serve.intake import Request
from stream_dp.errors import UnavailableError
from stream_dp.ingest.sources.inputs import body_pieces
from stream_dp.privacy.noise.sampler import ExactSampler
from stream_dp.release import Release
from stream_dp.spec.load import load_spec
from tests.support.nodes import Nodes
from tests.support.processes import RedisProcess, wait_for
from tests.support.services import START, Served, Site

# In seconds. `serve` takes a longer step of its clock for a fault.
_WINDOW = 60
_WINDOWS = 2
_BATCH = 100_000
_CSV_FILES = 8
_KEYS = list("abcdefghij")
_SPEC = {
    "stream": {"name": "s", "user": "user", "time": "time", "grace": "0s"},
    "budget": {"epsilon": 1, "delta": 1e-6, "start": "2024-01-01", "period": "10m"},
    "metrics": {
        "events": {"window": "1m", "stats": ["count"], "by": ["key"], "keys": {"key": _KEYS}, "bounds": "auto"},
        "growth": {"window": "1m", "stats": ["users"], "by": ["entry.status"], "entry": {}},
    },
}
_COLUMNS = (
    "command",
    "nodes",
    "users",
    "released as returning",
    "seconds",
    "peak MiB: coordinator",
    "largest shard",
    "ledger's Redis",
    "log's Redis",
    "MB through: coordinator",
    "ledger's Redis",
    "log's Redis",
    "MB in the storage",
)


@dataclass(frozen=True)
class Setting:
    """All that a coordinator's process needs to know."""

    folder: Path
    ray: str
    shards: int
    url: str
    log_url: str


class Coordinated(NamedTuple):
    """One process's bytes, and the last window's count of returning users, which shows that entries were carried."""

    peak: int
    traffic: int
    returning: float


def _peak(process: int | str) -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[0])


def _events(users: int, window: int) -> pa.Table:
    user = np.arange(users)
    times = np.full(users, START + window * _WINDOW + 5, "datetime64[s]")
    return pa.table({"user": user, "time": times, "key": pa.array(_KEYS).take(user % len(_KEYS))})


def _returning(releases: Iterable[Release]) -> float:
    *_, last = (each for each in releases if each.metric == "growth")
    return float(last.stats["users"]["value"][list(last.keys["entry.status"]).index("returning")])


def _coordinate(work: Callable[[Setting, int], float], setting: Setting, window: int) -> Coordinated:
    logging.getLogger("stream_dp").setLevel(logging.ERROR)
    with ray_session(setting.ray), counting_traffic() as sizes:
        returning = work(setting, window)
    return Coordinated(_peak("self"), sum(sizes), returning)


@contextmanager
def _coordinator(work: Callable[[Setting, int], float], setting: Setting, window: int) -> Iterator[Future[Coordinated]]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        yield process.submit(_coordinate, work, setting, window)


def _run_a_window(setting: Setting, window: int) -> float:
    times = {"start": f"2024-01-01T00:0{window}:00Z", "end": f"2024-01-01T00:0{window + 1}:00Z"}
    ledger = {"redis": setting.url, "storage": setting.folder / "storage", "new_budget": window == 0}
    options = {"ray": setting.ray, "shards": setting.shards}
    return _returning(stream_dp.run(_SPEC, setting.folder / f"events-{window}", **times, **ledger, **options))


def run(setting: Setting, users: int, window: int) -> Coordinated:
    pq.write_table(_events(users, window), setting.folder / f"events-{window}", row_group_size=_BATCH)
    with _coordinator(_run_a_window, setting, window) as coordinated:
        return coordinated.result()


def run_csv(setting: Setting, users: int, window: int) -> Coordinated:
    (folder := setting.folder / f"events-{window}").mkdir()
    for number, part in enumerate(_events(users, window).to_batches(users // _CSV_FILES)):
        with pa.output_stream(folder / f"{number}.csv.gz") as file:
            pyarrow.csv.write_csv(part, file)
    with _coordinator(_run_a_window, setting, window) as coordinated:
        return coordinated.result()


@contextmanager
def _serving(setting: Setting, window: int, **options: Any) -> Iterator[tuple[Site, Served]]:
    site = Site(setting, setting.folder / "storage")
    site.seconds = window * _WINDOW
    with site.serve(load_spec(_SPEC), shards=setting.shards, logs=[setting.log_url], **options) as served:
        yield site, served


def _serve_until(served: Served, condition: Callable[[], bool]) -> None:
    """Checks the service once a second, as `serve` does. More often would add to the traffic."""
    wait_for(lambda: condition() or served.service.check(1), 300)


def _serve_a_window(setting: Setting, window: int) -> float:
    """Leads while the other process takes the window's events, and then closes the window."""
    with _serving(setting, window, ray=setting.ray, sampler=ExactSampler()) as (site, served):
        _serve_until(served, lambda: served.state == "leading")
        (setting.folder / f"leading-{window}").touch()
        _serve_until(served, (setting.folder / f"sent-{window}").exists)
        site.seconds += _WINDOW
        _serve_until(served, lambda: served.stream.releases.latest() == len(_SPEC["metrics"]) * (window + 1))
        return _returning(map(Release.from_json, served.stream.releases.all()))


def _is_taken(served: Served, body: bytes) -> bool:
    arrived = served.stream.deadlines.arrive()
    try:
        served.stream.intake.accept(Request(body, partial(body_pieces, body, ARROW, None, limit=2**26), arrived))
    except UnavailableError:
        return False
    finally:
        served.stream.deadlines.leave(arrived)
    return True


def serve(setting: Setting, users: int, window: int) -> Coordinated:
    with _coordinator(_serve_a_window, setting, window) as coordinated:
        wait_for(
            lambda: (setting.folder / f"leading-{window}").exists() or (coordinated.done() and coordinated.result())
        )
        try:
            with _serving(setting, window, ingest_only=True) as (_, served):
                for body in bodies(_events(users, window), ARROW, _BATCH):
                    _serve_until(served, partial(_is_taken, served, body))
        finally:
            (setting.folder / f"sent-{window}").touch()
        return coordinated.result()


@contextmanager
def _watching_shards(nodes: Nodes) -> Iterator[dict[int, int]]:
    """Yields each shard's peak by process id, which is read often because a shard ends with its command."""
    peaks: dict[int, int] = {}
    done = threading.Event()

    def watch() -> None:
        while not done.is_set():
            shards = nodes.shards()
            for _ in range(20):
                for shard in shards:
                    with suppress(OSError, IndexError):
                        peaks[shard] = _peak(shard)
                done.wait(0.025)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield peaks
    finally:
        done.set()
        watcher.join()


def _traffic(redis: RedisProcess) -> int:
    stats = redis.client.info("stats")
    return stats["total_net_input_bytes"] + stats["total_net_output_bytes"]


def measure(command: Callable[[Setting, int, int], Coordinated], nodes: Nodes, users: int) -> list[str]:
    """One row of the table. Traffic is that of both windows."""
    with (
        tempfile.TemporaryDirectory(dir=WORK) as folder,
        RedisProcess(Path(folder, "ledger")) as ledger,
        RedisProcess(Path(folder, "log")) as log,
        _watching_shards(nodes) as shard_peaks,
    ):
        setting = Setting(Path(folder), nodes.address, len(nodes.workers), ledger.url, log.url)
        began = time.monotonic()
        windows = [command(setting, users, window) for window in range(_WINDOWS)]
        stored = sum(file.stat().st_size for file in Path(folder, "storage").rglob("*.zst"))
        peaks = max(window.peak for window in windows), max(shard_peaks.values()), _peak(ledger.process.pid)
        traffic = sum(window.traffic for window in windows), _traffic(ledger)
        has_log = command is serve
        return [
            *(f"`{command.__name__}`", str(setting.shards), f"{users:,}", f"{windows[-1].returning:,.0f}"),
            f"{time.monotonic() - began:.0f}",
            *(f"{peak / 2**20:.0f}" for peak in peaks),
            f"{_peak(log.process.pid) / 2**20:.0f}" if has_log else "",
            *(f"{size / 1e6:.2f}" for size in traffic),
            f"{_traffic(log) / 1e6:.1f}" if has_log else "",
            f"{stored / 1e6:.1f}",
        ]


def main() -> None:
    commands = {each.__name__: each for each in (run, run_csv, serve)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("commands", nargs="*", help="run, run_csv, serve, or by default all")
    parser.add_argument("--nodes", type=int, nargs="+", default=[1, 2, 4])
    parser.add_argument("--users", type=int, nargs="+", default=[200_000, 2_000_000])
    arguments = parser.parse_args()
    if unknown := set(arguments.commands) - set(commands):
        parser.error(f"no command {unknown.pop()}")
    logging.getLogger("stream_dp").setLevel(logging.ERROR)
    WORK.mkdir(exist_ok=True)
    # Or the first shard's peak would be that of the compiler.
    subprocess.run([sys.executable, "-m", "stream_dp.engine.precompile"], check=True)
    print(f"| {' | '.join(_COLUMNS)} |\n{'|---' * len(_COLUMNS)}|")
    with Nodes(0) as nodes:
        for count in sorted(arguments.nodes):
            while len(nodes.workers) < count:
                nodes.add()
            for name, users in itertools.product(arguments.commands or commands, arguments.users):
                print(f"| {' | '.join(measure(commands[name], nodes, users))} |", flush=True)


if __name__ == "__main__":
    main()
