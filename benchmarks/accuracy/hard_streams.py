"""Synthetic streams that are hard to bound: a year of weekly counts by 20 keys, or by 3 where users are few."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from benchmarks.accuracy.real_streams import Question

WEEKS = 52
_START = "2024-01-01"


def _question(weekly: Callable[[int], np.ndarray], keys: int = 20) -> Question:
    """`weekly` gives each user's mean number of events in a week. Key k is drawn in proportion to 1/k."""
    random, shares = np.random.default_rng(0), 1 / np.arange(1, keys + 1)
    users = [np.repeat(np.arange(len(rates)), random.poisson(rates)) for rates in map(weekly, range(WEEKS))]
    week = np.repeat(np.arange(WEEKS), list(map(len, users)))
    columns = {
        "user": np.concatenate(users),
        "time": np.datetime64(_START, "s") + week * np.timedelta64(7, "D"),
        "key": random.choice(keys, len(week), p=shares / shares.sum()),
    }
    return Question(pa.table(columns), _START, 7, WEEKS)


def _ordinary(users: int) -> np.ndarray:
    return np.random.default_rng(1).lognormal(0, 1, users)


def _steady(*groups: np.ndarray, keys: int = 20) -> Question:
    rates = np.concatenate(groups)
    return _question(lambda week: rates, keys)


HARD_STREAMS: dict[str, Callable[[], Question]] = {
    "150 users": lambda: _steady(np.full(150, 20.0), keys=3),
    "a million users": lambda: _steady(_ordinary(1_000_000) / 20),
    "a heavy tail": lambda: _steady(np.random.default_rng(1).pareto(1.3, 5000) + 0.2),
    "100 heavy users among 5,000": lambda: _steady(np.full(5000, 2.0), np.full(100, 200.0)),
    "5 bots among 5,000 users": lambda: _steady(_ordinary(5000), np.full(5, 1000.0)),
    "users grow tenfold": lambda: _question(lambda week: _ordinary(round(1000 * 10 ** (week / (WEEKS - 1))))),
    "activity grows tenfold": lambda: _question(lambda week: _ordinary(3000) * 10 ** (week / (WEEKS - 1))),
    "no events for 20 weeks": lambda: _question(lambda week: _ordinary(3000) * 4 * (week >= 20)),
    "one user with a million events": lambda: _question(lambda week: np.append(_ordinary(5000), 1e6 * (week == 3))),
}
