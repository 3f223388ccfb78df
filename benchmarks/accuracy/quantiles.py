"""How far p50, p95 and p99 of skewed latencies are from the truth, with the default buckets.

python -m benchmarks.accuracy.quantiles
"""

from __future__ import annotations

import logging
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

import stream_dp

LEVELS = {"p50": 50, "p95": 95, "p99": 99}
HIGHEST = 5000
# Each key is one trial.
TRIALS = 40


def latencies(shape: str, size: tuple[int, int]) -> NDArray[np.float64]:
    """In milliseconds."""
    random = np.random.default_rng(0)
    if shape == "log-normal":
        return random.lognormal(np.log(80), 0.8, size)
    if shape == "Pareto":
        return 30 * (1 + random.pareto(1.5, size))
    hits, misses = random.lognormal(np.log(20), 0.4, size), random.lognormal(np.log(600), 0.6, size)
    return np.where(random.random(size) < 0.9, hits, misses)


def errors(values: NDArray[np.float64], **settings: Any) -> dict[str, NDArray[np.float64]]:
    """Each trial's relative error, in one of 30 daily windows from a budget of (1, 1e-6). A user sends one event."""
    metric = {"window": "1d", "by": ["key"], "keys": {"key": list(range(len(values)))}, "value": "ms"}
    spec = {
        "stream": {"name": "latency", "user": "user", "time": "time"},
        "budget": {"epsilon": 1, "delta": 1e-6, "period": "30d"},
        "metrics": {
            "m": metric | {"range": [0, HIGHEST], "stats": list(LEVELS), "max_keys": 1, "max_events": 1} | settings
        },
    }
    users = np.arange(values.size)
    time = np.full(values.size, np.datetime64("2024-01-01", "s"))
    events = pa.table({"user": users, "time": time, "key": users // values.shape[1], "ms": values.ravel()})
    [release] = stream_dp.run(spec, events, start="2024-01-01", end="2024-01-02", state="memory", ray="none")
    return {
        stat: abs(release.stats[stat]["value"] / np.percentile(values, level, axis=1) - 1)
        for stat, level in LEVELS.items()
    }


def main() -> None:
    logging.getLogger("stream_dp").setLevel(logging.ERROR)
    print("The median relative error, and in brackets that which 9 trials in 10 stay within.\n")
    print("| latencies | users | buckets | p50 | p95 | p99 |\n|---|---|---|---|---|---|")
    runs = [(10_000, "default"), (50_000, "default"), (200_000, "default"), (50_000, "50 equal")]
    for shape in ("log-normal", "Pareto", "cache hits and misses"):
        for users, buckets in runs:
            found = errors(latencies(shape, (TRIALS, users)), **({} if buckets == "default" else {"buckets": 50}))
            cells = (f"{np.median(each):.1%} ({np.percentile(each, 90):.0%})" for each in found.values())
            print(f"| {shape} | {users:,} | {buckets} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
