"""The coordinator's peak memory in `run` with automatic bounds, as the users grow. Shards are Ray actors.

python -m benchmarks.memory.carried_state [--users 1000000 10000000]

Every user has an event on each of two days. Each day is a run of its own, so the second loads what the first stored.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

_SPEC = """
stream = {name = "s", user = "user", time = "time"}
budget = {epsilon = 1, delta = 1e-6, start = 2024-01-01, period = "10d"}
metrics.m = {window = "1d", stats = ["count"], bounds = "auto"}
"""
# It prints the count, and the most that this one process has had resident, in MiB.
_RUN = """
import re, sys, stream_dp
folder, day = sys.argv[1], int(sys.argv[2])
times = {"start": f"2024-01-0{day}", "end": f"2024-01-0{day + 1}"}
options = {"state": f"{folder}/state", "ray": "local", "shards": 2}
[release] = stream_dp.run(f"{folder}/spec.toml", f"{folder}/{day}.parquet", **times, **options)
peak = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024
print(release.stats["count"]["value"][0], peak)
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--users", type=int, nargs="+", default=[1_000_000, 10_000_000])
    print("| users | day | released count | the coordinator's peak |\n|---|---|---|---|")
    for users in parser.parse_args().users:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "spec.toml").write_text(_SPEC)
            for day in (1, 2):
                events = {"user": np.arange(users), "time": np.full(users, np.datetime64(f"2024-01-0{day}T12", "s"))}
                pq.write_table(pa.table(events), Path(folder, f"{day}.parquet"))
                told = subprocess.check_output([sys.executable, "-c", _RUN, folder, str(day)], text=True)
                count, peak = map(float, told.split())
                print(f"| {users:,} | {day} | {count:,.0f} | {peak:.0f} MiB |", flush=True)


if __name__ == "__main__":
    main()
