"""Running totals of a million unknown keys, on the synthetic workload of DP-SQLP (arXiv 2303.18086).

    python -m benchmarks.accuracy.running_totals WINDOWS

The workload is as the public reproduction lucadibello/confidential-storm reports it. This runs the real
`stream-dp run`, with Ray and a durable Redis, and scores the last release against the true counts.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import subprocess
import tempfile
import threading
import time
from collections import deque
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.speed.workload import START, WORK
from tests.support.processes import PROGRAM
from tests.support.specs import write_spec

KEYS = 1_000_000
USERS_AT_ONCE = 500_000


def draw(random: np.random.Generator, largest: int, shift: int, exponent: float, size: int) -> np.ndarray:
    """From 1 to `largest`, with P(k) ∝ (k + shift)^−exponent."""
    weights = np.cumsum((np.arange(1, largest + 1) + shift) ** -exponent)
    return 1 + np.searchsorted(weights, random.random(size) * weights[-1])


def write_events(path: Path, users: int, windows: int) -> np.ndarray:
    """Returns each key's true count."""
    random, true = np.random.default_rng(0), np.zeros(KEYS + 1, np.int64)
    schema = pa.schema({"user": pa.int64(), "time": pa.timestamp("ms", "UTC"), "key": pa.int64()})
    with pq.ParquetWriter(path, schema) as writer:
        for first in range(0, users, USERS_AT_ONCE):
            ids = np.arange(first, min(first + USERS_AT_ONCE, users))
            senders = np.repeat(ids, np.minimum(draw(random, 100_000, 26, 6.738, len(ids)), 32))
            keys = draw(random, KEYS, 1000, 1.4, len(senders))
            times = np.datetime64(START, "ms") + random.integers(windows, size=len(senders)).astype("timedelta64[h]")
            true += np.bincount(keys, minlength=KEYS + 1)
            writer.write_table(pa.table([senders, times, keys], schema=schema))
    return true


def memory_under(folder: Path) -> int:
    """Bytes held by all processes that work in this folder: the driver, Ray and Redis. Shared pages count once."""
    total = 0
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, IndexError):
            if (process / "cwd").readlink().is_relative_to(folder):
                total += 1024 * int((process / "smaps_rollup").read_text().split("Pss:")[1].split()[0])
    return total


def main(windows: int, users: int) -> None:
    WORK.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=WORK) as name:
        folder = Path(name).resolve()
        true = write_events(folder / "events.parquet", users, windows)
        budget = {"epsilon": 6, "delta": 1e-9, "threshold_delta": 5e-10, "period": f"{windows}h"}
        metric = {"window": "1h", "by": ["key"], "discover": True, "cumulative": True, "max_keys": 32}
        write_spec(folder / "spec.toml", budget=budget, **metric)
        end = str(np.datetime64(START, "m") + np.timedelta64(windows, "h"))
        options = [
            "--from",
            START,
            "--to",
            end,
            "--state",
            "state",
            "--new-budget",
            "--format",
            "jsonl",
            "--shards",
            "2",
        ]
        began, samples = time.perf_counter(), [0]
        command = [*PROGRAM, "run", "spec.toml", "events.parquet", *options]
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, bufsize=2**20) as run:

            def sample() -> None:
                while run.poll() is None:
                    samples.append(memory_under(folder))
                    time.sleep(1)

            threading.Thread(target=sample, daemon=True).start()
            [(count, line)] = deque(enumerate(run.stdout, start=1), maxlen=1)
        assert (run.returncode, count) == (0, windows)

    last, released = json.loads(line), np.zeros(KEYS + 1)
    released[np.array(last["keys"]["key"], np.int64)] = last["stats"]["count"]["value"]
    errors = np.abs(released - true)
    print(
        f"T = {windows}: {true.sum():,} events; {len(last['keys']['key']):,} keys shown, L∞ {errors.max():,.0f}, "
        f"L1 {errors.sum() / 1e6:.1f}M, L2 {np.linalg.norm(errors):,.0f}; σ {last['stats']['count']['stddev']:.1f}, "
        f"threshold {last['threshold']:.0f}; {time.perf_counter() - began:.0f} s, peak {max(samples) / 2**30:.1f} GiB"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("windows", type=int)
    parser.add_argument("--users", type=int, default=10_000_000)
    main(**vars(parser.parse_args()))
