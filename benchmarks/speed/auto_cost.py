"""What `bounds = "auto"` costs beside fixed bounds: the time of a whole run, and the state for each user.

python -m benchmarks.speed.auto_cost [year]
"""

from __future__ import annotations

import logging
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import tomlkit

import stream_dp
from benchmarks.accuracy.real_streams import Question, flights, groceries
from benchmarks.speed.showing import show
from stream_dp.privacy.spending.auto.terms import blocks_of
from stream_dp.privacy.spending.auto.users import UserTable

_USERS = 1_000_000
_ONE_EACH = {"max_keys": 1, "max_events": 1}
_WAYS: list[dict[str, Any]] = [_ONE_EACH, _ONE_EACH | {"max_windows": 1000}, {"bounds": "auto"}]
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


def _in_python(question: Question, **metric: Any) -> float:
    """The seconds of `stream_dp.run` on a table in memory, with a durable ledger."""
    with tempfile.TemporaryDirectory() as state:
        # The budget is noted beside its ledger, so that the next may have the same name.
        os.environ["XDG_STATE_HOME"] = state
        began = time.perf_counter()
        question.run(state, **metric)
        return time.perf_counter() - began


def _as_a_command(question: Question, **metric: Any) -> float:
    """The seconds of the whole of `stream-dp run`, from a Parquet file."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "spec.toml").write_text(tomlkit.dumps(question.spec(**metric)))
        pyarrow.parquet.write_table(question.used, Path(folder, "events.parquet"))
        end = str(np.datetime64(question.start) + question.days * question.windows)
        command = [sys.executable, "-m", "stream_dp", "run", f"{folder}/spec.toml", f"{folder}/events.parquet"]
        command += ["--from", question.start, "--to", end, "--state", f"{folder}/state", "--new-budget"]
        began = time.perf_counter()
        subprocess.run(command, capture_output=True, check=True)
        return time.perf_counter() - began


def _bytes_a_user(blocks: int) -> tuple[float, int]:
    """The most that a shard holds, as the users grow from half a million to a million, and a row of the journal."""
    table, most = UserTable(blocks), 0.0
    for first in range(0, _USERS, 10_000):
        table.places(np.arange(first, first + 10_000))
        most = max(most, table.held_bytes / table.size * (2 * first >= _USERS))
    return most, table.rows.words[0].nbytes


def year() -> None:
    """A year of daily windows from a table, where the work for each window outweighs that for its events."""
    question = Question(flights(), "2013-01-01", 1, 366)
    turns = [(_in_python(question, **_ONE_EACH), _in_python(question, bounds="auto")) for _ in range(5)]
    fixed, auto = map(statistics.median, zip(*turns, strict=True))
    show(
        "366 daily windows, automatic",
        f"{auto:.2f} s, {fixed / auto:.2f} times fixed bounds' rate ({fixed:.2f} s)",
        "0.6",
    )


def tables() -> None:
    print("| | | bounds of 1 | allowance | auto | speed of auto, to each |\n|---|---|---|---|---|---|")
    for name, question, metric in (
        ("a million users, count", _many_users("count"), {}),
        ("a million users, mean", _many_users("mean"), _VALUES),
        ("groceries, 52 weeks", Question(groceries(), "2017-01-01", 7, 52), {}),
        ("flights, 366 days", Question(flights(), "2013-01-01", 1, 366), {}),
    ):
        for how, seconds in (("command", _as_a_command), ("Python", _in_python)):
            plain, allowance, auto = (seconds(question, **way, **metric) for way in _WAYS)
            times = f"{plain:.1f} s | {allowance:.1f} s | {auto:.1f} s"
            print(f"| {name} | {how} | {times} | {plain / auto:.2f}, {allowance / auto:.2f} |", flush=True)

    print("\n| statistics | parts × levels | bytes a user in a shard | in the journal |\n|---|---|---|---|")
    for stats, totals in ((["count"], None), (["users", "mean"], None), (["users", "mean"], [[]])):
        metric = {"bounds": "auto", "stats": stats, **_VALUES} | ({"totals": totals} if totals else {})
        blocks = len(blocks_of(stream_dp.load_spec(question.spec(**metric)).metrics["m"]))
        print("| {} | {} | {:.0f} | {} |".format(", ".join(stats), blocks, *_bytes_a_user(blocks)))


if __name__ == "__main__":
    logging.getLogger("stream_dp").setLevel(logging.ERROR)
    for way in _WAYS:
        Question(flights(), "2013-01-01", 53 * 7, 1, "mean").run(**way, **_VALUES)
    year()
    if sys.argv[1:] != ["year"]:
        tables()
