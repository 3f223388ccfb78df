"""The ε that the same noise would be said to cost under each composition rule. It is shown, and never charged."""

from __future__ import annotations

import math
from collections.abc import Mapping

from stream_dp.privacy.accounting import curves
from stream_dp.privacy.accounting.cost import Cost, Noise
from stream_dp.spec.model import Budget


def epsilon_by_rule(budget: Budget, releases: Mapping[tuple[Noise, Cost], int]) -> dict[str, float]:
    """`releases` counts the releases of each noise and cost. The budget's own rule gives what it charged."""
    rule, total = budget.rule(), Cost()
    mus: list[tuple[float, int]] = []
    pure: list[tuple[float, int]] = []
    for (noise, cost), count in releases.items():
        total += Cost(cost.loss * count, cost.delta * count)
        if cost.loss and noise == "gaussian":
            mus.append((rule.gaussian_mu(cost), count))
        elif cost.loss:
            pure.append((rule.laplace_epsilon(cost), count))
    if not total.loss:
        return {}
    own = {budget.composition: rule.spent(total)[0]}
    if not rule.delta:
        return own

    def epsilons(delta: float) -> list[tuple[float, int]]:
        """Each release on its own, with `delta` split equally among the Gaussian ones."""
        each = delta / max(sum(count for _, count in mus), 1)
        return pure + [(curves.gaussian_epsilon(mu, each), count) for mu, count in mus]

    advanced = _squares(epsilons(rule.delta / 2))
    as_gaussian = mus + [(curves.pure_mu(epsilon), count) for epsilon, count in pure]
    return {
        "basic": sum(epsilon * count for epsilon, count in epsilons(rule.delta)),
        "advanced": math.sqrt(2 * math.log(2 / rule.delta) * advanced) + advanced / 2,
        "zcdp": curves.zcdp_epsilon(_squares(mus + pure) / 2, rule.delta),
        "gaussian": curves.gaussian_epsilon(math.sqrt(_squares(as_gaussian)), rule.delta),
    } | own


def _squares(counted: list[tuple[float, int]]) -> float:
    return sum(value**2 * count for value, count in counted)
