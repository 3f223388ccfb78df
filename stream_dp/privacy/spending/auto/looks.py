"""Noisy looks at one window's users. Each is paid for before it is drawn, and no exact number leaves here."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from stream_dp.privacy.accounting.cost import Cost
from stream_dp.privacy.accounting.mechanism import Mechanism
from stream_dp.privacy.accounting.rules import Rule
from stream_dp.privacy.bounding.parts import STEP, Kind, Part
from stream_dp.privacy.noise.noisy import Floats, Noisy
from stream_dp.privacy.spending.auto.credit import Purse
from stream_dp.privacy.spending.auto.terms import SQUARED_STEPS_A_UNIT, STEPS_A_USER, Terms, Yardstick, blocks_of
from stream_dp.privacy.spending.state import DEBITS, Close, States, WindowUsers
from stream_dp.spec.metric import Metric

if TYPE_CHECKING:
    from stream_dp.privacy.bounding.totals import ShardTotals
    from stream_dp.privacy.noise.sampler import Sampler

Integers = NDArray[np.int64]


def look_stddev(rule: Rule, units: int, rows: int = 1) -> float:
    """In users. A user adds a length of at most one user to each row, and the rows split the cost."""
    return Mechanism(rule, "gaussian", Cost(units), rows).scale(STEPS_A_USER) / STEPS_A_USER


def pooled(draws: Sequence[Noisy]) -> Noisy:
    """Draws of the same numbers, as one that is as sharp as their costs together would buy."""
    precisions = [draw.stddev**-2 for draw in draws]
    total: Floats = reduce(np.add, (draw.value * precision for draw, precision in zip(draws, precisions, strict=True)))
    return Noisy(total / sum(precisions), sum(precisions) ** -0.5)


def _survey(yardstick: Yardstick, alone: bool, states: States, close: Close) -> Integers:
    histograms: Integers = states[DEBITS].profile(yardstick, alone, close)
    return histograms


def _bound(terms: Terms, states: States, close: Close) -> tuple[ShardTotals, Integers]:
    found: tuple[ShardTotals, Integers] = states[DEBITS].bound(terms, close)
    return found


@dataclass(repr=False)
class _Profile:
    exact: Integers
    windows: int
    draws: list[Noisy]
    cost: int = 0


@dataclass(frozen=True, repr=False)
class Bounded:
    """The users as they were last bounded. `scaled_down` has the two exact sums that a check can draw."""

    terms: Terms
    totals: Sequence[ShardTotals]
    scaled_down: Integers


class Looks:
    def __init__(
        self, metric: Metric, mechanism: Mechanism, purse: Purse, users: WindowUsers, sampler: Sampler
    ) -> None:
        self._metric, self._mechanism, self._users, self._sampler = metric, mechanism, users, sampler
        self._purse, self._blocks = purse, blocks_of(metric)
        # At this sensitivity in every block, the mechanism's noise makes one unit buy `SQUARED_STEPS_A_UNIT`.
        self._sensitivity = math.sqrt(mechanism.cost.loss * SQUARED_STEPS_A_UNIT / mechanism.parts)
        self._profiles: dict[bool, _Profile] = {}
        self._checks: list[dict[str, Any]] = []
        self._bounded: Bounded | None = None

    def _draw(self, exact: Integers, units: int) -> Noisy:
        """`exact` is in steps. Every number gets noise, whether or not anyone has added to it."""
        self._purse.pay(units)
        stddev = look_stddev(self._mechanism.rule, units, len(exact))
        noise = self._sampler.draw("gaussian", stddev * STEPS_A_USER, exact.size).reshape(exact.shape)
        return Noisy((exact + np.clip(noise, -(2**62), 2**62)) / STEPS_A_USER, stddev)

    def profile(self, yardstick: Yardstick, alone: bool, units: int) -> Sequence[Noisy]:
        """Draw the histograms of this window `alone`, or of activity so far. Returns all draws of them, this last."""
        if alone not in self._profiles:
            exact = reduce(np.add, self._users.visit(partial(_survey, yardstick, alone))) * STEPS_A_USER
            self._profiles[alone] = _Profile(exact, 1 if alone else yardstick.step - yardstick.since + 1, [])
        profile = self._profiles[alone]
        profile.draws.append(self._draw(profile.exact, units))
        profile.cost += units
        return tuple(profile.draws)

    def bound(self, yardstick: Yardstick, stddevs: Sequence[float], more_credit: int, power: int) -> None:
        """Bound the users for this noise in each block, in place of any earlier try. `settle` pays for the credit."""
        steps = tuple(self._mechanism.scale(self._sensitivity) / stddev for stddev in stddevs)
        terms = Terms(yardstick, self._purse.credit + max(more_credit, 0), steps, power)
        totals, scaled_down = zip(*self._users.visit(partial(_bound, terms)), strict=True)
        self._bounded = Bounded(terms, totals, reduce(np.add, scaled_down))

    def check(self, units: int, counts_only: bool = False) -> Noisy:
        """Draw how far the users were scaled down, in all parts or in those that count."""
        assert self._bounded is not None
        drawn = self._draw(self._bounded.scaled_down[[int(counts_only)]], units)
        stated = {"cost": units, "stddev": drawn.stddev, "users": round(drawn.value.item(), 2)}
        self._checks.append(stated | {"power": self._bounded.terms.power, "of": "counts" if counts_only else "all"})
        return drawn

    def settle(self) -> tuple[Bounded, list[dict[Kind, Part]]]:
        """Grant the credit that the users were last bounded by. Also gives each level's parts, in that try's steps."""
        assert self._bounded is not None
        self._purse.grant(self._bounded.terms.credit - self._purse.credit)
        parts: list[dict[Kind, Part]] = [{} for _ in self._metric.levels]
        for block, steps in zip(self._blocks, self._bounded.terms.steps, strict=True):
            unit = block.unit * STEP / steps
            parts[block.level][block.part.kind] = replace(block.part, unit=unit, sensitivity=self._sensitivity)
        return self._bounded, parts

    def statement(self) -> dict[str, Any]:
        """The release's `bounds` object."""
        stated: dict[str, Any] = {"credit": self._purse.credit, "saved": self._purse.saved, "checks": self._checks}
        profiles = map(self._stated, self._profiles.values())
        return stated | dict(zip(("profile", "second_profile"), profiles, strict=False))

    def _stated(self, profile: _Profile) -> dict[str, Any]:
        drawn = pooled(profile.draws)
        histograms = [
            {
                "by": list(self._metric.levels[block.level].by),
                "part": block.part.kind.value,
                "first_length": block.unit * 2 ** (block.lowest / 2),
                "users": np.rint(users).astype(np.int64).tolist(),
            }
            for block, users in zip(self._blocks, drawn.value, strict=True)
        ]
        noise = {"stddev": drawn.stddev, "stddev_of_draws": [draw.stddev for draw in profile.draws]}
        return {"cost": profile.cost, "windows": profile.windows, **noise, "histograms": histograms}
