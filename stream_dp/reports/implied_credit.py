"""What a release with automatic bounds must have cost.

Its noise says nothing of that, since users are scaled to whatever the noise is. The cost is what it adds to the
credit that bounds them and to the savings, and what its profile's noise costs.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Mapping
from typing import Any

from stream_dp.analysis.release_fields import read_content
from stream_dp.privacy.accounting.cost import UNITS, Cost
from stream_dp.privacy.bounding.parts import Gate, parts_of
from stream_dp.privacy.spending.auto.credit import profile_stddev
from stream_dp.release import levels_of
from stream_dp.spec.metric import Metric
from stream_dp.spec.model import Budget

# A stated noise is a float that was rounded up, by far less than this.
_PROFILE_TOLERANCE = 1e-9
# A threshold is rounded up to whole steps, which leaves a little of its δ unused.
_THRESHOLD_TOLERANCE = 0.01


def implied_range(
    budget: Budget, metric: Metric, release: Mapping[str, Any], before: Mapping[str, Any] | None
) -> tuple[Cost, Cost]:
    """The least and the most. `before` is the `bounds` object of the period's last release, if that had one."""
    now, was = release["bounds"], before or {"credit": 0, "saved": 0}
    if now["credit"] < was["credit"] or now["saved"] < 0:
        raise ValueError("the counters cannot fall so")
    added = now["credit"] + now["saved"] - was["credit"] - was["saved"]
    least = most = added
    if profile := now.get("profile"):
        for stddev in profile["stddev_of_draws"]:
            least += _profile_units(budget, metric, stddev * (1 + _PROFILE_TOLERANCE))
            most += _profile_units(budget, metric, stddev * (1 - _PROFILE_TOLERANCE))
    if not metric.discover:
        return Cost(least), Cost(most)
    units = _threshold_chance(budget, metric, release) / budget.threshold_delta * UNITS
    return Cost(least, 0, int(units) - 1), Cost(most, 0, int(units * (1 + _THRESHOLD_TOLERANCE)) + 1)


def _profile_units(budget: Budget, metric: Metric, stddev: float) -> int:
    """The fewest that pay for this noise."""
    rule, histograms = budget.rule(), len(metric.levels) * len(parts_of(metric))
    return bisect_left(range(2 * UNITS), True, 1, key=lambda units: profile_stddev(rule, units, histograms) <= stddev)


def _threshold_chance(budget: Budget, metric: Metric, release: Mapping[str, Any]) -> float:
    """That any key passes which is one user's alone, if that user had all the credit left."""
    whole_credit, chance = budget.rule().gaussian_mu(Cost(release["bounds"]["credit"])), 0.0
    for level, stated in zip(metric.levels, levels_of(release), strict=True):
        if level.discover:
            gate = Gate.of(level, parts_of(level))
            stddev = read_content(stated).parts[gate.part.name].stddev
            most = min(whole_credit * stddev, 1 if gate.part.name == "users" else math.inf)
            tail = math.erfc((stated["threshold"] - most) / stddev / math.sqrt(2)) / 2
            chance -= math.expm1(gate.cap * math.log1p(-min(tail, 0.5)))
    return chance
