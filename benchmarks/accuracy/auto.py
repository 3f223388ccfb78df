"""The error of `bounds = "auto"` at (4, 1e-6), from real runs, against the true values.

python -m benchmarks.accuracy.auto [--runs 5] [real] [values] [renewed] [hard] [remember]
"""

from __future__ import annotations

import argparse
import logging
from typing import Any

import numpy as np

from benchmarks.accuracy.hard_streams import HARD_STREAMS
from benchmarks.accuracy.real_streams import Question, flights, groceries
from stream_dp.ingest.events import EventReader
from stream_dp.ingest.rows import read_pieces
from stream_dp.ingest.sources.inputs import table_pieces
from stream_dp.ingest.timing import Admission
from stream_dp.privacy.bounding.batch import Batch
from stream_dp.spec.load import load_as_written
from stream_dp.spec.times import parse_instant
from stream_dp.tuning.search import tune

SECTIONS = ("real", "values", "renewed", "hard", "remember")


def tuned(question: Question, **metric: Any) -> dict[str, Any]:
    """The fixed bounds that `tune` chooses, with hindsight, on the very events that they are scored on."""
    spec, start = load_as_written(question.spec(**metric)), parse_instant(question.start)
    reader, admission = EventReader(spec, bytes(16)), Admission(start, start + spec.budget.period.typical)
    slices = read_pieces(table_pieces(question.used, reader.fields.wanted), reader.fields)
    batches = [reader.read(columns, admission)[0] for columns in slices]
    changes = tune(spec, {"m": Batch.concatenate([each["m"] for each in batches if each])})["m"].changes
    return (
        {"max_keys": 1, "max_events": 1}
        | metric
        | {name: value for name, value in changes.items() if value is not None}
    )


def errors(question: Question, runs: int, **metric: Any) -> list[float]:
    return [question.error(question.values(question.run(**metric))) for _ in range(runs)]


def compare(name: str, question: Question, runs: int, **metric: Any) -> None:
    """What was really kept is the sum of the released values over that of the true ones."""
    released = [question.run(bounds="auto", **metric) for _ in range(runs)]
    values = np.array([question.values(each) for each in released])
    found, quarter = [question.error(each) for each in values], question.windows // 4
    stated = np.array([[release.stats[question.stat]["kept"] for release in each] for each in released], float)
    kept = [
        f"{values[:, some].sum() / runs / question.truth[some].sum():.2f}"
        for some in (slice(None), slice(quarter, 2 * quarter), slice(-quarter, None))
    ]
    others = [question.error(0 * question.truth), *errors(question, 1, max_keys=1, max_events=1, **metric)]
    others += errors(question, 1, **tuned(question, **metric))
    figures = [f"{error:,.1f}" if error < 100 else f"{error:,.0f}" for error in (*others, np.median(found), max(found))]
    print("|", " | ".join([name, *figures, f"{np.nanmean(stated):.2f}", *kept]), "|", flush=True)


def heading() -> None:
    names = [
        "",
        "zeros",
        "bounds of 1",
        "tune",
        "auto",
        "worst run",
        "stated kept",
        "kept",
        "2nd quarter",
        "4th quarter",
    ]
    print("\n|", " | ".join(names), "|\n" + "|---" * len(names) + "|")


def real(runs: int) -> None:
    heading()
    compare("flights, weekly", Question(flights(), "2013-01-01", 7, 53), runs)
    compare("flights, daily", Question(flights(), "2013-01-01", 1, 366), runs)
    compare("groceries, weekly", Question(groceries(), "2017-01-01", 7, 52), runs)
    compare("groceries, daily", Question(groceries(), "2017-01-01", 1, 365), runs)


def values(runs: int) -> None:
    heading()
    sales = Question(groceries(), "2017-01-01", 7, 52, "sum")
    compare("groceries, weekly sales", sales, runs, range=[0, 1000])
    print(f"\nwith a range 10,000 times as wide: {np.median(errors(sales, runs, bounds='auto', range=[0, 1e7])):,.0f}")
    delays, limits = Question(flights(), "2013-01-01", 7, 53, "mean"), {"range": [-100, 1500]}
    for name, metric in {
        "tune": tuned(delays, **limits),
        "auto": {"bounds": "auto", **limits},
        "auto, 10,000 times the range": {"bounds": "auto", "range": [-1e6, 1.5e7]},
    }.items():
        print(f"flights, weekly mean delay, {name}: {np.median(errors(delays, runs, **metric)):.2f}", metric)


def renewed(runs: int) -> None:
    """Daily counts, as one of eight metrics on a budget that is renewed every 28 days."""
    for name, events, start in [
        ("flights by origin", flights("origin"), "2013-01-01"),
        ("groceries by brand", groceries("brand"), "2017-01-01"),
    ]:
        found = errors(Question(events, start, 1, 364, period=28), runs, share=1 / 8)
        print(f"{name}: {np.median(found):.1f}, and {max(found):.1f} in the worst run", flush=True)


def hard(runs: int) -> None:
    heading()
    for name, question in HARD_STREAMS.items():
        compare(name, question(), runs)


def remember(runs: int) -> None:
    categories = Question(groceries("product_category"), "2017-01-01", 7, 52, "users")
    for metric in ({}, {"remember": True}, {"bounds": "auto"}, {"bounds": "auto", "remember": True}):
        released = [categories.run(discover=True, max_keys=4, **metric) for _ in range(runs)]
        shown = np.median([np.mean([len(release.keys["key"]) for release in each]) for each in released])
        kept = released[0][-1].stats["users"].get("kept")
        print(f"grocery categories shown in a week, {metric}: {shown:.1f}; the last release states kept = {kept}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"some of {', '.join(SECTIONS)}")
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    logging.getLogger("stream_dp").setLevel(logging.ERROR)
    for section in (real, values, renewed, hard, remember):
        if section.__name__ in (options.sections or SECTIONS):
            section(options.runs)


if __name__ == "__main__":
    main()
