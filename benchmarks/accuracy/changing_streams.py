"""Streams of two periods of 28 days, real and made up, in which something may change on one day."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute

from benchmarks.accuracy.real_streams import flights, groceries
from benchmarks.accuracy.simulated import Events

DAYS = 56
RANGE = [-1000, 100_000]
REAL = {"flights": flights, "groceries": groceries}


@cache
def real_days(name: str, keys: int) -> list[Events]:
    """The commonest keys keep their own number, and the others share the last."""
    table = REAL[name]().drop_null()
    user, key = (
        pa.compute.dictionary_encode(table[each].combine_chunks()).indices.to_numpy() for each in ("user", "key")
    )
    key = np.minimum(np.argsort(np.argsort(-np.bincount(key)))[key], keys - 1)
    time = table["time"].to_numpy()
    day = (time - time.min()) // np.timedelta64(1, "D")
    return [
        Events(user[day == n], key[day == n], table["value"].to_numpy()[day == n].astype(float)) for n in range(364)
    ]


@dataclass(frozen=True)
class Stream:
    """`users` is how many a day has, or the name of a real stream. Each comes on one day in `gap`.

    From `day` on, the `what` of a `part` of the users is `factor` times as large: for good after a step, for one day
    in a spike, and by the end after a drift.
    """

    users: int | str
    keys: int = 1
    share: float = 1
    gap: int = 1
    what: str | None = None
    shape: str = "step"
    part: float = 1
    factor: float = 10
    day: int = 12
    seed: int = 0

    def _factor_on(self, day: int) -> float:
        if self.what is None or day < self.day or (self.shape == "spike" and day > self.day):
            return 1
        return self.factor ** ((day - self.day + 1) / (DAYS - self.day) if self.shape == "drift" else 1)

    def _steady(self, random: np.random.Generator) -> Iterator[Events]:
        if isinstance(self.users, str):
            yield from real_days(self.users, self.keys)[self.seed % 10 * 28 :][:DAYS]
            return
        # Users differ in how much they send and in what it is worth. Key k is drawn in proportion to 1/k.
        pool, shares = self.users * self.gap, 1 / np.arange(1, self.keys + 1)
        rates, worth = random.lognormal(-0.5, 1, pool), random.lognormal(3, 0.5, pool)
        for _ in range(DAYS):
            active = np.flatnonzero(random.random(pool) * self.gap < 1)
            user = np.repeat(active, 1 + random.poisson(rates[active]))
            key = random.choice(self.keys, len(user), p=shares / shares.sum())
            yield Events(user, key, worth[user] * random.lognormal(0, 0.5, len(user)))

    def days(self) -> Iterator[tuple[Events, int]]:
        """Each day's events, and how many of its users have changed."""
        random = np.random.default_rng(self.seed)
        for day, (user, key, value) in enumerate(self._steady(random)):
            factor, changed = self._factor_on(day), user // self.gap % round(1 / self.part) == 0
            if factor == 1:
                yield Events(user, key, value), 0
                continue
            users = len(np.unique(user[changed]))
            if self.what == "values":
                value = np.clip(np.where(changed, value * factor, value), *RANGE)
            else:
                rows = np.repeat(
                    np.arange(len(user)), np.where(changed, factor + random.random(len(user)), 1).astype(int)
                )
                copy = np.arange(len(rows)) - np.searchsorted(rows, rows)
                user, key, value = user[rows] + (self.what == "users") * (copy << 32), key[rows], value[rows]
            yield Events(user, key, value), users


def sample(number: int, seed: int, users: tuple[int | str, ...]) -> list[Stream]:
    """Streams drawn evenly from all combinations. A tenth of them do not change."""
    random = np.random.default_rng(seed)
    changes = [*itertools.product(("values", "activity", "users"), ("step", "spike", "drift")), (None, "step")]
    streams = []
    for index in range(number):
        size, (what, shape) = users[index % len(users)], changes[random.integers(len(changes))]
        is_large = isinstance(size, int) and size > 50_000
        part = [1, 0.05][random.integers(2)]
        factors = (10, 50) if part < 1 else (0.3, 2) if is_large else (0.1, 1.3, 3, 10)
        streams.append(
            Stream(
                size,
                keys=[1, 30][random.integers(2)],
                share=[1, 1 / 12][random.integers(2)],
                gap=1 if isinstance(size, str) or is_large else [1, 20][random.integers(2)],
                what=what,
                shape=shape,
                part=part,
                factor=float(random.choice(factors)),
                day=int(random.integers(3, 22)) + 28 * int(random.integers(2)),
                seed=seed * number + index,
            )
        )
    return streams
