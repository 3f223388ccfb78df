"""Trains a logistic regression on private sums of gradients: will a flight arrive late?"""

from __future__ import annotations

import argparse
import logging
import tempfile
import tomllib
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from features import Flights, Floats, load
from scipy.special import expit

import stream_dp

RULES = ("basic", "advanced", "zcdp", "gaussian")
ROUND = timedelta(hours=1)
# A round number stands in for the size of the fleet, so that no budget goes on counting it.
STEP_SIZE = 4 / 3000


def gradients(flights: Flights, weights: Floats) -> Floats:
    """A row an aircraft: the gradient of its mean log loss. On a real fleet, each would compute its own."""
    errors = expit(flights.features @ weights) - flights.late
    sums: Floats = np.add.reduceat(flights.features * errors[:, None], flights.starts)
    return sums / np.diff(flights.starts, append=len(errors))[:, None]


def descend(flights: Flights, rounds: int, add_up: Callable[[int, Floats], Floats]) -> Floats:
    """The mean of the weights over the last half of the rounds, which averages some of the noise away."""
    weights = [np.zeros(flights.features.shape[1])]
    for index in range(rounds):
        weights.append(weights[-1] - STEP_SIZE * add_up(index, gradients(flights, weights[-1])))
    averaged: Floats = np.mean(weights[rounds // 2 + 1 :], axis=0)
    return averaged


def private_sum(
    spec: dict[str, Any], state: str, flights: Flights, spent: list[float], index: int, rows: Floats
) -> Floats:
    """One round: stream-dp clips each aircraft's gradient, adds noise to the sum, and charges the ledger."""
    start = spec["budget"]["start"] + index * ROUND
    events = pa.table({"tailnum": flights.tailnums, "time": [start] * len(rows), "gradient": list(rows)})
    [release] = stream_dp.run(spec, events, start=start, end=start + ROUND, state=state, new_budget=True, ray="none")
    assert release.budget is not None
    spent.append(release.budget["epsilon_spent"])
    return np.array(release.stats["sum"]["value"][0])


def accuracy(flights: Flights, weights: Floats) -> float:
    return float(np.mean((flights.features @ weights > 0) == flights.late))


def main() -> None:
    spec = tomllib.loads(Path(__file__).with_name("gradients.toml").read_text())
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epsilon", type=float, default=spec["budget"]["epsilon"])
    parser.add_argument("--rounds", type=int, default=int(spec["budget"]["period"].removesuffix("h")))
    parser.add_argument("--rules", nargs="+", choices=RULES, default=RULES)
    parser.add_argument("--repeats", type=int, default=1, help="trainings under each rule")
    options = parser.parse_args()
    if min(options.rounds, options.repeats) < 1:
        parser.error("--rounds and --repeats must be at least 1")
    spec["budget"] |= {"epsilon": options.epsilon, "period": f"{options.rounds}h"}
    logging.getLogger("stream_dp").setLevel(logging.ERROR)

    train, test = load()
    print(f"{len(train.late):,} flights of {len(train.tailnums):,} aircraft, and {len(test.late):,} held out\n")
    print("| training | σ a round | ε spent | held-out accuracy | lowest to highest |\n|---|---|---|---|---|")
    print(f"| majority class | | | {np.mean(~test.late):.2%} | |")
    exact = descend(train, options.rounds, lambda _, rows: rows.sum(axis=0))
    print(f"| not private | | | {accuracy(test, exact):.2%} | |", flush=True)
    for rule in options.rules:
        spec["budget"]["composition"] = rule
        sigma = stream_dp.plan(spec).metrics["gradient"].stddev["sum"]
        scores: list[float] = []
        spent: list[float] = []
        for _ in range(options.repeats):
            # The flights are public, so each training may have a new ledger. On private data, their losses add up.
            with tempfile.TemporaryDirectory() as state:
                weights = descend(train, options.rounds, partial(private_sum, spec, state, train, spent))
            scores.append(accuracy(test, weights))
        spread = f"{min(scores):.2%} to {max(scores):.2%}" if len(scores) > 1 else ""
        print(f"| {rule} | {sigma:.1f} | {spent[-1]:.3f} | {np.mean(scores):.2%} | {spread} |", flush=True)


if __name__ == "__main__":
    try:
        main()
    except stream_dp.StreamDPError as error:
        raise SystemExit(f"error: {error}") from None
