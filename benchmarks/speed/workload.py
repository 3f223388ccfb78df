"""Made-up events: users and keys drawn from Zipf distributions, kept on disk between runs."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tests.support.specs import UNSTATED

WORK = Path(__file__).parents[1] / ".work"
START, END = "2024-01-01", "2024-01-02"
RANGE = (0, 100)
MAX_KEYS, MAX_EVENTS = 4, 2


def zipf(random: np.random.Generator, count: int, exponent: float, size: int) -> np.ndarray:
    weights = np.cumsum(np.arange(1, count + 1) ** -exponent)
    return np.searchsorted(weights, random.random(size) * weights[-1])


def names(prefix: str, numbers: np.ndarray) -> pa.Array:
    return pc.binary_join_element_wise(prefix, pa.array(numbers).cast(pa.string()), "")


@dataclass(frozen=True)
class Workload:
    """One day of events. With `whale`, one user sends half of them. Bounds are fixed unless `automatic`."""

    events: int = 20_000_000
    users: int = 2_000_000
    keys: int = 10_000
    window: str = "1d"
    discover: bool = False
    whale: bool = False
    automatic: bool = False

    def table(self) -> pa.Table:
        random = np.random.default_rng(0)
        users = zipf(random, self.users, 0.8, self.events)
        if self.whale:
            users[random.random(self.events) < 0.5] = 0
        milliseconds = np.sort(random.integers(86_400_000, size=self.events)).astype("timedelta64[ms]")
        return pa.table(
            {
                "user": names("user-", random.permutation(self.users)[users]),
                "time": pa.array(np.datetime64(START, "ms") + milliseconds, pa.timestamp("ms", "UTC")),
                "key": names("key-", zipf(random, self.keys, 1.0, self.events)),
                "value": random.uniform(*RANGE, self.events).round(1),
            }
        )

    def parquet(self) -> Path:
        """Written with pyarrow's defaults."""
        path = WORK / f"events-{self.events}-{self.users}-{self.keys}{'-whale' * self.whale}.parquet"
        if not path.exists():
            WORK.mkdir(exist_ok=True)
            pq.write_table(self.table(), path.with_suffix(".part"))
            path.with_suffix(".part").rename(path)
        return path

    def spec(self, stream: dict[str, Any] | None = None, budget: dict[str, Any] | None = None) -> dict[str, Any]:
        keys = {"discover": True} if self.discover else {"keys": {"key": [f"key-{i}" for i in range(self.keys)]}}
        metric = {"window": self.window, "by": ["key"], "value": "value", "range": RANGE, "stats": ["count", "mean"]}
        bounds = UNSTATED if self.automatic else {"max_keys": MAX_KEYS, "max_events": MAX_EVENTS}
        return {
            "stream": {"name": "s", "user": "user", "time": "time"} | (stream or {}),
            "budget": {"epsilon": 1, "delta": 1e-6, "start": START, "period": "1d"} | (budget or {}),
            "metrics": {"m": metric | keys | bounds},
        }
