"""How much one bad row slows the reading of a large batch, and how the readers compare with pyarrow's.

python benchmarks/speed/bad_row.py
"""

import argparse
import io
import json
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import msgpack
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet as pq

from stream_dp.ingest.rows import read_pieces
from stream_dp.ingest.sources.inputs import file_pieces
from stream_dp.ingest.wanted import Fields

FIELDS = Fields("user", "time", texts=("key",), numbers=("value",))
SCHEMA = pa.schema({"user": pa.string(), "time": pa.string(), "key": pa.string(), "value": pa.float64()})
WORST_ALLOWED = 3

BAD_CELLS = {
    "number": {"value": "many"},
    "time": {"time": "2024-02-30T00:00:00Z"},
    "long key": {"key": "k" * 2000},
}
BAD_LINES = {
    "csv": {"extra cell": b"a,b,c,d,e", "not UTF-8": b"\xff,\xfe,k,1"},
    "ndjson": {"cut short": b'{"user": "u1", "ti', "syntax": b'{"user": u1}', "not UTF-8": b"\xff\xfe"},
}


def make_events(count):
    random = np.random.default_rng(0)
    times = np.datetime64("2024-01-01", "ms") + np.arange(count) * 37
    columns = (random.integers(count, size=count), random.integers(10_000, size=count), random.random(count))
    return [
        {"user": f"user-{user}", "time": f"{at}Z", "key": f"key-{key}", "value": round(value * 100, 2)}
        for at, user, key, value in zip(times, *(column.tolist() for column in columns), strict=True)
    ]


def as_parquet(events):
    file = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(events), file)
    return file.getvalue()


WRITERS = {
    "csv": lambda events: "".join(
        ",".join(map(str, row)) + "\n" for row in [SCHEMA.names, *map(dict.values, events)]
    ).encode(),
    "ndjson": lambda events: "".join(json.dumps(event) + "\n" for event in events).encode(),
    "json": lambda events: json.dumps(events).encode(),
    "msgpack": msgpack.packb,
    "parquet": as_parquet,
}
PYARROW = {
    "csv": partial(
        pyarrow.csv.read_csv,
        read_options=pyarrow.csv.ReadOptions(use_threads=False),
        convert_options=pyarrow.csv.ConvertOptions(column_types=SCHEMA),
    ),
    "ndjson": partial(
        pyarrow.json.read_json,
        read_options=pyarrow.json.ReadOptions(use_threads=False),
        parse_options=pyarrow.json.ParseOptions(explicit_schema=SCHEMA),
    ),
    "parquet": lambda path: pq.ParquetFile(path).read(use_threads=False),
}


def spoiled(name, events, clean):
    middle = len(events) // 2
    for fault, cells in BAD_CELLS.items():
        # A typed column cannot hold a word.
        if (name, fault) != ("parquet", "number"):
            yield fault, WRITERS[name]([*events[:middle], events[middle] | cells, *events[middle:]])
    for fault, line in BAD_LINES.get(name, {}).items():
        lines = clean.split(b"\n")
        yield fault, b"\n".join([*lines[:middle], line, *lines[middle:]])


def read(path, rejected):
    assert sum(each.rejected for each in read_pieces(file_pieces(path, FIELDS.wanted), FIELDS)) == rejected


def best_times(jobs, rounds):
    """Processor seconds. The jobs take turns, so that a busy moment does not fall on one of them."""
    best = dict.fromkeys(jobs, float("inf"))
    for _ in range(rounds):
        for name, job in jobs.items():
            start = time.process_time()
            job()
            best[name] = min(best[name], time.process_time() - start)
    return best


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=40_000, help="the default is one piece in any format")
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    events, worst = make_events(arguments.events), 0
    with tempfile.TemporaryDirectory() as folder:
        for name, write in WRITERS.items():
            clean, jobs = write(events), {}
            for fault, content in [("clean", clean), *spoiled(name, events, clean)]:
                path = Path(folder, f"{fault}.{name}")
                path.write_bytes(content)
                jobs[fault] = partial(read, path, rejected=int(fault != "clean"))
            if name in PYARROW:
                jobs["pyarrow"] = partial(PYARROW[name], Path(folder, f"clean.{name}"))
            seconds = best_times(jobs, arguments.rounds)
            base, peer = seconds.pop("clean"), seconds.pop("pyarrow", None)
            beside = f", {peer / base:.2f} of the rate at which pyarrow only parses" if peer else ""
            print(f"{name}: {len(events) / base / 1e6:.2f}M events a second{beside}")
            print("    slower by:", ", ".join(f"{fault} {took / base:.2f}" for fault, took in seconds.items()))
            worst = max(worst, max(seconds.values()) / base)
    print(f"worst: {worst:.2f} times, of {WORST_ALLOWED} allowed")
    return int(worst > WORST_ALLOWED)


if __name__ == "__main__":
    sys.exit(main())
