"""Measures stream-dp beside its peers, and prints each ratio with its target.

python -m benchmarks.speed [SECTION…] [--chart FILE]
"""

from __future__ import annotations

import argparse
import os
import statistics
import time
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq

from benchmarks.speed import files, service, whole_run
from benchmarks.speed.peers.environments import peer_seconds
from benchmarks.speed.showing import show, show_costs
from benchmarks.speed.workload import WORK, Workload
from stream_dp.privacy.noise.sampler import ExactSampler, OpenDPSampler

FULL = Workload()
# PipelineDP would take many minutes on all of it. Fewer events and users only make its tables smaller.
SUBSET = Workload(events=2_000_000, users=200_000)
TURNS = 5
BATCH = 50_000

rates: dict[str, float] = {}


def whole() -> None:
    programs = [whole_run.ours(replace(FULL, automatic=True)), whole_run.ours(FULL), whole_run.duckdb(FULL)]
    automatic, fixed, duckdb = whole_run.median_seconds(programs, TURNS)
    for name, ours in (("automatic", automatic), ("fixed", fixed)):
        figure = f"{ours:.2f} s, {duckdb / ours:.2f} times DuckDB's rate ({duckdb:.2f} s)"
        show(f"run, start to exit, {name} bounds", figure, "1, aim 1.3")


def row() -> None:
    tiny = whole_run.ours(Workload(events=1, users=1, keys=10, automatic=True))
    ours, bare = whole_run.median_seconds([tiny, whole_run.libraries_alone], TURNS)
    show(
        "run on one row", f"{ours:.2f} s, {ours / bare:.2f} times importing its libraries ({bare:.2f} s)", "1 to 1.5 s"
    )


def windows() -> None:
    workloads = (replace(FULL, window=window, keys=100) for window in ("1d", "1m"))
    one, many = whole_run.median_seconds(list(map(whole_run.ours, workloads)), TURNS)
    show(
        "run, 1,440 windows of 100 keys", f"{many:.2f} s, {one / many:.2f} times one window's rate ({one:.2f} s)", "0.5"
    )


def peers() -> None:
    # In turns, so that a machine whose speed drifts treats both alike.
    runs, duckdb = zip(*((files.run(FULL), peer_seconds("duckdb", FULL)) for _ in range(TURNS)), strict=True)
    rate = rates["stream-dp"] = FULL.events / statistics.median(run.steady for run in runs)
    startup = statistics.median(run.startup for run in runs)
    show("run, Parquet", f"{rate / 1e6:.2f} M events/s, and {startup:.1f} s to start and stop")
    for label, peer_rate, target in (
        ("DuckDB (not private)", FULL.events / statistics.median(duckdb), 0.8),
        ("OpenDP", FULL.events / peer_seconds("opendp", FULL), 10),
        ("PipelineDP", SUBSET.events / peer_seconds("pipeline_dp", SUBSET), 50),
    ):
        rates[label] = peer_rate
        show(
            f"  against {label}", f"{rate / rates[label]:.2f} times its {rates[label] / 1e6:.3f} M/s", f"{target} times"
        )


def shapes() -> None:
    for name, workload in (
        ("a million discovered keys", replace(FULL, keys=1_000_000, discover=True)),
        ("one user sends half", replace(FULL, whale=True)),
    ):
        show(f"run, {name}", f"{workload.events / files.run(workload).steady / 1e6:.2f} M events/s")


def growth() -> None:
    full = files.run(FULL)
    for name in ("events", "users", "keys"):
        tenth = files.run(replace(FULL, **{name: getattr(FULL, name) // 10}))
        figure = f"{full.steady / tenth.steady:.1f} times the time, {full.memory / tenth.memory:.1f} the memory"
        show(f"ten times the {name}", figure, "12 times")


def memory() -> None:
    once, thrice = (files.bytes_a_cell(FULL, times) for times in (1, 3))
    show("a shard's memory", f"{once:.0f} bytes a cell; {thrice:.0f} with three times the events", "64, flat")


def startup() -> None:
    ours, bare = files.start_up(TURNS)
    show(
        "run --ray local on a tiny file, start to exit",
        f"{ours:.1f} s, {ours / bare:.2f} times a bare Ray's {bare:.1f} s",
        "1.5 times",
    )


def serve() -> None:
    table = service.current(pq.read_table(FULL.parquet()))
    ndjson = service.bodies(table, service.NDJSON, BATCH)
    before = service.parse_seconds(ndjson, table.schema)
    top, costs = service.ingest_rate(FULL, ndjson, service.NDJSON, 3)
    parsing = len(table) / min(before, service.parse_seconds(ndjson, table.schema))
    figure = f"{top / 1e6:.2f} M events/s, {top / parsing:.2f} times pyarrow's {parsing / 1e6:.2f} M/s"
    show("serve, NDJSON", figure, "0.4 times")
    show_costs(costs)

    pause = 2 * BATCH / top
    delays = service.release_delays(replace(FULL, window="2s"), ndjson[: int(40 / pause)], pause, 100)
    median, p99 = np.percentile(delays, [50, 99])
    show("close to subscriber, at half that rate", f"p99 {p99:.2f} s, median {median:.2f} s, of {len(delays):,}", "1 s")

    rate, costs = service.ingest_rate(FULL, service.bodies(table, service.ARROW, 2 * BATCH), service.ARROW, 3)
    show("serve, Arrow", f"{rate:,.0f} events/s")
    show_costs(costs)


def sampler() -> None:
    found = []
    for each, size in ((ExactSampler(), 4_000_000), (OpenDPSampler(), 100_000)):
        each.draw("gaussian", 5e7, 10_000)
        began = time.perf_counter()
        each.draw("gaussian", 5e7, size)
        found.append(size / (time.perf_counter() - began))
    figure = f"{found[0] / 1e6:.1f} M/s, {found[0] / found[1]:.0f} times OpenDP's {found[1]:,.0f}"
    show("exact Gaussian draws", figure, "50 times")


def chart(path: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 2.4), layout="constrained")
    axes = figure.subplots()
    colours = ["#2563eb" if name == "stream-dp" else "#9ca3af" for name in rates]
    bars = axes.barh(list(rates), [rate / 1e6 for rate in rates.values()], color=colours)
    axes.bar_label(bars, fmt="%.3g", padding=4)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel(f"million events a second from Parquet, on {os.cpu_count()} cores")
    figure.savefig(path, dpi=130)


SECTIONS = {
    section.__name__: section
    for section in (whole, row, windows, peers, shapes, growth, memory, startup, serve, sampler)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sections", nargs="*", help=f"default: all of {', '.join(SECTIONS)}")
    parser.add_argument("--chart", help="write the peers' chart to this PNG file")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"no section {unknown.pop()}")
    WORK.mkdir(exist_ok=True)
    for chosen in arguments.sections or SECTIONS:
        SECTIONS[chosen]()
    if arguments.chart and rates:
        chart(arguments.chart)
