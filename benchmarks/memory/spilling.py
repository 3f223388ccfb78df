"""`run` under `--memory 2GiB`, against the same run with all the memory that it wants, which must be up to 18 GiB.

python -m benchmarks.memory.spilling [cells] [year] [users] [--scale 0.1]

Bounds are automatic. ε is so large that the noise is far below one event, so the two runs' sums can be compared.
"""

from __future__ import annotations

import argparse
import json
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.speed.showing import show
from benchmarks.speed.whole_run import Process, measure
from benchmarks.speed.workload import WORK
from stream_dp.engine.limits import memory_size
from tests.support.specs import UNSTATED, write_spec

_FIRST_DAY, _KEYS, _ROWS = np.datetime64("2024-01-01"), 100, 1_000_000
_COUNT = UNSTATED | {"by": ["key"], "keys": {"key": list(range(_KEYS))}}

# For each million rows: their day, users and keys.
Rows = Iterator[tuple[int, np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class Case:
    title: str
    days: int
    metric: dict[str, Any]
    rows: Callable[[int], Rows]


def _cells(rows: int) -> Rows:
    """20M users have 10 keys each, in rows that lie far apart."""
    for part in range(200):
        users = np.arange(rows) + part % 20 * rows
        yield 0, users, (users + part // 20) % _KEYS


def _year(rows: int) -> Rows:
    """Each day, one user in a hundred leaves and another comes."""
    for day in range(365):
        users = np.arange(rows) + day * rows // 100
        yield day, users, (users + day) % _KEYS


def _users(rows: int) -> Rows:
    """Each day has 10M users, of whom 8M are new."""
    for day, part in np.ndindex(5, 10):
        users = np.arange(rows) + (8 * day + part) * rows
        yield day, users, users % _KEYS


_BY_ENTRY = UNSTATED | {"by": ["entry.key"], "keys": {"entry.key": list(range(_KEYS))}, "entry": {}}
_CASES = {
    "cells": Case("200M cells in one window", 1, _COUNT, _cells),
    "year": Case("a year of a million daily users", 365, _COUNT, _year),
    "users": Case("the spends and entries of 42M users", 5, _BY_ENTRY, _users),
}


def _parquet(name: str, scale: float) -> Path:
    path = WORK / f"spilling-{name}-{scale}.parquet"
    if not path.exists():
        WORK.mkdir(exist_ok=True)
        schema = pa.schema({"user": pa.int64(), "time": pa.timestamp("ms"), "key": pa.int64()})
        with pq.ParquetWriter(path.with_suffix(".part"), schema, use_dictionary=["time", "key"]) as writer:
            for day, users, keys in _CASES[name].rows(int(_ROWS * scale)):
                times = np.full(len(users), _FIRST_DAY + day, "datetime64[ms]")
                writer.write_table(pa.table([users, times, keys], schema=schema))
        path.with_suffix(".part").rename(path)
    return path


def _run(case: Case, data: Path, memory: str) -> tuple[Process, np.ndarray]:
    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        budget = {"epsilon": 1e13, "period": f"{case.days}d"}
        spec, printed = write_spec(Path(folder, "spec.toml"), budget=budget, **case.metric), Path(folder, "printed")
        times = "--from", _FIRST_DAY, "--to", _FIRST_DAY + case.days
        options = "--state", "state", "--new-budget", "--format", "jsonl", "--memory", memory
        command = [sys.executable, "-m", "stream_dp", "run", spec, data, *times, *options]
        process = measure(command, folder, watch_memory=True, output=printed)
        assert process.code == 0, "the run failed"
        return process, np.array([json.loads(line)["stats"]["count"]["value"] for line in printed.open()])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", default=list(_CASES))
    parser.add_argument("--memory", default="2GiB")
    parser.add_argument("--scale", type=float, default=1.0, help="of the number of users")
    options = parser.parse_args()
    for name in options.cases:
        case, data = _CASES[name], _parquet(name, options.scale)
        (limited, sums), (ample, expected) = (_run(case, data, memory) for memory in (options.memory, "1TiB"))
        print(f"{case.title}: {expected.sum():,.0f} events counted")
        of_limit = limited.memory / memory_size(options.memory)
        show("peak", f"{of_limit:.2f} of the limit, and {ample.memory / 2**30:.1f} GiB without one", "1.25")
        show(
            "rate", f"{ample.seconds / limited.seconds:.2f} ({limited.seconds:.0f} s and {ample.seconds:.0f} s)", "0.5"
        )
        show("largest difference of a sum", f"{np.abs(sums - expected).max():.2f}", "under one event")


if __name__ == "__main__":
    main()
