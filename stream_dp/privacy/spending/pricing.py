"""What one window of a metric costs, and the noise that this pays for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from stream_dp.analysis.statistics.noisy import Floats, Noisy, NoisyParts
from stream_dp.errors import SpecError
from stream_dp.privacy.accounting.cost import UNITS, as_written
from stream_dp.privacy.accounting.mechanism import MAX_SCALE, Mechanism
from stream_dp.privacy.bounding.parts import CAP_FACTOR, STEP, Part, parts_of
from stream_dp.privacy.spending.factorisation import Factorisation
from stream_dp.privacy.spending.prepaid import AllowanceMechanism, Prepaid, RunningMechanism
from stream_dp.privacy.spending.shares import reserve
from stream_dp.spec.metric import Metric
from stream_dp.spec.model import Budget, Spec


def account_name(stream: str, metric: str) -> str:
    """A metric's name within a budget, which several streams may share."""
    return f"{stream}/{metric}"


def stated_shares(specs: Sequence[Spec]) -> dict[str, float | None]:
    return {account_name(s.stream.name, name): m.share for s in specs for name, m in s.metrics.items()}


def reserve_shares(specs: Sequence[Spec], available: int = UNITS) -> dict[str, int]:
    """Divide a fresh period of one budget among the metrics of these specs."""
    shares = stated_shares(specs)
    stated = sum(as_written(share) for share in shares.values() if share is not None)
    others = "" if available == UNITS else f", and other streams hold {1 - available / UNITS:.6g} of it"
    remedy = "lower a share" + (" here, or in their specs and register those first" if others else "")
    reserved = reserve(shares, available, {})
    for spec in specs:
        for name, metric in spec.metrics.items():
            too_much = metric.share is not None and stated * UNITS > available + len(shares)
            if too_much or (metric.share is None and reserved[account_name(spec.stream.name, name)] == 0):
                fault = "more than there is" if too_much else "which leaves nothing for this metric"
                raise SpecError(
                    f"{spec.source}: metrics.{name}.share: the stated shares add up to {float(stated):g} of "
                    f"budget {spec.budget.name}{others}, {fault}; {remedy}"
                )
    return reserved


def mechanism_for(budget: Budget, metric: Metric, units: int, composition: str | None = None) -> Mechanism:
    """The mechanism for a window that may spend `units`. A fixed cost takes no notice of them."""
    rule, parts = budget.rule(composition), len(parts_of(metric))
    if metric.epsilon is None:
        mechanism = Mechanism.for_units(rule, metric.noise, units, parts)
    else:
        mechanism = Mechanism.for_guarantee(rule, metric.noise, metric.epsilon, metric.delta or 0, parts)
    return mechanism.discovering(budget.threshold_delta) if metric.discover else mechanism


def prepaid_mechanism(whole: Mechanism, metric: Metric, listed_keys: int, windows: int, paid: bool = False) -> Prepaid:
    """For a metric with a mode: spreads the mechanism that its whole share pays for over a period's windows."""
    # Any window may show a key that it should not, so the threshold's δ is still divided among them.
    fields: dict[str, Any] = vars(whole) | {"threshold_delta": whole.threshold_delta / windows, "paid": paid}
    if metric.max_windows:
        return AllowanceMechanism(**fields, max_windows=min(metric.max_windows, windows))
    keys = CAP_FACTOR * metric.max_keys if metric.discover else listed_keys
    return RunningMechanism(**fields, factorisation=Factorisation.for_windows(windows), keys=keys, step=windows - 1)


def is_drawable(mechanism: Mechanism, metric: Metric) -> bool:
    return all(mechanism.scale(part.sensitivity) <= MAX_SCALE for part in parts_of(metric).values())


def in_units(metric: Metric, mechanism: Mechanism, steps: dict[Part, Floats]) -> NoisyParts:
    """Noisy totals, from lattice steps to the units of the value."""
    parts = {
        part.name: Noisy(
            (values if part.name in ("histogram", "vector") else values[:, 0]) * (part.unit / STEP),
            mechanism.stddev(part.sensitivity) * part.unit / STEP,
        )
        for part, values in steps.items()
    }
    bounds = (-metric.max_norm, metric.max_norm) if metric.max_norm else metric.bounds or (-1.0, 1.0)
    return NoisyParts(parts, metric.noise, bounds, metric.edges)
