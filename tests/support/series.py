"""Releases of series whose true values a test chooses, with seeded noise. A series has a row for each window."""

import math
from datetime import UTC, datetime, timedelta

import numpy as np

import stream_dp

FIRST = datetime(2024, 1, 1, tzinfo=UTC)


def noisy(truth, stddev=1.0, noise="gaussian", seed=0):
    random = np.random.default_rng(seed)
    draws = random.normal(size=truth.shape) if noise == "gaussian" else random.laplace(size=truth.shape) / math.sqrt(2)
    return truth + (np.asarray(stddev) * draws.T).T


def column(values, stddev=1.0, **more):
    values, stddev = np.asarray(values, float), float(stddev)
    margins = {"low": (values - 1.96 * stddev).tolist(), "high": (values + 1.96 * stddev).tolist()}
    return {"value": values.tolist(), **margins, "stddev": stddev, **more}


def release(window, stats, step=timedelta(days=1), **fields):
    """Its keys are numbered, unless `keys` is given."""
    start, end = ((FIRST + step * each).strftime("%Y-%m-%dT%H:%M:%SZ") for each in (window, window + 1))
    keys = {"k": [str(key) for key in range(len(next(iter(stats.values()))["value"]))]}
    identity = {"version": 1, "stream": "s", "metric": "m", "start": start, "end": end, "status": "published"}
    return stream_dp.Release(identity | {"noise": "gaussian", "keys": keys, "stats": stats} | fields)


def count_releases(values, stddev=1.0, **fields):
    pairs = enumerate(zip(values, np.broadcast_to(stddev, len(values)), strict=True))
    return [release(window, {"count": column(*pair)}, **fields) for window, pair in pairs]


def table(releases, stat="count", name="value"):
    return np.array([each.stats[stat][name] for each in releases])


def rmse(found, truth):
    return math.sqrt(np.mean((found - truth) ** 2))


def coverage(releases, truth, stat="count"):
    return np.mean((table(releases, stat, "low") <= truth) & (truth <= table(releases, stat, "high")))
