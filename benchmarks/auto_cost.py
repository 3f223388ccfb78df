"""What `bounds = "auto"` costs beside fixed bounds: the time of a whole run, and the state for each user.

python -m benchmarks.auto_cost
"""

from __future__ import annotations

import logging
import tempfile
import time
import tracemalloc
from typing import Any

import numpy as np
import pyarrow as pa

import stream_dp
from benchmarks.real_streams import Question, flights, groceries
from stream_dp.privacy.spending.auto.terms import blocks_of
from stream_dp.privacy.spending.auto.users import UserTable

_USERS = 1_000_000
_VALUES = {"range": [0, 1000]}


def _many_users(stat: str) -> Question:
    """Five million events in ten days."""
    random, events = np.random.default_rng(0), 5 * _USERS
    columns = {
        "user": random.integers(_USERS, size=events),
        "time": np.datetime64("2024-01-01", "s") + np.sort(random.integers(10 * 86_400, size=events)),
        "key": random.integers(100, size=events),
        "value": random.exponential(10, events),
    }
    return Question(pa.table(columns), "2024-01-01", 1, 10, stat)


def _seconds(question: Question, **metric: Any) -> float:
    """With a durable ledger, and the less of two runs, so that loading kernels is left out."""
    times = []
    for _ in range(2):
        with tempfile.TemporaryDirectory() as state:
            began = time.perf_counter()
            question.run(state, **metric)
            times.append(time.perf_counter() - began)
    return min(times)


def _bytes_a_user(blocks: int) -> tuple[float, int]:
    """The most that a shard holds, as the users grow from half a million to a million, and a row of the journal."""
    UserTable(blocks).places(np.arange(2))
    tracemalloc.start()
    table, most = UserTable(blocks), 0.0
    for first in range(0, _USERS, 10_000):
        table.places(np.arange(first, first + 10_000))
        most = max(most, tracemalloc.get_traced_memory()[0] / table.size * (2 * first >= _USERS))
    tracemalloc.stop()
    return most, table.rows.words[0].nbytes


def main() -> None:
    logging.getLogger("stream_dp").setLevel(logging.ERROR)
    print("| | fixed | auto | speed of auto |\n|---|---|---|---|")
    for name, question, metric in (
        ("a million users, count", _many_users("count"), {}),
        ("a million users, mean", _many_users("mean"), _VALUES),
        ("groceries, 52 weeks", Question(groceries(), "2017-01-01", 7, 52), {}),
        ("flights, 366 days", Question(flights(), "2013-01-01", 1, 366), {}),
    ):
        fixed, auto = _seconds(question, **metric), _seconds(question, bounds="auto", **metric)
        print(f"| {name} | {fixed:.2f} s | {auto:.2f} s | {fixed / auto:.2f} |", flush=True)

    print("\n| statistics | parts × levels | bytes a user in a shard | in the journal |\n|---|---|---|---|")
    for stats, totals in ((["count"], None), (["users", "mean"], None), (["users", "mean"], [[]])):
        metric = {"bounds": "auto", "stats": stats, **_VALUES} | ({"totals": totals} if totals else {})
        blocks = len(blocks_of(stream_dp.load_spec(question.spec(**metric)).metrics["m"]))
        print("| {} | {} | {:.0f} | {} |".format(", ".join(stats), blocks, *_bytes_a_user(blocks)))


if __name__ == "__main__":
    main()
