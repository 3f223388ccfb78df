"""A nightly `run --estimates` of one day, from start to exit: on day 300 against day 4.

python -m benchmarks.speed.nightly
"""

from __future__ import annotations

import itertools
import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from datetime import date, timedelta
from pathlib import Path

import pyarrow.parquet as pq

from benchmarks.accuracy.real_streams import Question, flights
from benchmarks.speed.showing import show
from benchmarks.speed.whole_run import Process, measure, median_seconds
from benchmarks.speed.workload import WORK
from tests.support.specs import UNSTATED, write_spec

_START = date(2013, 1, 1)
_TURNS = 3


def _nights(folder: Path, first_day: int) -> Callable[[], Process]:
    """Each call releases one more day. The days before `first_day` are released already, the last as a night."""

    def run(after: int, through: int, *options: str) -> Process:
        times = ["--from", _START + timedelta(after), "--to", _START + timedelta(through)]
        arguments = ["spec.toml", "events.parquet", *times, "--state", first_day, "--new-budget", *options]
        return measure([sys.executable, "-m", "stream_dp", "run", *arguments], str(folder))

    assert not run(0, first_day - 2).code
    days = itertools.count(first_day - 1)

    def night() -> Process:
        day = next(days)
        return run(day - 1, day, "--estimates")

    assert not night().code
    return night


def main() -> None:
    WORK.mkdir(exist_ok=True)
    question = Question(flights(), str(_START), 1, 366, "mean")
    with tempfile.TemporaryDirectory(dir=WORK) as name:
        folder, os.environ["XDG_STATE_HOME"] = Path(name), name
        write_spec(folder / "spec.toml", **question.spec(stats=["count", "mean"], range=[0, 1000], **UNSTATED))
        pq.write_table(question.used, folder / "events.parquet")
        nights = [_nights(folder, day) for day in (4, 300)]
        early, late = median_seconds(nights, _TURNS)
        show("run --estimates, day 300", f"{late:.2f} s, {late / early:.2f} times day 4 ({early:.2f} s)", "1.3 times")
        shutil.rmtree(folder / "300" / "estimators")
        [afresh] = median_seconds(nights[1:], 1)
        show("  with nothing saved, as after an upgrade", f"{afresh:.2f} s, {afresh / early:.2f} times")


if __name__ == "__main__":
    main()
