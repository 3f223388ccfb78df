"""What a release with automatic bounds must have cost.

Its noise says nothing of that, since users are scaled to whatever the noise is. The cost is what it adds to the
credit that bounds them and to the savings, and what the noise of its checks and profiles costs.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Mapping
from typing import Any

from stream_dp.analysis.release_fields import read_content
from stream_dp.privacy.accounting.cost import UNITS, Cost
from stream_dp.privacy.accounting.mechanism import Mechanism
from stream_dp.privacy.bounding.parts import Gate, Kind, old_cap, parts_of
from stream_dp.privacy.spending.auto.looks import look_stddev
from stream_dp.privacy.spending.auto.terms import SQUARED_STEPS_A_UNIT
from stream_dp.release import Release
from stream_dp.spec.metric import Metric
from stream_dp.spec.model import Budget

# A stated noise is a float that was rounded up, by far less than this.
_TOLERANCE = 1e-9


def implied_range(
    budget: Budget, metric: Metric, release: Release, now: Mapping[str, Any], before: Mapping[str, Any] | None
) -> tuple[Cost, Cost]:
    """The least and the most. `now` is the release's `bounds`, and `before` that of the period's last release."""
    was = before if before and not now.get("afresh") else {"credit": 0, "saved": 0}
    if now["credit"] < was["credit"] or now["saved"] < 0:
        raise ValueError("the counters cannot fall so")
    added = now["credit"] + now["saved"] - was["credit"] - was["saved"]
    histograms = len(metric.levels) * len(parts_of(metric.finest))
    draws = [(check["stddev"], 1) for check in now.get("checks", ())]
    for profile in filter(None, (now.get("profile"), now.get("second_profile"))):
        draws += [(stddev, histograms) for stddev in profile["stddev_of_draws"]]
    least, most = (
        added + sum(_look_units(budget, stddev * (1 + side * _TOLERANCE), rows) for stddev, rows in draws)
        for side in (1, -1)
    )
    lowest, highest = (_threshold_units(budget, metric, release, now, side) for side in (-1, 1))
    return Cost(least, 0, lowest), Cost(most, 0, highest)


def _look_units(budget: Budget, stddev: float, rows: int) -> int:
    """The fewest that pay for this noise in so many rows."""
    rule = budget.rule()
    return bisect_left(range(2 * UNITS), True, 1, key=lambda units: look_stddev(rule, units, rows) <= stddev)


def _threshold_units(budget: Budget, metric: Metric, release: Release, bounds: Mapping[str, Any], side: int) -> int:
    """For the chance that any key passes which is one user's alone, if that user had all the credit left.

    It is the least for a `side` of -1, and the most for 1.
    """
    steps_a_stddev = Mechanism(budget.rule(), "gaussian", Cost(1), 1).scale(math.sqrt(SQUARED_STEPS_A_UNIT))
    longest, chance = math.sqrt(bounds["credit"] * SQUARED_STEPS_A_UNIT), 0.0
    for level, stated in zip(metric.levels, release.levels, strict=True):
        if level.discover:
            # Releases of storage format 2 have no checks.
            gate = Gate.of(level, parts_of(level), cap=None if "checks" in bounds else old_cap(level))
            step = read_content(stated).parts[gate.part.kind].stddev / steps_a_stddev
            most = min(longest, 1 / step if gate.part.kind == Kind.USERS else math.inf)
            # A threshold is its two terms, each rounded up to a whole step, and one step more.
            threshold = (stated.threshold or 0) / step / (1 + side * _TOLERANCE) - (2 + side)
            tail = math.erfc((threshold - most) / steps_a_stddev / math.sqrt(2)) / 2
            chance -= math.expm1(gate.cap * math.log1p(-min(tail, 0.5)))
    return round(chance / budget.threshold_delta * UNITS) + side if metric.discover else 0
