"""How fast `serve` releases the empty windows of a gap, on Ray and a durable Redis, with a clock that jumps.

python -m benchmarks.speed.catching_up [--windows N]
"""

from __future__ import annotations

import argparse
import itertools
import logging
import os
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any
from unittest.mock import patch

from benchmarks.speed.showing import show
from benchmarks.speed.workload import WORK
from stream_dp.engine.cluster.actors import LOCAL_RAY, Cluster
from stream_dp.engine.release import GROUP_WINDOWS
from stream_dp.engine.serve import coordinator
from stream_dp.privacy.noise.sampler import ExactSampler
from stream_dp.spec.load import load_spec
from tests.support.nodes import descendants
from tests.support.processes import RedisProcess
from tests.support.services import Site, events

_SHARDS = 2
_METRIC = {"window": "1m", "by": ["key"], "keys": {"key": list("abcdefghij")}, "stats": ["count"]}


def _processor_seconds(redis: RedisProcess) -> Counter[str]:
    shards = [pid for pid, line in descendants(os.getpid()).items() if line.startswith("ray::ShardActor")]
    seconds: Counter[str] = Counter()
    for role, processes in {"serve": [os.getpid()], "shards": shards, "Redis": [redis.process.pid]}.items():
        for process in processes:
            fields = Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()
            seconds[role] += sum(map(int, fields[11:13])) / os.sysconf("SC_CLK_TCK")
    return seconds


def seconds_a_release(bounds: dict[str, Any], windows: int, group: int) -> tuple[float, dict[str, float]]:
    """By the clock, and of each role's processor time. From the first group on, so that starting is left out."""
    stream = {"name": "s", "user": "user", "time": "time", "grace": "0s"}
    budget = {"epsilon": 1, "delta": 1e-6, "start": "2024-01-01", "period": "30d"}
    spec = load_spec({"stream": stream, "budget": budget, "metrics": {"m": _METRIC | bounds}})
    with tempfile.TemporaryDirectory(dir=WORK) as folder, RedisProcess(Path(folder, "redis")) as redis:
        site = Site(redis, Path(folder, "storage"))
        with site.serve(spec, shards=_SHARDS) as served:
            served.send([row | {"key": "a"} for row in events(1000, at=5)])
        site.seconds = 60 * (GROUP_WINDOWS + windows)
        with (
            patch.object(coordinator, "GROUP_WINDOWS", group),
            site.serve(spec, shards=_SHARDS, ray=LOCAL_RAY, sampler=ExactSampler()) as served,
        ):
            latest = served.stream.releases.latest
            served.until(latest)
            began, done, before = time.perf_counter(), latest(), _processor_seconds(redis)
            # Like `serve` itself, this checks the service once a second. More often would slow the releases.
            for turn in itertools.count():
                if latest() == GROUP_WINDOWS + windows:
                    break
                if turn % 50 == 0:
                    served.service.check()
                time.sleep(0.02)
            seconds, count = time.perf_counter() - began, GROUP_WINDOWS + windows - done
            return seconds / count, {role: used / count for role, used in (_processor_seconds(redis) - before).items()}


def main(windows: int) -> None:
    logging.getLogger("stream_dp").setLevel(logging.ERROR)
    WORK.mkdir(exist_ok=True)
    with Cluster(LOCAL_RAY, _SHARDS).session():
        for name, bounds in (("automatic", {}), ("fixed", {"max_keys": 1, "max_events": 1})):
            alone, _ = seconds_a_release(bounds, windows // 4, 1)
            grouped, used = seconds_a_release(bounds, windows, GROUP_WINDOWS)
            figure = f"{grouped * 1e3:.1f} ms, {grouped / alone:.2f} times a commit each ({alone * 1e3:.1f} ms)"
            show(f"a release while catching up, {name} bounds", figure, "5.6 ms")
            show("  processor ms a release", ", ".join(f"{role} {each * 1e3:.1f}" for role, each in used.items()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--windows", type=int, default=1000)
    main(parser.parse_args().windows)
