"""`stream-dp run` as a user meets it: the whole process, from start to exit, with default flags."""

from __future__ import annotations

import compileall
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import stream_dp
from benchmarks.speed.files import resident
from benchmarks.speed.workload import END, START, WORK, Workload
from tests.support.specs import write_spec


@dataclass(frozen=True)
class Process:
    """`memory` is the peak, in bytes, if it was watched."""

    seconds: float
    memory: int
    code: int


def measure(
    command: Sequence[object], folder: str | None = None, watch_memory: bool = False, output: Path = Path(os.devnull)
) -> Process:
    began = time.perf_counter()
    memory = 0
    with (
        output.open("wb") as printed,
        subprocess.Popen(list(map(str, command)), cwd=folder, stdout=printed, stderr=subprocess.DEVNULL) as process,
    ):
        # The peak that the system reports at exit would include this process's own.
        while watch_memory and process.poll() is None:
            with suppress(OSError, IndexError):
                memory = resident(process.pid, "VmHWM")
            time.sleep(0.02)
    return Process(time.perf_counter() - began, memory, process.returncode)


def run_process(document: Mapping[str, Any], data: Path, *options: object, watch_memory: bool = False) -> Process:
    """With a new ledger on disk."""
    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        spec = write_spec(Path(folder) / "spec.toml", **document)
        arguments = [spec, data, "--from", START, "--to", END, "--state", "state", "--new-budget", *options]
        return measure([sys.executable, "-m", "stream_dp", "run", *arguments], folder, watch_memory)


def ours(workload: Workload) -> Callable[[], Process]:
    data, document = workload.parquet(), workload.spec()
    return lambda: run_process(document, data)


def duckdb(workload: Workload) -> Callable[[], Process]:
    query = Path(__file__).with_name("peers") / "query.py"
    command = [sys.executable, query, "duckdb", workload.parquet(), workload.keys]
    return lambda: measure(command)


def libraries_alone() -> Process:
    """Python importing what any `run` needs of other packages, and nothing of ours."""
    libraries = "numba, opendp.measurements, pyarrow.compute, pyarrow.parquet, pydantic, redis, scipy.special, typer"
    return measure([sys.executable, "-c", f"import {libraries}"])


def median_seconds(programs: Sequence[Callable[[], Process]], turns: int) -> list[float]:
    """They run in turns, so that a machine whose speed drifts treats all alike."""
    # An installed package has its bytecode, and DuckDB's is installed.
    compileall.compile_dir(Path(stream_dp.__file__).parent, quiet=1)
    rounds = [[program() for program in programs] for _ in range(turns)]
    assert not any(process.code for each in rounds for process in each), "a process failed"
    return [statistics.median(process.seconds for process in own) for own in zip(*rounds, strict=True)]
