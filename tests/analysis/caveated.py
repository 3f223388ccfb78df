"""Releases that are written straight from noisy parts, with whatever caveats a test asks for."""

from datetime import UTC, datetime, timedelta

import numpy as np

from stream_dp import Release
from stream_dp.analysis.release_fields import write_content
from stream_dp.privacy.bounding.parts import Kind
from stream_dp.privacy.noise.noisy import Caveat, Noisy, NoisyParts

EVERY_STAT = ("count", "users", "sum", "mean", "variance", "histogram", "median")
VALUES = (Kind.CENTRED_SUM, Kind.CENTRED_SQUARES)


def release_from(noisy, stats, day=0, keys=("a", "b"), **fields):
    start = datetime(2025, 1, 1, tzinfo=UTC) + timedelta(days=day)
    times = {name: f"{start + timedelta(days=days):%Y-%m-%dT%H:%M:%SZ}" for days, name in enumerate(("start", "end"))}
    named = {"version": 1, "sequence": day + 1, "stream": "shop", "metric": "m", **times, "status": "published"}
    return Release(named | {"noise": "gaussian", "keys": {"k": list(keys)}} | write_content(stats, noisy) | fields)


def caveated(*caveats, of=tuple(Kind), stats=EVERY_STAT, bounds=(0.0, 10.0), kept=0.99, **fields):
    """Two keys with 1,000 and 500 events, whose values are 5 give or take 1. Every noise is 10."""
    values = {
        Kind.COUNT: [1000, 500],
        Kind.USERS: [800, 400],
        Kind.CENTRED_SUM: [0, 0],
        Kind.CENTRED_SQUARES: [1000, 500],
        Kind.HISTOGRAM: [[500, 500], [250, 250]],
    }
    parts = {kind: Noisy(np.array(value, float), 10.0) for kind, value in values.items()}
    marked = {kind: frozenset(map(Caveat, caveats)) for kind in of if caveats and kind in parts}
    noisy = NoisyParts(parts, "gaussian", bounds, (bounds[0], 5.0, bounds[1]), True, 5.0, kept, marked)
    return release_from(noisy, stats, **fields)
