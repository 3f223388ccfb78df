"""What a 28-day window every day costs: memory beside one 28-day window, and log beside a daily window.

python -m benchmarks.memory.rolling [--users N]

It exits with 1 if memory passes three times, or the log is larger.
"""

from __future__ import annotations

import argparse
import gc
import sys
import tracemalloc
from collections.abc import Iterator
from typing import Any
from unittest import mock

import numpy as np
import pyarrow as pa

from stream_dp import Spec, load_spec
from stream_dp.ingest.events import EventReader
from stream_dp.ingest.report import Report
from stream_dp.ingest.rows import read_pieces
from stream_dp.ingest.sources.inputs import table_pieces
from stream_dp.ingest.timing import Admission
from stream_dp.privacy.bounding import growing
from stream_dp.privacy.bounding.event_table import EventTable
from stream_dp.privacy.bounding.open_windows import OpenWindows, layouts_of
from stream_dp.spec.times import DAY, parse_instant
from stream_dp.store.log.envelope import Checkpoint, pack_checkpoint, pack_events

DAYS, PARTITIONS, START = 28, 16, parse_instant("2024-01-01")
MOST_MEMORY = 3
WINDOWS = {"rolling": {"window": "28d", "every": "1d"}, "one": {"window": "28d"}, "daily": {"window": "1d"}}
VALUE = {"value": "value", "range": [0, 1000]}
METRICS: dict[str, dict[str, Any]] = {
    "users and count": {"stats": ["users", "count"]},
    "mean": {"stats": ["mean"], **VALUE},
    "p95": {"stats": ["p95"], **VALUE},
}


def _spec(metric: dict[str, Any]) -> Spec:
    return load_spec(
        {
            "stream": {"name": "s", "user": "user", "time": "time"},
            "budget": {"epsilon": 1, "delta": 1e-6, "period": "1y", "start": "2024-01-01"},
            "metrics": {
                "m": {"by": ["country"], "keys": {"country": list(range(20))}, "max_keys": 1, "max_events": 1, **metric}
            },
        }
    )


def _tables(spec: Spec, users: int, active: float) -> Iterator[EventTable]:
    """Each day a fraction of the users sends one event or more."""
    random, reader = np.random.default_rng(0), EventReader(spec, bytes(16))
    for day in range(DAYS):
        today = np.flatnonzero(random.random(users) < active)
        user = np.repeat(today, random.geometric(0.7, len(today)))
        columns = {"user": user, "country": user % 20, "value": random.lognormal(5, 1, len(user))}
        rows = pa.table(columns | {"time": np.full(len(user), START + day * DAY)})
        for columns in read_pieces(table_pieces(rows, reader.fields.wanted), reader.fields):
            yield from reader.tables(columns, Admission(START, START + DAYS * DAY), Report())


def _measure(spec: Spec, tables: list[EventTable]) -> tuple[int, int, int]:
    """Bytes held, bytes at the peak of closing the last window, and bytes of checkpoints."""
    gc.collect()
    tracemalloc.start()
    partitions = [OpenWindows(layouts_of(spec)) for _ in range(PARTITIONS)]
    for table in tables:
        for partition, part in table.by_partition(PARTITIONS):
            partitions[partition].add_table(part)
            partitions[partition].settle()
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.reset_peak()
    for windows in partitions:
        windows.totals("m", DAYS - 1 if spec.metrics["m"].every else 0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return held, peak, sum(len(pack_checkpoint(Checkpoint({}, {}, each.snapshots()))) for each in partitions)


def _log_bytes(tables: list[EventTable]) -> int:
    return sum(len(entry) for table in tables for entry in pack_events([table], PARTITIONS)[0].values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--users", type=int, default=100_000)
    users, passed = parser.parse_args().users, True
    print("| statistics | users active a day | memory | at a release | checkpoint | log, to daily |")
    print("|---" * 6 + "|")
    for name, metric in METRICS.items():
        specs = {kind: _spec(metric | window) for kind, window in WINDOWS.items()}
        for kind in ("rolling", "one"):
            _measure(specs[kind], list(_tables(specs[kind], 100, 1)))
        for active in (0.2, 1):
            tables = {kind: list(_tables(spec, users, active)) for kind, spec in specs.items()}
            # tracemalloc does not see mapped memory, so tables stay on the heap.
            with mock.patch.object(growing, "_MAPPED_BYTES", 2**62):
                ratios = np.divide(*(_measure(specs[kind], tables[kind]) for kind in ("rolling", "one")))
            log = _log_bytes(tables["rolling"]) / _log_bytes(tables["daily"])
            print(f"| {name} | {active:.0%} | {' | '.join(f'{ratio:.2f}' for ratio in (*ratios, log))} |", flush=True)
            passed &= bool(max(ratios[:2]) <= MOST_MEMORY and log <= 1)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
