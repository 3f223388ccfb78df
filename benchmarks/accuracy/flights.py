"""The error of flight counts by destination, for a year from one budget of (4, 1e-6), under each way to bound a user.

python -m benchmarks.accuracy.flights [--plot docs/images/accuracy.png]
"""

from __future__ import annotations

import argparse
import io
import itertools
import logging
import math
import subprocess
import sys
import tempfile
import time
import tomllib
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute
import pyarrow.csv
import tomlkit

import stream_dp
from examples.flights.run import HERE, flights_file

START = np.datetime64("2013-01-01")
# Days in a window, to the windows in the period. The last flights leave on 1 January 2014, in UTC.
WINDOWS = {1: 366, 7: 53}
ALLOWANCES = (10, 20, 30, 40, 50, 60, 80, 100, 150, 250, 366)
GRID = list(itertools.product((1, 2, 3, 4, 5, 6, 8, 10, 12), (1, 2, 3, 4)))

Document = dict[str, Any]


def counts_spec(days: int, epsilon: float = 4, **bounds: int) -> Document:
    """The example's spec, with counts alone."""
    spec = tomllib.loads((HERE / "flights.toml").read_text())
    metric = {"window": f"{days}d", "by": ["dest"], "keys": spec["metrics"]["delays"]["keys"], "stats": ["count"]}
    budget = spec["budget"] | {"epsilon": epsilon, "period": f"{days * WINDOWS[days]}d"}
    return spec | {"budget": budget, "metrics": {"flights": metric | {"max_keys": 1, "max_events": 1} | bounds}}


class Flights:
    """The flights that have a tail number, read without the package."""

    def __init__(self) -> None:
        columns = ["tailnum", "time_hour", "dest"]
        options = pyarrow.csv.ConvertOptions(include_columns=columns, null_values=["NA"], strings_can_be_null=True)
        with zipfile.ZipFile(flights_file()) as archive:
            table = pyarrow.csv.read_csv(io.BytesIO(archive.read("flights.csv")), convert_options=options)
        self.table = table.drop_null().combine_chunks()
        self.keys = pa.array(counts_spec(1)["metrics"]["flights"]["keys"]["dest"])
        self.key = pa.compute.index_in(self.table["dest"], self.keys).to_numpy().astype(np.int64)
        self.user = self.table["tailnum"].chunk(0).dictionary_encode().indices.to_numpy().astype(np.int64)
        self.day = (self.table["time_hour"].to_numpy() - START) // np.timedelta64(1, "D")

    def truth(self, days: int) -> np.ndarray:
        """By window, then destination."""
        return np.bincount(self.day // days * len(self.keys) + self.key, minlength=WINDOWS[days] * len(self.keys))

    def run(self, spec: Document, days: int) -> tuple[float, float]:
        """The RMSE of real releases, and the standard deviation of their noise."""
        end = str(START + days * WINDOWS[days])
        releases = stream_dp.run(spec, self.table, start=str(START), end=end, state="memory", ray="none")
        counts = np.concatenate([release.stats["count"]["value"] for release in releases])
        return math.sqrt(np.mean((counts - self.truth(days)) ** 2)), releases[0].stats["count"]["stddev"]

    def simulated_best(self, days: int, truncate: bool) -> tuple[float, int, int]:
        """The least expected RMSE on the grid, with its max_keys and max_events. The noise is the product's.

        Truncation keeps max_keys of a user's keys at random, and max_events of each. The product scales instead.
        """
        keys, truth = len(self.keys), self.truth(days)
        cells, events = np.unique((self.user * WINDOWS[days] + self.day // days) * keys + self.key, return_counts=True)
        order = np.lexsort((np.random.default_rng(0).random(len(cells)), cells // keys))
        cells, events = cells[order], events[order]
        _, first, owner = np.unique(cells // keys, return_index=True, return_inverse=True)
        rank, length = np.arange(len(cells)) - first[owner], np.sqrt(np.bincount(owner, events**2))[owner]
        unit = stream_dp.plan(counts_spec(days)).metrics["flights"].stddev["count"]

        def error(max_keys: int, max_events: int) -> float:
            limit = max_events * math.sqrt(max_keys)
            scaled = events * np.minimum(1, limit / length)
            kept = np.minimum(events, max_events) * (rank < max_keys) if truncate else scaled
            clipping = np.bincount(cells % len(truth), kept, len(truth)) - truth
            return math.sqrt(np.mean(clipping**2) + (unit * limit) ** 2)

        return min((error(*bounds), *bounds) for bounds in GRID)


def tuned(spec: Document) -> tuple[Document, float]:
    """What `stream-dp tune` prints for the flights, and the seconds that the whole command takes."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "spec.toml")
        path.write_text(tomlkit.dumps(spec))
        began = time.perf_counter()
        command = [sys.executable, "-m", "stream_dp", "tune", path, flights_file()]
        printed = subprocess.run(command, capture_output=True, encoding="utf-8", check=True).stdout
        return tomllib.loads(printed), time.perf_counter() - began


def plot(curves: dict[str, list[float]], references: dict[str, float], path: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 4.6), layout="constrained")
    panel = figure.subplots()
    for (label, errors), style in zip(curves.items(), ("o-", "^--", "s--"), strict=True):
        panel.semilogx(ALLOWANCES, errors, style, label=label, linewidth=2.5 if style == "o-" else 1.2)
    for (label, error), style, colour in zip(references.items(), ("-.", ":"), ("black", "dimgray"), strict=True):
        panel.axhline(error, linestyle=style, color=colour, linewidth=1.2, label=f"{label}: {error:.1f}")
    panel.set(xlabel="max_windows (max_keys = max_events = 1)", ylabel="RMSE of a count", ylim=(0, None))
    panel.set_title("Daily flights by destination: 366 releases from ε = 4, δ = 1e-6")
    panel.set_xticks(ALLOWANCES, map(str, ALLOWANCES))
    panel.minorticks_off()
    panel.grid(alpha=0.3)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", metavar="PNG", help="also draw the figure, with matplotlib")
    options = parser.parse_args()
    logging.getLogger("stream_dp").setLevel(logging.ERROR)
    flights = Flights()

    print("| max_windows | clipping | noise | RMSE |\n|---|---|---|---|")
    curves: dict[str, list[float]] = {"total": [], "from clipping": [], "from noise": []}
    for allowance in ALLOWANCES:
        total, noise = flights.run(counts_spec(1, max_windows=allowance), 1)
        # At this ε the noise is a few hundredths, so clipping is all that is left.
        clipping, _ = flights.run(counts_spec(1, epsilon=1e6, max_windows=allowance), 1)
        for curve, error in zip(curves.values(), (total, clipping, noise), strict=True):
            curve.append(error)
        print(f"| {allowance} | {clipping:.1f} | {noise:.1f} | {total:.1f} |", flush=True)

    print("\n| windows | bounding | max_keys | max_events | max_windows | RMSE |\n|---|---|---|---|---|---|")
    references = {}
    for days, name in ((1, "daily"), (7, "weekly")):
        truncated, *bounds = flights.simulated_best(days, truncate=True)
        print(f"| {name} | truncation (simulated) | {bounds[0]} | {bounds[1]} | | {truncated:.1f} |")
        _, keys, events = flights.simulated_best(days, truncate=False)
        scaled, _ = flights.run(counts_spec(days, max_keys=keys, max_events=events), days)
        print(f"| {name} | stream-dp, no max_windows | {keys} | {events} | | {scaled:.1f} |")
        spec, seconds = tuned(counts_spec(days))
        metric = {"max_keys": 1, "max_events": 1, "max_windows": ""} | spec["metrics"]["flights"]
        chosen = "{max_keys} | {max_events} | {max_windows}".format(**metric)
        print(f"| {name} | stream-dp, tuned in {seconds:.1f} s | {chosen} | {flights.run(spec, days)[0]:.1f} |")
        references[days] = {"truncation at its best (simulated)": truncated, "no max_windows, at its best": scaled}
    if options.plot:
        plot(curves, references[1], options.plot)


if __name__ == "__main__":
    main()
