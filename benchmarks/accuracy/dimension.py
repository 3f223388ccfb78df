"""The error of a private vector sum against its dimension, for Gaussian and Laplace noise at one budget.

python -m benchmarks.accuracy.dimension [--plot docs/images/dimension.png]
"""

from __future__ import annotations

import argparse
import logging
import math

import numpy as np
import pyarrow as pa

import stream_dp

EPSILON, DELTA = 1, 1e-6
DIMENSIONS = (1, 3, 9, 30, 100, 1000, 10_000)
WINDOWS = (1, 100)
NOISES = ("gaussian", "laplace")
# Each point is measured on about this many noisy entries, spread over as many keys as that takes.
ENTRIES = 20_000
USERS_A_KEY = 5

Errors = dict[tuple[int, str], list[float]]


def error(dimensions: int, noise: str, windows: int) -> float:
    """The root mean square error of an entry, when each user sends a vector of L2 length 1."""
    keys = math.ceil(ENTRIES / dimensions)
    users = np.arange(keys * USERS_A_KEY)
    vectors = np.random.default_rng(0).normal(size=(len(users), dimensions))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    # Each noise gets the rule that suits it best, and the least bound that clips no vector of that length.
    rule = "gaussian" if noise == "gaussian" else "basic" if windows == 1 else "zcdp"
    max_norm = 1 if noise == "gaussian" else math.sqrt(dimensions)
    metric = {"window": "1d", "by": ["key"], "keys": {"key": list(range(keys))}, "stats": ["sum"], "noise": noise}
    budget = {"epsilon": EPSILON, "delta": DELTA, "threshold_delta": 0, "period": f"{windows}d", "composition": rule}
    spec = {
        "stream": {"name": "dimension", "user": "user", "time": "time"},
        "budget": budget,
        "metrics": {"m": metric | {"value": "x", "dimensions": dimensions, "max_norm": max_norm}},
    }
    column = pa.FixedSizeListArray.from_arrays(vectors.ravel(), dimensions)
    events = pa.table({"user": users, "time": ["2024-01-01"] * len(users), "key": users // USERS_A_KEY, "x": column})
    [release] = stream_dp.run(spec, events, start="2024-01-01", end="2024-01-02", state="memory", ray="none")
    truth = vectors.reshape(keys, USERS_A_KEY, dimensions).sum(axis=1)
    return math.sqrt(np.mean((np.array(release.stats["sum"]["value"]) - truth) ** 2))


def plot(errors: Errors, path: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.8), layout="constrained")
    panels = figure.subplots(1, len(WINDOWS), sharey=True)
    for panel, windows in zip(panels, WINDOWS, strict=True):
        for noise, style in zip(NOISES, ("o-", "s--"), strict=True):
            panel.loglog(DIMENSIONS, errors[windows, noise], style, label=noise.capitalize())
        panel.set(title="One release" if windows == 1 else f"Each of {windows} releases", xlabel="dimensions")
        panel.grid(alpha=0.3)
        panel.xaxis.set_major_formatter("{x:,.0f}")
        panel.yaxis.set_major_formatter("{x:,.0f}")
    panels[0].set_ylabel("RMS error of an entry")
    panels[0].legend()
    figure.suptitle(f"Sums of unit vectors from one budget of ε = {EPSILON}, δ = {DELTA:g}")
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", metavar="PNG", help="also draw the figure, with matplotlib")
    options = parser.parse_args()
    logging.getLogger("stream_dp").setLevel(logging.ERROR)
    errors = {(k, noise): [error(d, noise, k) for d in DIMENSIONS] for k in WINDOWS for noise in NOISES}
    print("| d | √d |" + "".join(f" Gaussian, {k} | Laplace, {k} | ratio |" for k in WINDOWS))
    print("|---" * (2 + 3 * len(WINDOWS)) + "|")
    for i, dimensions in enumerate(DIMENSIONS):
        pairs = [(errors[k, "gaussian"][i], errors[k, "laplace"][i]) for k in WINDOWS]
        cells = "".join(f" {gaussian:.2f} | {laplace:,.2f} | {laplace / gaussian:.2f} |" for gaussian, laplace in pairs)
        print(f"| {dimensions:,} | {math.sqrt(dimensions):.1f} |{cells}")
    if options.plot:
        plot(errors, options.plot)


if __name__ == "__main__":
    main()
