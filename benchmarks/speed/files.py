"""`run` on a Parquet file, with real Ray and a durable Redis, each time in a fresh process."""

from __future__ import annotations

import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from benchmarks.speed.workload import END, START, WORK, Workload
from tests.support.specs import write_spec


@dataclass(frozen=True)
class Run:
    """`steady` is from the first byte read to the last release stored. `memory` is the shards' peak growth."""

    startup: float
    steady: float
    memory: int


def resident(pid: int | str, figure: str = "VmRSS") -> int:
    return 1024 * int(re.findall(rf"{figure}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0])


def _in_a_process(function: str, *args: object) -> dict[str, float]:
    command = [sys.executable, "-m", "benchmarks.speed.files", function, json.dumps(args)]
    found: dict[str, float] = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    return found


def run(workload: Workload) -> Run:
    workload.parquet()
    began = time.perf_counter()
    found = _in_a_process("_run", asdict(workload))
    return Run(time.perf_counter() - began - found["steady"], found["steady"], int(found["memory"]))


def _run(fields: dict) -> dict[str, float]:
    from stream_dp import load_spec
    from stream_dp.engine.cluster.actors import Cluster, result
    from stream_dp.engine.run.file_shard import FileShard
    from stream_dp.engine.run.job import Checks, Job
    from stream_dp.engine.run.time_range import parse_range
    from stream_dp.ingest.from_spec import fields_of
    from stream_dp.ingest.sources.inputs import file_pieces
    from stream_dp.store.location import Location

    workload, marks, idle, actors = Workload(**fields), {}, {}, []
    spec = load_spec(workload.spec())

    class NotingCluster(Cluster):
        def start(self, *arguments: Any) -> Any:
            actors.append(super().start(*arguments))
            return actors[-1]

    @contextmanager
    def reading() -> Iterator[Callable[[int], None]]:
        # `run` does not wait for its shards to start before it reads, but that start-up must not be timed.
        for actor in actors:
            result(actor, actor.call(FileShard.prepare))
        processes = [each["Pid"] for each in sys.modules["ray"]._private.state.actors().values()]
        idle.update({process: resident(process) for process in processes})
        marks["began"] = time.perf_counter()
        yield lambda size: None

    with tempfile.TemporaryDirectory(dir=WORK) as state, Location(state, throwaway=True).open() as ledger:
        job = Job(spec, ledger, *parse_range(spec, START, END))
        for _ in job.run(
            file_pieces(workload.parquet(), fields_of(spec).wanted), NotingCluster(shards=2), Checks(), reading()
        ):
            steady = time.perf_counter() - marks["began"]
            memory = sum(resident(pid, "VmHWM") - before for pid, before in idle.items())
    return {"steady": steady, "memory": memory}


def bytes_a_cell(workload: Workload, times: int) -> float:
    """One shard's peak growth, parsing and closing included, when it is given the file this many times."""
    workload.parquet()
    return _in_a_process("_bytes_a_cell", asdict(workload), times)["bytes"]


def _bytes_a_cell(fields: dict, times: int) -> dict[str, float]:
    from stream_dp import load_spec
    from stream_dp.engine.memory.limit import MemoryLimit
    from stream_dp.engine.run.file_shard import FileShard
    from stream_dp.engine.run.time_range import parse_range
    from stream_dp.ingest.from_spec import fields_of
    from stream_dp.ingest.sources.inputs import file_pieces
    from stream_dp.ingest.timing import Admission

    workload = Workload(**fields)
    spec = load_spec(workload.spec())
    shard = FileShard(
        spec, bytes(16), Admission(*parse_range(spec, START, END)), (0, 1), 10**9, MemoryLimit(None, 1, 0, 0)
    )
    shard.prepare()
    before = resident("self")
    for piece in list(file_pieces(workload.parquet(), fields_of(spec).wanted)) * times:
        shard.read(piece)
    shard.finish()
    cells = shard.cells
    shard.totals([("m", 0)])
    return {"bytes": (resident("self", "VmHWM") - before) / cells}


_BARE_RAY = """
from stream_dp.engine.cluster.runtime import ray_session
with ray_session(None):
    import ray
    class Bare:
        def ping(self): pass
    ray.get([actor.ping.remote() for actor in [ray.remote(Bare).remote() for _ in range(2)]])
"""


def start_up(repeats: int) -> tuple[float, float]:
    """Median seconds, from start to exit, of `run --ray local` on two rows and of a bare Ray with two actors."""
    ours, bare = [], []
    for _ in range(repeats):
        with tempfile.TemporaryDirectory(dir=WORK) as folder:
            write_spec(Path(folder) / "spec.toml", by=["key"], keys={"key": ["a", "b"]})
            (Path(folder) / "a.csv").write_text(f"user,time,key\nann,{START},a\nbob,{START},b\n")
            options = [
                "--from",
                START,
                "--to",
                END,
                "--state",
                "state",
                "--new-budget",
                "--shards",
                "2",
                "--ray",
                "local",
            ]
            for times, args in (
                (ours, ["-m", "stream_dp", "run", "spec.toml", "a.csv", *options]),
                (bare, ["-c", _BARE_RAY]),
            ):
                began = time.perf_counter()
                subprocess.run([sys.executable, *args], cwd=folder, capture_output=True, check=True)
                times.append(time.perf_counter() - began)
    return statistics.median(ours), statistics.median(bare)


if __name__ == "__main__":
    print(json.dumps({"_run": _run, "_bytes_a_cell": _bytes_a_cell}[sys.argv[1]](*json.loads(sys.argv[2]))))
