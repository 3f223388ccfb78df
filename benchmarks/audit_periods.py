"""The attack on `max_windows` and `cumulative`: the attacker sees every release of a period.

It is not told how the noise of one release depends on that of another. It measures that on trials of its own.
"""

from __future__ import annotations

import json
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from benchmarks.audit_attacks import DELTA, EPSILON, FAR, NUMBER, SMALL_NOISE, Scaled, audited_spec, totals_of
from benchmarks.audit_bounds import Floats, least_epsilon
from stream_dp.analysis.release_fields import read_content
from stream_dp.engine.cluster.shard import debits_for
from stream_dp.privacy.accounting.cost import UNITS
from stream_dp.privacy.bounding.parts import parts_of
from stream_dp.privacy.noise.noiser import Noiser
from stream_dp.privacy.noise.sampler import Sampler
from stream_dp.privacy.spending import pricing
from stream_dp.privacy.spending.running_noise import RunningTotals

FORGOTTEN = "debits forgotten"
WINDOWS = 6
METRICS: dict[str, dict[str, Any]] = {
    "allowance, count": {"stats": ["count"], "max_windows": 2},
    "allowance, variance": {"stats": ["variance"], "max_windows": 2, **NUMBER},
    "running count": {"stats": ["count"], "cumulative": True},
    "running sum": {"stats": ["sum"], "cumulative": True, **NUMBER},
    "running mean": {"stats": ["mean"], "cumulative": True, **NUMBER},
}

# The user's values in each window. A flood uses up all that it may at once, and a trickle by the last window.
_NOBODY: list[list[float]] = [[]] * WINDOWS
_USERS = (
    [[FAR] * 12] * WINDOWS,
    [[FAR]] * WINDOWS,
    [[FAR * (-1) ** window] * 2 for window in range(WINDOWS)],
)


def audit_period(name: str, trials: int, error: float, sampler: Sampler, fault: str = "") -> float:
    """A lower bound on ε, to set against `EPSILON["gaussian"]`. It is too high with chance at most `error`."""
    budget = {"epsilon": EPSILON["gaussian"], "delta": DELTA, "threshold_delta": 0, "period": f"{WINDOWS}d"}
    spec = audited_spec(budget, METRICS[name] | {"max_events": 4, "keys": {"key": list(range(trials))}})
    metric = spec.metrics["m"]
    mechanism = pricing.prepaid_mechanism(pricing.mechanism_for(spec.budget, metric, UNITS), metric, trials, WINDOWS)
    sampler = Scaled(sampler, 0.7) if fault == SMALL_NOISE else sampler

    def observe(user: list[list[float]], sampler: Sampler) -> Floats:
        """A row of each trial's published numbers."""
        debits, noiser, seen = debits_for(metric), Noiser(spec, "m", sampler), []
        running = RunningTotals(parts_of(metric), False, mechanism.factorisation) if metric.cumulative else None
        for step, own in enumerate(user):
            debits = debits_for(metric) if fault == FORGOTTEN else debits
            users = np.repeat(np.arange(trials), len(own))
            values = np.tile(own, trials)[:, None][:, : int(bool(metric.value))]
            totals = totals_of(spec, users, users, values, debits.bound)
            if running:
                running.add_window(totals, replace(mechanism, step=step), sampler)
                draft = noiser.draft_running(running, replace(mechanism, step=step))
            else:
                draft = noiser.draft(totals, mechanism)
            parts = read_content(json.loads(msgspec.json.encode(draft.fields))).parts
            seen += [part.value for part in parts.values()]
        return np.column_stack(seen)

    covariance, without, bounds = np.cov(observe(_NOBODY, sampler).T), observe(_NOBODY, sampler), []
    for user in _USERS:
        # For Gaussian noise, this weighted sum is the log-likelihood ratio, up to a constant.
        weights = np.linalg.solve(covariance, observe(user, Scaled(sampler, 0))[0])
        scores = without @ weights, observe(user, sampler) @ weights
        bounds.append(least_epsilon(*scores, "gaussian", DELTA, error / len(_USERS)))
    return max(bounds)
