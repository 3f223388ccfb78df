"""How often `compare` finds an effect that is not there, how wide its intervals are, and what bounding hides.

python -m benchmarks.accuracy.experiments [EXPERIMENTS]

Each experiment is one window with the whole of (2, 1e-6), in which a coin puts each user in one of two groups.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from benchmarks.accuracy.simulated import Events, Simulated
from stream_dp.analysis.comparison.compare import comparison

Values = Callable[[np.random.Generator, int], np.ndarray]

HIGHEST = 500
RATE = {"per_user": "max", "range": [0, 1], "stats": ["mean"], "max_keys": 1}
REVENUE = {"per_user": "sum", "range": [0, HIGHEST], "stats": ["mean", "variance"], "max_keys": 1}
AUTOMATIC = {"bounds": "auto"}
SIZES = (200, 2_000, 10_000, 200_000)


def converted(random: np.random.Generator, users: int) -> np.ndarray:
    return (random.random(users) < 0.1).astype(float)


def spent(buyers: float) -> Values:
    """That part of the users buy, for a log-normal amount whose median is 40. One buyer in 170 passes the range."""

    def values(random: np.random.Generator, users: int) -> np.ndarray:
        found = np.zeros(users)
        buys = random.random(users) < buyers
        found[buys] = random.lognormal(np.log(40), 1, np.count_nonzero(buys))
        return found

    return values


CASES: dict[str, tuple[Values, dict[str, Any]]] = {
    "a rate of 10%": (converted, RATE),
    "revenue, 10% buy": (spent(0.1), REVENUE),
    "revenue, 30% buy": (spent(0.3), REVENUE),
    "a rate of 10%, automatic bounds": (converted, RATE | AUTOMATIC),
    "revenue, 10% buy, automatic bounds": (spent(0.1), REVENUE | AUTOMATIC),
}
# The others have a tenth as many experiments of the largest size.
MAIN_CASES = ("a rate of 10%", "revenue, 10% buy")


class Outcome(NamedTuple):
    """Limits that are unknown are infinite. `plain` is the width of Welch's interval on the exact, clamped values."""

    difference: float
    low: float
    high: float
    plain: float
    exact: float
    notes: list[str]


def experiments(
    values: Values, metric: dict[str, Any], users: int, count: int, effect: Callable[[np.ndarray], np.ndarray] = np.copy
) -> Iterator[Outcome]:
    random, simulated = np.random.default_rng(users), Simulated(2, windows=1, epsilon=2, value="x", **metric)
    for _ in range(count):
        # Users are alike, so the first ones may as well be those whom the coin put in the control.
        value, controls = values(random, users), random.binomial(users, 0.5)
        value[controls:] = effect(value[controls:])
        simulated.forget()
        [release] = simulated.releases([Events(np.arange(users), np.arange(users) >= controls, value)])
        found = comparison(release, "0")
        [row] = found["rows"]
        groups = np.split(np.clip(value, *metric["range"]), [controls])
        error = np.sqrt(sum(each.var(ddof=1) / len(each) for each in groups))
        limits = (-np.inf, np.inf) if row["caveats"] else (row["difference_low"], row["difference_high"])
        plain = 2 * stats.norm.ppf(0.975) * error
        yield Outcome(row["difference"], *limits, plain, groups[1].mean() - groups[0].mean(), found["notes"])


def misses(outcomes: list[Outcome], truth: float = 0) -> float:
    return float(np.mean([not each.low <= truth <= each.high for each in outcomes]))


def widening(outcomes: list[Outcome]) -> float:
    return float(np.median([(each.high - each.low) / max(each.plain, 1e-9) for each in outcomes]))


def largest_doubled(value: np.ndarray) -> np.ndarray:
    """Those who would have spent over 120, about one user in 70, spend twice as much."""
    return np.where(value > 120, 2 * value, value)


def main(count: int) -> None:
    print(
        f"{count:,} experiments with no effect: how many exclude zero, and the median width over that with no privacy"
    )
    print(f"{'users':>36}", *(f"{users:>16,}" for users in SIZES))
    for name, (values, metric) in CASES.items():
        counts = [count // 10 if users > 100_000 and name not in MAIN_CASES else count for users in SIZES]
        found = (list(experiments(values, metric, *each)) for each in zip(SIZES, counts, strict=True))
        print(f"{name:>36}", *(f"{misses(each):9.1%} {widening(each):5.2f}×" for each in found), flush=True)
    print("\nAn effect in the largest values: the true difference, the one found, the misses and the width")
    for name, metric in (("fixed bounds", REVENUE), ("automatic bounds", REVENUE | AUTOMATIC)):
        for users in (3_000, 20_000):
            outcomes = list(experiments(spent(0.1), metric, users, count // 5, largest_doubled))
            truth, seen = np.mean([(each.exact, each.difference) for each in outcomes], axis=0)
            figures = f"{truth:.2f} {seen:6.2f} {misses(outcomes, truth):7.1%} {widening(outcomes):5.2f}×"
            print(f"{name:>18}, {users:,} users: {figures}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 2000)
