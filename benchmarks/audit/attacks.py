"""Worst-case users, sent through the real release function, and an attacker who sees only the releases.

Trials share one release. Each has a user and keys of its own, and noise is drawn for each entry, so they are
independent. Faults are planted from outside: the package has no switch for any of them.
"""

from __future__ import annotations

import itertools
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
from numpy.typing import NDArray

from benchmarks.audit.bounds import Floats, least_epsilon, least_rate
from benchmarks.audit.stream import audited_spec, releases_of
from stream_dp.analysis.release_fields import read_content
from stream_dp.privacy.accounting.cost import Noise
from stream_dp.privacy.bounding import window_state
from stream_dp.privacy.bounding.parts import Gate
from stream_dp.privacy.noise import noiser
from stream_dp.privacy.noise.sampler import Sampler

SMALL_NOISE = "noise 30% too small"
NO_CLIPPING = "no clipping"
REPEATED_NOISE = "noise that repeats"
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


@dataclass(frozen=True)
class _Repeating:
    """As if the generator were seeded alike at every call."""

    sampler: Sampler
    drawn: dict[tuple[Noise, float, int], NDArray[np.int64]] = field(default_factory=dict)

    def draw(self, noise: Noise, scale: float, size: int) -> NDArray[np.int64]:
        return self.drawn.setdefault((noise, scale, size), self.sampler.draw(noise, scale, size))


def faulty(sampler: Sampler, fault: str) -> Sampler:
    return {SMALL_NOISE: Scaled(sampler, 0.7), REPEATED_NOISE: _Repeating(sampler)}.get(fault, sampler)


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
    budget = budget if noise == "gaussian" else {"epsilon": EPSILON[noise], "delta": 0}
    width, power = table.get("dimensions", int("value" in table)), 2 if noise == "gaussian" else 1
    floods, nobody = _floods(width), (np.empty(0, np.int64), np.empty((0, width)))

    def observe(trials: int, sampler: Sampler) -> list[Floats]:
        """Each trial's published numbers in standard deviations: twice without the user, then for each flood."""
        listed = {} if "discover" in table else {"keys": {"key": list(range(2 * trials))}}
        crowd, windows = np.repeat(np.arange(2 * trials), 1 if listed else _CROWD), []
        for own_keys, own_values in (nobody, nobody, *floods):
            users = np.repeat(np.arange(trials), len(own_keys))
            keys = np.concatenate([crowd, 2 * users + np.tile(own_keys, trials)])
            values = np.vstack([np.full((len(crowd), width), FAR), np.tile(own_values, (trials, 1))])
            users = np.concatenate([trials + np.arange(len(crowd)), users])
            windows.append((np.arange(len(users)) if fault == NO_CLIPPING else users, keys, values))
        found = map(read_content, releases_of(audited_spec(budget, table | listed), windows, sampler))
        return [np.hstack([p.value.reshape(trials, -1) / p.stddev for p in each.parts.values()]) for each in found]

    earlier, without, *seen = observe(trials, faulty(sampler, fault))
    _, absent, *exact = observe(1, Scaled(sampler, 0))
    bounds = []
    # The attacker takes off either what is expected without the user, or an earlier release that lacked them.
    for (noisy, present), base in itertools.product(zip(seen, exact, strict=True), (absent, earlier)):
        # The log-likelihood ratio, up to a factor. Rounding lets equal ratios compare equal.
        ratios = (abs(x - base) ** power - abs(x - base - present + absent) ** power for x in (without, noisy))
        scores = (ratio.sum(axis=1).round(9) for ratio in ratios)
        bounds.append(least_epsilon(*scores, noise, budget["delta"] / 2, error / (2 * len(floods))))
    return max(bounds)


def _wrong_cap(fault: str) -> AbstractContextManager[object]:
    """Bounding and the threshold each get the cap from a `Gate`. The fault gives one of them another."""
    if fault not in (UNCAPPED_KEYS, UNCAPPED_THRESHOLD):
        return nullcontext()
    module, cap = (window_state, _LONE_KEYS) if fault == UNCAPPED_KEYS else (noiser, 1)
    return mock.patch.object(module, "Gate", SimpleNamespace(of=lambda *args: replace(Gate.of(*args), cap=cap)))


def audit_threshold(stat: str, trials: int, error: float, sampler: Sampler, fault: str = "") -> float:
    """A lower bound on δ, to set against `THRESHOLD_DELTA`: how often a key that only one user sent is shown."""
    budget = {"epsilon": 0.05, "delta": THRESHOLD_DELTA + DELTA, "threshold_delta": THRESHOLD_DELTA}
    spec, keys = audited_spec(budget, {"stats": [stat], "discover": True}), np.arange(trials * _LONE_KEYS)
    with _wrong_cap(fault):
        [release] = releases_of(spec, [(keys // _LONE_KEYS, keys, np.empty((len(keys), 0)))], sampler)
    exposed = {int(key) // _LONE_KEYS for key in release.keys["key"]}
    return float(least_rate(len(exposed), trials, error))
