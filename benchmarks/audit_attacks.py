"""Worst-case users, sent through the real bounding and noise, and an attacker who sees only the release.

Trials share one release. Each has a user and keys of its own, and noise is drawn for each entry, so they are
independent. Faults are planted from outside: the package has no switch for any of them.
"""

from __future__ import annotations

import json
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any
from unittest import mock

import msgspec
import numpy as np
from numpy.typing import NDArray

from benchmarks.audit_bounds import Floats, least_epsilon, least_rate
from stream_dp import Spec, load_spec
from stream_dp.analysis.release_fields import read_content
from stream_dp.privacy.accounting.cost import UNITS, Noise
from stream_dp.privacy.bounding import parts
from stream_dp.privacy.bounding.batch import Batch
from stream_dp.privacy.bounding.open_windows import OpenWindows, layouts_of
from stream_dp.privacy.bounding.texts import Texts
from stream_dp.privacy.bounding.totals import Totals
from stream_dp.privacy.bounding.window_state import Bounder, bound_by_window
from stream_dp.privacy.noise.noiser import Noiser
from stream_dp.privacy.noise.sampler import Sampler
from stream_dp.privacy.spending import pricing

SMALL_NOISE = "noise 30% too small"
NO_CLIPPING = "no clipping"
UNCAPPED_KEYS = "keys not capped"
UNCAPPED_THRESHOLD = "threshold without the cap"

# Large losses are the easiest to measure, and take the same code as small ones.
EPSILON: dict[Noise, float] = {"gaussian": 8.0, "laplace": 2.0}
DELTA = 1e-6
THRESHOLD_DELTA = 0.02

NUMBER = {"value": "x", "range": [-7, 2]}
_VECTOR = {"value": "x", "dimensions": 2, "max_norm": 3}
METRICS: dict[str, dict[str, Any]] = {
    "count": {"stats": ["count"]},
    "users": {"stats": ["users"]},
    "sum": {"stats": ["sum"], **NUMBER},
    "mean": {"stats": ["count", "sum", "mean"], **NUMBER},
    "variance": {"stats": ["variance"], **NUMBER},
    "histogram": {"stats": ["histogram"], "buckets": 2, **NUMBER},
    "quantiles": {"stats": ["median", "p95"], "buckets": 2, **NUMBER},
    "vector sum": {"stats": ["sum"], **_VECTOR},
    "vector mean": {"stats": ["mean"], **_VECTOR},
    "discovered mean": {"stats": ["mean"], "discover": True, **NUMBER},
}
CASES = [
    (name, noise) for noise in EPSILON for name in METRICS if noise == "gaussian" or "discover" not in METRICS[name]
]

FAR = -1e9
# Enough other users on a key that discovery always shows it.
_CROWD = 50
_LONE_KEYS = 128


@dataclass(frozen=True)
class Scaled:
    sampler: Sampler
    factor: float

    def draw(self, noise: Noise, scale: float, size: int) -> NDArray[np.int64]:
        return self.sampler.draw(noise, scale * self.factor, size) if self.factor else np.zeros(size, np.int64)


def audited_spec(budget: dict[str, Any], metric: dict[str, Any]) -> Spec:
    """One metric, which gets the whole budget. By default it has one window."""
    return load_spec(
        {
            "stream": {"name": "audit", "user": "user"},
            "budget": {"period": "1d", **budget},
            "metrics": {"m": {"window": "1d", "by": ["key"], **metric}},
        }
    )


def totals_of(
    spec: Spec, users: NDArray[np.int64], keys: NDArray[np.int64], values: Floats, bound: Bounder = bound_by_window
) -> Totals:
    texts = None
    if spec.metrics["m"].discover:
        texts = Texts.of(bytes(16), [f"{key:09}" for key in range(keys.max() + 1)])
    tally = OpenWindows(layouts_of(spec))
    tally.add({"m": Batch(users.astype(np.uint64), np.zeros_like(users), keys.astype(np.int32), values, texts)})
    return tally.totals("m", 0, bound)


def _release(spec: Spec, totals: Totals, sampler: Sampler) -> Any:
    draft = Noiser(spec, "m", sampler).draft(totals, pricing.mechanism_for(spec.budget, spec.metrics["m"], UNITS))
    return json.loads(msgspec.json.encode(draft.fields))


def _floods(width: int) -> list[tuple[NDArray[np.int64], Floats]]:
    """The keys and values of a user's events. A trial has two keys, and the user floods one of them or both."""
    one, both, far = np.zeros(12, np.int64), np.arange(12) % 2, np.full((12, width), FAR)
    floods = [(one, far), (both, far)]
    if width > 1:
        # Laplace noise gives most away when the whole of a vector's length is in one entry.
        floods.append((both, far * np.outer(both, np.arange(width) == 0)))
    return floods


def audit_statistic(name: str, noise: Noise, trials: int, error: float, sampler: Sampler, fault: str = "") -> float:
    """A lower bound on ε, to set against `EPSILON[noise]`. It is too high with chance at most `error`."""
    table = METRICS[name] | {"noise": noise, "max_keys": 2, "max_events": 2}
    budget = {"epsilon": EPSILON[noise], "delta": 2 * DELTA, "threshold_delta": DELTA}
    listed = {} if "discover" in table else {"keys": {"key": list(range(2 * trials))}}
    spec = audited_spec(budget if noise == "gaussian" else {"epsilon": EPSILON[noise], "delta": 0}, table | listed)
    crowd = np.repeat(np.arange(2 * trials), 1 if listed else _CROWD)
    width = table.get("dimensions", int("value" in table))
    sampler = Scaled(sampler, 0.7) if fault == SMALL_NOISE else sampler

    def observe(own_keys: NDArray[np.int64], own_values: Floats) -> tuple[Floats, Floats]:
        """Each trial's published numbers in standard deviations, and what they would be without noise."""
        users = np.repeat(np.arange(trials), len(own_keys))
        keys = np.concatenate([crowd, 2 * users + np.tile(own_keys, trials)])
        values = np.vstack([np.full((len(crowd), width), FAR), np.tile(own_values, (trials, 1))])
        users = np.concatenate([trials + np.arange(len(crowd)), users])
        totals = totals_of(spec, np.arange(len(users)) if fault == NO_CLIPPING else users, keys, values)
        noisy, exact = (
            np.hstack([part.value.reshape(trials, -1) / part.stddev for part in found.parts.values()])
            for found in (read_content(_release(spec, totals, each)) for each in (sampler, Scaled(sampler, 0)))
        )
        return noisy, exact[0]

    power = 2 if noise == "gaussian" else 1
    without, absent = observe(np.empty(0, np.int64), np.empty((0, width)))
    floods, bounds = _floods(width), []
    for flood in floods:
        seen, present = observe(*flood)
        # The log-likelihood ratio, up to a factor. Rounding lets equal ratios compare equal.
        scores = [(abs(x - absent) ** power - abs(x - present) ** power).sum(axis=1).round(9) for x in (without, seen)]
        bounds.append(least_epsilon(scores[0], scores[1], noise, DELTA, error / len(floods)))
    return max(bounds)


def _cap_of(keys: int, planted: bool) -> AbstractContextManager[object]:
    return mock.patch.object(parts, "CAP_FACTOR", keys) if planted else nullcontext()


def audit_threshold(stat: str, trials: int, error: float, sampler: Sampler, fault: str = "") -> float:
    """A lower bound on δ, to set against `THRESHOLD_DELTA`: how often a key that only one user sent is shown."""
    budget = {"epsilon": 0.05, "delta": THRESHOLD_DELTA + DELTA, "threshold_delta": THRESHOLD_DELTA}
    spec, keys = audited_spec(budget, {"stats": [stat], "discover": True}), np.arange(trials * _LONE_KEYS)
    with _cap_of(_LONE_KEYS, fault == UNCAPPED_KEYS):
        totals = totals_of(spec, keys // _LONE_KEYS, keys, np.empty((len(keys), 0)))
    with _cap_of(1, fault == UNCAPPED_THRESHOLD):
        release = _release(spec, totals, sampler)
    exposed = {int(key) // _LONE_KEYS for key in release["keys"]["key"]}
    return float(least_rate(len(exposed), trials, error))
