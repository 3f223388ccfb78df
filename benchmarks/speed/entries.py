"""What a window of a metric with `entry` costs, as the users who were ever seen grow and its own users stay as many.

python -m benchmarks.speed.entries [--users 100000 1000000 10000000] [--active 50000]

All users enter on the first day. On each of the next 20, the active ones are drawn from them. One `run` releases a day
to a commit, as `serve` does, into a real ledger. The figure is the processor time from one release to the next.
"""

from __future__ import annotations

import argparse
import logging
import tempfile
import time
from unittest import mock

import numpy as np
import pyarrow as pa

from stream_dp import load_spec
from stream_dp.engine.cluster.actors import NO_RAY, Cluster
from stream_dp.engine.run import job, releasing
from stream_dp.store.location import Location

_DAYS = 20
_METRIC = {"window": "1d", "stats": ["users"], "entry": {"ages": 30}, "by": ["entry.age", "entry.channel"]}
_SPEC = {
    "stream": {"name": "s", "user": "user", "time": "time"},
    "budget": {"epsilon": 1, "delta": 1e-6, "period": "100d"},
    "metrics": {"m": _METRIC | {"keys": {"entry.channel": [0, 1, 2]}}},
}


def _seconds_a_window(users: int, active: int) -> np.ndarray:
    random = np.random.default_rng(0)
    user = np.concatenate([np.arange(users), *(random.choice(users, active, replace=False) for _ in range(_DAYS))])
    day = np.repeat(np.arange(_DAYS + 1), [users, *[active] * _DAYS])
    start = np.datetime64("2024-01-01")
    events = pa.table({"user": user, "time": (start + day).astype("datetime64[s]"), "channel": user % 3})
    times = str(start), str(start + _DAYS + 1)
    with tempfile.TemporaryDirectory() as folder, mock.patch.object(releasing, "GROUP_WINDOWS", 1):
        location = Location(folder, None, True, None, False)
        releases = job.run(load_spec(_SPEC), events, times, location, Cluster(NO_RAY, 2), job.Checks())
        return np.diff([time.process_time() for _ in releases])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--users", type=int, nargs="+", default=[100_000, 1_000_000, 10_000_000])
    parser.add_argument("--active", type=int, default=50_000)
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    print("| users ever seen | active in a window | median | mean |\n|---|---|---|---|")
    for users in options.users:
        with tempfile.TemporaryDirectory() as notes, mock.patch.dict("os.environ", XDG_STATE_HOME=notes):
            taken = 1000 * _seconds_a_window(users, options.active)
        print(f"| {users:,} | {options.active:,} | {np.median(taken):.0f} ms | {taken.mean():.0f} ms |", flush=True)


if __name__ == "__main__":
    main()
