"""What a filter and two derived fields cost, against a plain spec on the same rows with those fields prepared.

python -m benchmarks.speed.expressions            whole runs over files
python -m benchmarks.speed.expressions --serve    one event a request, beside a bare handler; needs wrk

A figure for files is the least processor time of a whole `stream_dp.run`, in this process and on one shard.
With bad rows, 1% have text for a number or divide by zero; the plain spec is still timed on clean rows.
"""

import argparse
import json
import logging
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

import stream_dp
from benchmarks.fleet.load import single_events, wrk
from benchmarks.fleet.small import bare_handler
from benchmarks.speed import service
from benchmarks.speed.workload import WORK, Workload

WORST_ALLOWED = 1.5
PAGES = [f"/products/{number}" for number in range(1000)]
START = 1_704_067_200

_METRIC = {"window": "1d", "by": ["page"], "keys": {"page": PAGES}, "value": "rate", "range": [0, 100]}
_METRIC |= {"max_keys": 1, "max_events": 1}
_TABLES = {
    "stream": {"name": "s", "user": "user", "time": "time"},
    "budget": {"epsilon": 1, "delta": 1e-6, "start": "2024-01-01", "period": "1d"},
}
PLAIN = stream_dp.load_spec(_TABLES | {"metrics": {"m": _METRIC | {"stats": ["count", "mean"]}}})
DERIVED = stream_dp.load_spec(
    _TABLES
    | {"fields": {"page": "split_part(url, '?', 1)", "rate": "bytes / ms"}}
    | {"metrics": {"m": _METRIC | {"stats": ["count", "mean"], "where": "status < 500 and not bot"}}}
)


def make_table(rows, bad_share):
    random = np.random.default_rng(0)
    page = np.array(PAGES)[random.integers(len(PAGES), size=rows)]
    size, ms, status = random.integers(1, 9000, rows), random.integers(1, 900, rows), np.full(rows, 200)
    status[random.random(rows) < 0.02] = 503
    rate, bad = (size / ms).round(3), random.random(rows)
    ms[bad < bad_share / 2] = 0
    return pa.table(
        {
            "user": np.char.add("user-", random.integers(rows // 10, size=rows).astype(str)),
            "time": START + np.arange(rows) * 86_400 // rows,
            "url": np.char.add(page, np.char.add("?ref=", random.integers(10**6, size=rows).astype(str))),
            # A typed column can hold a bad cell only as text.
            "status": np.where(bad > 1 - bad_share / 2, "oops", status.astype(str)) if bad_share else status,
            "bot": random.random(rows) < 0.02,
            "bytes": size,
            "ms": ms,
            "page": page,
            "rate": rate,
        }
    )


def as_lines(table):
    rows = (row | {"status": int(row["status"])} if row["status"] != "oops" else row for row in table.to_pylist())
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


WRITERS = {
    "parquet": pq.write_table,
    "csv": lambda table, path: pyarrow.csv.write_csv(table, path, pyarrow.csv.WriteOptions(quoting_style="none")),
    "ndjson": lambda table, path: path.write_bytes(as_lines(table)),
}


def seconds(work):
    started = time.process_time()
    work()
    return time.process_time() - started


def least(works, repeats):
    """The cases take turns, so that a busy moment falls on all alike."""
    return np.min([[seconds(work) for work in works] for _ in range(repeats)], axis=0)


def whole_run(spec, path):
    options = {"state": "memory", "ray": "none", "shards": 1, "skip_bad_rows": True}
    return lambda: list(stream_dp.run(spec, path, start="2024-01-01", end="2024-01-02", **options))


class DerivedWorkload(Workload):
    def spec(self, stream=None, budget=None):
        document = super().spec(stream, budget)
        document["metrics"]["m"]["where"] = "status < 500 and not bot"
        return document | {"fields": {"key": "split_part(url, '?', 1)", "value": "bytes / ms"}}


def small_requests():
    """Both services run at once, and are sent the same events in turns."""
    WORK.mkdir(exist_ok=True)
    more = {"status": 200, "bot": False, "bytes": 512, "ms": 20}
    bodies = [json.dumps(event | more | {"url": f"{event['key']}?ref=1"}).encode() for event in single_events()]
    with (
        bare_handler() as bare_port,
        service.serving(Workload(), "time") as plain,
        service.serving(DerivedWorkload(), "time") as derived,
    ):
        ports = {"bare": bare_port, "plain": plain.port, "derived": derived.port}
        _, *turns = ([wrk(port, bodies, length) for port in ports.values()] for length in (1, 3, 3, 3))
    loads = [sorted(each, key=lambda load: load.rate)[1] for each in zip(*turns, strict=True)]
    for name, load in zip(ports, loads, strict=True):
        print(f"{name:8} {load}; {load.rate / loads[0].rate:.2f} times the bare handler")
    return int(loads[1].rate / loads[2].rate > WORST_ALLOWED)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=1_000_000, help="a quarter of them in NDJSON")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--serve", action="store_true")
    options = parser.parse_args()
    if options.serve:
        return small_requests()
    logging.disable(logging.WARNING)
    clean, spoilt, ratios = make_table(options.rows, 0), make_table(options.rows, 0.01), []
    with tempfile.TemporaryDirectory() as folder:
        for suffix, write in WRITERS.items():
            rows = options.rows // (4 if suffix == "ndjson" else 1)
            good, bad = (Path(folder, f"{name}.{suffix}") for name in ("good", "bad"))
            write(clean.slice(0, rows), good)
            write(spoilt.slice(0, rows), bad)
            runs = [whole_run(PLAIN, good), whole_run(DERIVED, good), whole_run(DERIVED, bad)]
            plain, *others = least(runs, options.repeats)
            ratios += [other / plain for other in others]
            print(
                f"{suffix:8} plain {plain:.2f} s; derived {ratios[-2]:.2f} times; with bad rows {ratios[-1]:.2f} times"
            )
    return int(max(ratios) > WORST_ALLOWED)


if __name__ == "__main__":
    sys.exit(main())
