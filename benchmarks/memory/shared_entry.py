"""The peak memory and time of `run` on a small Parquet file whose rows all share one long entry of a dictionary.

python -m benchmarks.memory.shared_entry [--rows 1400000]
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

_METRICS = ['where = "a != b"', 'each = "a"', 'each = "a", where = "a != b"']
_SPEC = """
stream = {{name = "s", user = "user", time = "time"}}
budget = {{epsilon = 1, delta = 1e-6, start = 2024-01-01, period = "1d"}}
metrics.m = {{window = "1d", stats = ["count"], max_events = 1, {}}}
"""
_RUN = """
import re, sys, stream_dp
stream_dp.run(sys.argv[1], sys.argv[2], start="2024-01-01", end="2024-01-02", state="memory", allow_empty=True)
print(int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) // 1024)
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_400_000)
    rows = parser.parse_args().rows
    shared = {name: pa.DictionaryArray.from_arrays(np.zeros(rows, np.int32), [name * 16_000]) for name in "ab"}
    table = pa.table(
        {"user": np.arange(rows) % 1000, "time": np.full(rows, np.datetime64("2024-01-01", "s")), **shared}
    )
    with tempfile.TemporaryDirectory() as folder:
        spec, file = Path(folder, "spec.toml"), Path(folder, "events.parquet")
        pq.write_table(table, file, compression="zstd", store_schema=False)
        print(f"{rows:,} rows in {file.stat().st_size:,} bytes\n\n| metric | peak | time |\n|---|---|---|")
        for metric in _METRICS:
            spec.write_text(_SPEC.format(metric))
            began = time.perf_counter()
            told = subprocess.run([sys.executable, "-c", _RUN, spec, file], capture_output=True, text=True, check=True)
            print(f"| `{metric}` | {told.stdout.strip()} MiB | {time.perf_counter() - began:.0f} s |", flush=True)


if __name__ == "__main__":
    main()
