"""What a hundred metrics over the same fields cost beside one, and what `--max-cells` lets `run` hold.

python -m benchmarks.memory.many_metrics
"""

from __future__ import annotations

import json
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.speed.files import resident
from benchmarks.speed.service import Service
from benchmarks.speed.showing import show
from benchmarks.speed.whole_run import run_process
from benchmarks.speed.workload import START, WORK
from stream_dp.store.keys import StreamKeys
from tests.support.processes import RedisProcess, ServeProcess
from tests.support.specs import write_spec

EVENTS, USERS, METRICS = 600_000, 1000, 100
MIB = 2**20
KEYS = {"by": ["key"], "keys": {"key": list("abcd")}}


def events() -> dict[str, np.ndarray]:
    random = np.random.default_rng(0)
    return {"user": random.integers(USERS, size=EVENTS), "key": random.choice(list("abcd"), EVENTS)}


def metrics(count: int, window: str = "1d") -> dict[str, Any]:
    """No two select alike: each has its own list of keys, and all but the first a filter."""
    found = {"m0": KEYS | {"window": window}}
    for number in range(1, count):
        keys, where = [*"abcd"[number % 3 :], f"spare{number}"], [*"abcd"[: 2 + number % 3], f"spare{number}"]
        found[f"m{number}"] = KEYS | {"window": window, "keys": {"key": keys}, "where": {"key": where}}
    return found


def served(count: int) -> tuple[int, int, int]:
    """One request into `serve --ray none`. Returns its bytes, those of the log, and the process's peak memory."""
    body = ("user,key\n" + "".join(f"{user},{key}\n" for user, key in zip(*events().values(), strict=True))).encode()
    budget = {"start": datetime.fromtimestamp(int(time.time()) - 600, UTC).isoformat()}
    with tempfile.TemporaryDirectory(dir=WORK) as name, RedisProcess(Path(name) / "redis") as redis:
        spec = write_spec(Path(name) / "spec.toml", metrics(count), {"time": None}, budget)
        options = "--redis", redis.url, "--new-budget", "--ray", "none"
        with ServeProcess(Path(name) / "log", spec, *options) as serve:
            service = Service(serve, redis)
            service.catch_up()
            before = _logged(redis)
            assert service.send([body], "text/csv", 1) == EVENTS
            logged = _logged(redis) - before
            while not any(shard["cells"] for shard in json.loads(redis.client.get(StreamKeys("s").shards) or "[]")):
                service.catch_up()
            service.catch_up()
            return len(body), logged, resident(serve.process.pid, "VmHWM")


def _logged(redis: RedisProcess) -> int:
    """All that was ever appended, whatever has been trimmed since."""
    fields = redis.client.hgetall(StreamKeys("s").log)
    return sum(int(length) for name, length in fields.items() if name.startswith(b"head:"))


def from_file(label: str, columns: dict[str, Any], tables: dict[str, Any], *options: object) -> None:
    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        pq.write_table(pa.table(columns), data := Path(folder) / "events.parquet")
        process = run_process({"metrics": tables, "budget": {"period": "1d"}}, data, *options, watch_memory=True)
    outcome = {0: "done", 2: "refused"}[process.code]
    show(label, f"{process.memory / MIB:,.0f} MiB, {outcome} in {process.seconds:.1f} s", "600 MiB")


def main() -> None:
    (size, one_log, one_memory), (_, log, memory) = served(1), served(METRICS)
    label = f"serve, {size / 1e6:.1f} MB into {METRICS} metrics"
    show(f"{label}: memory", f"{memory / MIB:,.0f} MiB, and {one_memory / MIB:,.0f} for one", "600 MiB")
    show(f"{label}: log", f"{log / EVENTS:.1f} bytes an event, {log / one_log:.2f} times one metric's", "3 times")

    first = np.datetime64(START, "ms")
    same_time = events() | {"time": np.full(EVENTS, first)}
    from_file(f"run, the same events into {METRICS} metrics", same_time, metrics(METRICS))
    limit = "--max-cells", 2_000_000
    from_file("run, 256 metrics, every event a new user", same_time | {"user": np.arange(EVENTS)}, metrics(256), *limit)
    spread = events() | {"time": first + np.arange(EVENTS) * np.timedelta64(100, "ms")}
    from_file("run, every event in a window of its own", spread, metrics(1, "100ms"), *limit)


if __name__ == "__main__":
    WORK.mkdir(exist_ok=True)
    main()
