"""What streams cost while nobody sends to them."""

from __future__ import annotations

import tempfile
import time
from contextlib import suppress
from pathlib import Path

from benchmarks.speed.service import Service
from benchmarks.speed.showing import show
from benchmarks.speed.workload import WORK
from tests.support.nodes import descendants
from tests.support.processes import RedisProcess, ServeProcess, wait_for
from tests.support.specs import write_spec

_SECONDS = 10


def _memory(process_ids: list[int]) -> int:
    """Bytes in all, with each shared page counted once."""
    total = 0
    for process_id in process_ids:
        with suppress(OSError, StopIteration):
            lines = Path(f"/proc/{process_id}/smaps_rollup").read_text().splitlines()
            total += next(int(line.split()[1]) for line in lines if line.startswith("Pss:")) * 1024
    return total


def _idle_cost(streams: int) -> tuple[float, int]:
    """Cores and bytes, of `serve`, all of Ray and Redis."""
    with tempfile.TemporaryDirectory(dir=WORK) as name, RedisProcess(Path(name) / "redis") as redis:
        budget = {"start": None, "period": "30d"}
        specs = [
            write_spec(Path(name) / f"{n}.toml", None, {"name": f"s{n}"}, budget | {"name": f"b{n}"}, window="1d")
            for n in range(streams)
        ]
        with ServeProcess(Path(name) / "log", *specs, "--redis", redis.url, "--new-budget", "--shards", 2) as serve:
            wait_for(lambda: len(redis.client.keys("stream-dp:stream:*:shards")) == streams)
            time.sleep(3)
            service = Service(serve, redis)
            before = service.processor_seconds()
            time.sleep(_SECONDS)
            used = service.processor_seconds() - before
            memory = _memory([serve.process.pid, redis.process.pid, *descendants(serve.process.pid)])
            show(f"  {streams}, by role", ", ".join(f"{role} {used[role] / _SECONDS:.1%}" for role in sorted(used)))
            return used.total() / _SECONDS, memory


def idle() -> None:
    (one_cores, one_bytes), (cores, memory) = _idle_cost(1), _idle_cost(50)
    show("1 idle stream", f"{one_cores:.1%} of a core, {one_bytes / 1e6:,.0f} MB")
    ratios = f"{cores / one_cores:.1f} and {memory / one_bytes:.2f} times one"
    show("50 idle streams", f"{cores:.1%} of a core, {memory / 1e6:,.0f} MB; {ratios}", "20%, 1.5 GB")
