"""What Redis holds with `--storage` and without it: for large releases, and for a daily window's checkpoints.

python -m benchmarks.memory.storage releases [--releases 300] [--keys 10000]
python -m benchmarks.memory.storage checkpoints [--cells 10000000]
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa

from stream_dp import Client
from stream_dp.store.ledger.ledger import Ledger
from stream_dp.store.ledger.releases import ReleaseStore
from stream_dp.store.redis.connection import Server
from tests.support.processes import PROGRAM, RedisProcess, ServeProcess, wait_for
from tests.support.specs import write_spec

MB = 10**6
START = datetime(2024, 1, 1, tzinfo=UTC)
BACKLOG = 64 * 2**20
COUNT_AND_SUM = {"value": "value", "range": [0, 10], "stats": ["count", "sum"]}
CELL_BYTES = 32


def settled_memory(redis: RedisProcess) -> int:
    """Without the buffers of clients and of the append-only file, which come and go."""
    memory = redis.client.info("memory")
    return memory["used_memory"] - memory["mem_clients_normal"] - memory["mem_aof_buffer"]


def file_bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*.zst"))


def releases(folder: Path, redis: RedisProcess, ledger: list, options: argparse.Namespace) -> dict:
    metric = {"window": "1h", "by": ["key"], "keys": {"key": [f"key-{n}" for n in range(options.keys)]}}
    spec = write_spec(folder / "spec.toml", budget={"period": "365d"}, **metric, **COUNT_AND_SUM)
    (folder / "events.csv").write_text("user,time,key,value\n")
    memory, first, began = {}, options.releases // 3, time.monotonic()
    for start, end in ((0, first), (first, options.releases)):
        hours = [(START + timedelta(hours=n)).isoformat() for n in (start, end)]
        command = [*PROGRAM, "run", spec, folder / "events.csv", "--from", hours[0], "--to", hours[1], *ledger]
        done = subprocess.run(
            [*command, "--allow-empty", "--format", "jsonl"], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
        )
        assert done.returncode == 0, done.stderr.decode()
        memory[end] = settled_memory(redis)
    published = time.monotonic()
    with closing(Server(redis.url)) as server:
        sizes = list(map(len, ReleaseStore(Ledger(server), "s").all()))
    assert len(sizes) == options.releases
    return {
        "a release, kB": np.mean(sizes) / 1000,
        "Redis at the end, MB": memory[options.releases] / MB,
        "Redis at its peak, MB": redis.client.info("memory")["used_memory_peak"] / MB,
        "Redis's growth a release, kB": (memory[options.releases] - memory[first]) / (options.releases - first) / 1000,
        "files, MB": file_bytes(folder / "storage") / MB,
        "publishing all, s": published - began,
        "reading all, s": time.monotonic() - published,
    }


def checkpointed_bytes(redis: RedisProcess) -> int:
    total = 0
    for key in redis.client.keys("*:checkpoint:[0-9]") + redis.client.keys("*:checkpoint:[0-9][0-9]"):
        form, chunks = redis.client.hmget(key, "form", "chunks")
        if form == b"file":
            total += json.loads(redis.client.hget(key, "0"))["size"]
        else:
            total += sum(redis.client.hstrlen(key, str(chunk)) for chunk in range(int(chunks)))
    return total


def events_of(users: np.ndarray) -> pa.Table:
    return pa.table({"user": users, "value": np.random.default_rng(0).uniform(0, 10, len(users))})


def checkpoints(folder: Path, redis: RedisProcess, ledger: list, options: argparse.Namespace) -> dict:
    """Each user sends one event. Some then send again, until a checkpoint has every cell."""
    spec = write_spec(folder / "spec.toml", stream={"time": None}, budget={"start": None}, **COUNT_AND_SUM)
    serve = ServeProcess(folder / "serve.log", spec, *ledger, "--max-backlog", BACKLOG)
    step = min(500_000, options.cells)
    with serve, Client(serve.url) as client:
        for first in range(0, options.cells, step):
            client.send("s", events_of(np.arange(first, min(first + step, options.cells))))
        for _ in range(BACKLOG // (8 * step) + 1):
            if checkpointed_bytes(redis) >= CELL_BYTES * options.cells:
                break
            client.send("s", events_of(np.arange(step)))
        wait_for(lambda: checkpointed_bytes(redis) >= CELL_BYTES * options.cells, what="a checkpoint of every cell")
    log = redis.client.hgetall("stream-dp:log:s")
    logged = sum(int(value) for name, value in log.items() if name.startswith(b"head:"))
    return {
        "the last checkpoints, MB": checkpointed_bytes(redis) / MB,
        "sent to Redis beside the log, MB": (redis.client.info("stats")["total_net_input_bytes"] - logged) / MB,
        "Redis at its peak, MB": redis.client.info("memory")["used_memory_peak"] / MB,
        "files, MB": file_bytes(folder / "storage") / MB,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("what", choices=["releases", "checkpoints"])
    parser.add_argument("--releases", type=int, default=300)
    parser.add_argument("--keys", type=int, default=10_000)
    parser.add_argument("--cells", type=int, default=10_000_000)
    options = parser.parse_args()
    columns = []
    for has_storage in (False, True):
        with tempfile.TemporaryDirectory() as scratch, RedisProcess(Path(scratch) / "redis") as redis:
            folder = Path(scratch)
            os.environ["XDG_STATE_HOME"] = scratch
            ledger = ["--redis", redis.url, "--new-budget", "--ray", "none"]
            ledger += ["--storage", folder / "storage"] if has_storage else []
            measure = releases if options.what == "releases" else checkpoints
            columns.append(measure(folder, redis, ledger, options))
    print(f"{'':34}{'Redis alone':>12}{'--storage':>12}{'ratio':>10}")
    for name, alone in columns[0].items():
        ratio = f"{columns[1][name] / alone:10.3f}" if alone else ""
        print(f"{name:34}{alone:12.2f}{columns[1][name]:12.2f}{ratio}")


if __name__ == "__main__":
    main()
