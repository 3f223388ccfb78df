"""The product analytics example from start to exit, against DuckDB answering the same questions with no privacy.

python -m benchmarks.speed.analytics [--events N]
"""

from __future__ import annotations

import argparse
import sys
import tempfile
from pathlib import Path

import pyarrow.parquet as pq

from benchmarks.speed.showing import show
from benchmarks.speed.whole_run import Process, measure, median_seconds
from benchmarks.speed.workload import WORK
from examples.product_analytics.events import generate

_SPEC = Path(__file__).parents[2] / "examples" / "product_analytics" / "analytics.toml"
_QUERIES = Path(__file__).with_name("peers") / "analytics.sql"
_DUCKDB = """
import duckdb, pathlib, sys
duckdb.execute("set TimeZone = 'UTC'")
duckdb.read_parquet(sys.argv[1]).create_view("events")
for statement in duckdb.extract_statements(pathlib.Path(sys.argv[2]).read_text()):
    duckdb.execute(statement).fetchall()
"""
_SAMPLE_USERS = 10_000


def _parquet(events: int) -> Path:
    """With about so many events."""
    path = WORK / f"analytics-{events}.parquet"
    if not path.exists():
        WORK.mkdir(exist_ok=True)
        pq.write_table(generate(events * _SAMPLE_USERS // len(generate(_SAMPLE_USERS))), path.with_suffix(".part"))
        path.with_suffix(".part").rename(path)
    return path


def main(events: int, turns: int) -> None:
    data = _parquet(events)

    def run() -> Process:
        with tempfile.TemporaryDirectory(dir=WORK) as folder:
            arguments = [_SPEC, data, "--from", "2025-03-03", "--to", "2025-04-07", "--state", "state", "--new-budget"]
            return measure([sys.executable, "-m", "stream_dp", "run", *arguments], folder)

    ours, duckdb = median_seconds([run, lambda: measure([sys.executable, "-c", _DUCKDB, data, _QUERIES])], turns)
    figure = f"{ours:.2f} s, {duckdb / ours:.2f} times DuckDB's rate ({duckdb:.2f} s)"
    show(f"product analytics, {pq.read_metadata(data).num_rows:,} events", figure, "1")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--events", type=int, default=20_000_000)
    parser.add_argument("--turns", type=int, default=3)
    main(**vars(parser.parse_args()))
