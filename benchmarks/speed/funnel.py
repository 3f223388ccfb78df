"""A three-step funnel beside a count, on the same events from Parquet. Start-up is left out.

python -m benchmarks.speed.funnel [--events 20000000] [--repeats 3]

Events are in order of time, over a week. A user has ten on average, and every event meets one of the steps. The count
has fixed bounds, which makes it the fastest that there is. The rates are by processor time, and by the clock.
"""

from __future__ import annotations

import argparse
import logging
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import stream_dp

_WEEK = 7 * 86_400_000
_FUNNEL = {"steps": ["event = 'view'", "event = 'cart'", "event = 'buy'"], "within": "1d", "stats": ["funnel"]}
_COUNT = {"stats": ["count"], "max_keys": 4, "max_events": 30}
_BY = {"by": ["country"], "keys": {"country": ["US", "DE", "BR", "JP"]}}
_PAIRS = {"one total": (_COUNT, _FUNNEL), "by country": (_COUNT | _BY, _FUNNEL | _BY)}


def _write(path: Path, events: int) -> None:
    random = np.random.default_rng(0)
    columns = {
        "user": random.integers(max(events // 10, 1), size=events),
        "time": np.datetime64("2024-01-01", "ms") + np.arange(events) * _WEEK // events,
        "event": pa.array(["view", "cart", "buy"]).take(random.choice(3, events, p=[0.7, 0.2, 0.1])),
        "country": pa.array(_BY["keys"]["country"]).take(random.integers(4, size=events)),
    }
    pq.write_table(pa.table(columns), path)


def _seconds(path: Path, metric: dict[str, Any]) -> tuple[float, float]:
    spec = {
        "stream": {"name": "s", "user": "user", "time": "time"},
        "budget": {"epsilon": 1, "delta": 1e-6, "period": "4w"},
        "metrics": {"m": {"window": "1w", **metric}},
    }
    began = time.process_time(), time.perf_counter()
    stream_dp.run(spec, path, start="2024-01-01", end="2024-01-08", state="memory", ray="none", shards=2)
    return time.process_time() - began[0], time.perf_counter() - began[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=20_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    print("| keys | by | a count, events/s | a funnel, events/s | ratio |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        _write(few := Path(folder, "few.parquet"), 10_000)
        _write(path := Path(folder, "events.parquet"), options.events)
        for name, pair in _PAIRS.items():
            for metric in pair:
                _seconds(few, metric)
            best = np.min([[_seconds(path, metric) for metric in pair] for _ in range(options.repeats)], axis=0)
            for clock, (count, funnel) in zip(("processor", "clock"), options.events / best.T, strict=True):
                print(f"| {name} | {clock} | {count / 1e6:.1f}M | {funnel / 1e6:.1f}M | {funnel / count:.2f} |")


if __name__ == "__main__":
    main()
