"""What a stored release must have cost, worked back from the noise that it states. It reads no charge."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import astuple, dataclass
from functools import partial
from typing import Any

from stream_dp.analysis.release_fields import read_content
from stream_dp.privacy.accounting.cost import UNITS, Cost
from stream_dp.privacy.accounting.mechanism import ROUNDING_VARIANCE, Mechanism
from stream_dp.privacy.bounding.parts import STEP, Gate, Kind, parts_of
from stream_dp.privacy.schedule import Schedule
from stream_dp.privacy.spending import spending_for
from stream_dp.privacy.spending.base import Share
from stream_dp.release import Release
from stream_dp.reports.implied_credit import implied_range
from stream_dp.spec.model import Budget
from stream_dp.spec.times import parse_instant
from stream_dp.store.ledger.definitions import Definition

# A stated scale is a float that was rounded up, by far less than this.
_TOLERANCE = 1e-9
# A threshold is its two terms, each rounded up to a whole step, and one step more.
_FEWEST_STEPS, _MOST_STEPS = 1, 3

# In steps, by the number of a level and the name of a part.
Stddevs = dict[tuple[int, Kind], float]


@dataclass(frozen=True)
class CostRange:
    least: Cost
    most: Cost

    def __add__(self, other: CostRange) -> CostRange:
        return CostRange(self.least + other.least, self.most + other.most)

    def __contains__(self, cost: Cost) -> bool:
        counters = zip(astuple(self.least), astuple(cost), astuple(self.most), strict=True)
        return all(low <= units <= high for low, units, high in counters)


FREE = CostRange(Cost(), Cost())


class ImpliedCosts:
    """For one revision's releases, in the order of their sequence numbers. A metric's revisions share `counters`."""

    def __init__(
        self, budget: Budget, definition: Definition, schedule: Schedule, counters: dict[int, Mapping[str, Any]]
    ) -> None:
        self._metric = definition.metric
        levels = [(level, parts_of(level)) for level in self._metric.levels]
        self._parts = {(i, name): part for i, (_, parts) in enumerate(levels) for name, part in parts.items()}
        self._gates = {i: Gate.of(level, parts) for i, (level, parts) in enumerate(levels) if level.discover}
        self._budget, self._rule = budget, budget.rule()
        self._schedule = schedule
        self._spending = spending_for(self._metric, definition.key_count)
        # For a metric that pays up front: each period's releases so far, and what the first of them cost.
        self._prepaid: dict[int, tuple[int, CostRange]] = {}
        # With automatic bounds: each period's counters, as its latest release stated them.
        self._counters = counters
        self._known: dict[tuple[Any, ...], CostRange] = {}

    def cost(self, release: Release) -> CostRange:
        period = self._schedule.period_of(self._schedule.ending_at(parse_instant(release.end_text)))
        if not self._spending.has_stated_bounds:
            if release.bounds is None:
                raise ValueError("the release states no counters")
            before, self._counters[period] = self._counters.get(period), release.bounds
            return CostRange(*implied_range(self._budget, self._metric, release, release.bounds, before))
        # After a release with fixed bounds, credit starts again from nothing.
        self._counters.pop(period, None)
        levels = release.levels
        stated = [read_content(level).parts for level in levels]
        stddevs = {(i, name): stated[i][name].stddev * STEP / part.unit for (i, name), part in self._parts.items()}
        thresholds = {i: (levels[i].threshold or 0) * STEP for i in self._gates}
        if self._spending.prepaid:
            return self._prepaid_cost(period, stddevs, thresholds)
        noise = (*thresholds.values(), *stddevs.values())
        if noise not in self._known:
            self._known[noise] = CostRange(self._cost(stddevs, thresholds, -1), self._cost(stddevs, thresholds, 1))
        return self._known[noise]

    def _prepaid_cost(self, period: int, stddevs: Stddevs, thresholds: dict[int, float]) -> CostRange:
        """The first release costs the whole. A later one is free, if its noise is what the first paid for."""
        step, paid = self._prepaid.get(period, (0, None))

        def mechanism(units: int) -> Mechanism:
            share = Share.unspent(self._budget, len(self._schedule.in_period(period)), units)
            return self._spending.mechanism(share).at_step(step)

        def explains(units: int, lean: float) -> bool:
            """Whether this many units allow as little noise, and as low a threshold, as is stated."""
            found = mechanism(units)
            enough = all(found.stddev(part.sensitivity) <= stddevs[name] * lean for name, part in self._parts.items())
            return enough and all(
                found.threshold(gate.part.sensitivity, gate.most_per_key, gate.cap) <= thresholds[i] * lean
                for i, gate in self._gates.items()
            )

        if paid is not None and explains(paid.most.loss, 1 + _TOLERANCE):
            self._prepaid[period] = step + 1, paid
            return FREE
        least, most = (
            mechanism(bisect_left(range(2 * UNITS), True, 1, key=partial(explains, lean=1 + side * _TOLERANCE))).cost
            for side in (1, -1)
        )
        self._prepaid[period] = step + 1, paid or CostRange(least, most)
        return CostRange(least, most)

    def _cost(self, stddevs: Stddevs, thresholds: dict[int, float], side: int) -> Cost:
        """The least cost for a `side` of -1, and the most for 1."""
        lean = 1 + side * _TOLERANCE
        loss = self._units({name: stddev / lean for name, stddev in stddevs.items()}) + side
        steps = _FEWEST_STEPS if side < 0 else _MOST_STEPS
        chance = sum(self._chance(stddevs, i, (threshold - steps) / lean) for i, threshold in thresholds.items())
        discovery = round(chance / self._budget.threshold_delta * UNITS) + side if thresholds else 0
        return Cost(loss, self._delta_units(loss), discovery)

    def _units(self, stddevs: Stddevs) -> int:
        """The fewest that pay for this noise, or more than a whole budget if none do."""
        rule, pairs = self._rule, [(part.sensitivity, stddevs[name]) for name, part in self._parts.items()]
        if any(stddev**2 <= (ROUNDING_VARIANCE if self._metric.noise == "gaussian" else 0) for _, stddev in pairs):
            return 2 * UNITS
        if self._metric.noise == "laplace":
            needed = sum(sensitivity * math.sqrt(2) / stddev for sensitivity, stddev in pairs)
            pays_for = rule.laplace_epsilon
        else:
            needed = math.sqrt(sum(sensitivity**2 / (stddev**2 - ROUNDING_VARIANCE) for sensitivity, stddev in pairs))
            pays_for = rule.gaussian_mu
        return bisect_left(range(2 * UNITS), needed, 1, key=lambda loss: pays_for(Cost(loss, self._delta_units(loss))))

    def _delta_units(self, loss: int) -> int:
        """Where a rule adds up δ, a release takes its pinned δ, or else the same fraction as of the loss."""
        metric = self._metric
        if not self._rule.counts_delta or metric.noise == "laplace":
            return 0
        return self._rule.gaussian_cost(metric.epsilon, metric.delta).delta if metric.epsilon and metric.delta else loss

    def _chance(self, stddevs: Stddevs, level: int, threshold: float) -> float:
        """The chance that any key of one user's alone passes at this level."""
        gate = self._gates[level]
        tail = math.erfc((threshold - gate.most_per_key) / stddevs[level, gate.part.kind] / math.sqrt(2)) / 2
        return -math.expm1(gate.cap * math.log1p(-min(tail, 0.5)))
