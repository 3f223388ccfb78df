"""The attack on `max_windows` and `cumulative`: the attacker sees every release of a period.

It is not told how the noise of one release depends on that of another. It measures that on trials of its own.
"""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import Any
from unittest import mock

import numpy as np

from benchmarks.audit.attacks import DELTA, EPSILON, FAR, NUMBER, Scaled, faulty
from benchmarks.audit.bounds import Floats, least_epsilon
from benchmarks.audit.stream import Events, audited_spec, releases_of
from stream_dp.analysis.release_fields import read_content
from stream_dp.privacy.noise.sampler import Sampler
from stream_dp.privacy.spending import running_kernel
from stream_dp.store.ledger.journal import Journal

FORGOTTEN = "one window's debits forgotten"
NO_EARLIER_NOISE = "a late key without its earlier noise"
WINDOWS = 6
METRICS: dict[str, dict[str, Any]] = {
    "allowance, count": {"stats": ["count"], "max_windows": 2},
    "allowance, variance": {"stats": ["variance"], "max_windows": 2, **NUMBER},
    "allowance, discovered": {"stats": ["count"], "max_windows": 2, "discover": True},
    "running count": {"stats": ["count"], "cumulative": True},
    "running sum": {"stats": ["sum"], "cumulative": True, **NUMBER},
    "running mean": {"stats": ["mean"], "cumulative": True, **NUMBER},
    "running, discovered": {"stats": ["count"], "cumulative": True, "discover": True},
}

# The user's values in each window. A flood uses up all that it may at once, and a trickle by the last window.
_NOBODY: list[list[float]] = [[]] * WINDOWS
_USERS = (
    [[FAR] * 12] * WINDOWS,
    [[FAR]] * WINDOWS,
    [[FAR * (-1) ** window] * 2 for window in range(WINDOWS)],
)
# In each window, this many new users send 4 events each to a discovered key, so that it is always shown.
_CROWD = 20

# What a key's age gives away is small, so it shows only against a small claim.
LATE_KEY_EPSILON = 0.25
_LATE_KEY_DELTA, _LATE_KEY_WINDOWS, _LATE_KEY_CROWD = 1e-3, 16, 300


def _first_debits_lost(planted: bool) -> AbstractContextManager[object]:
    step = Journal.step

    def forgetful(journal: Journal, windows: list[int], staged: dict[str, Any], *rest: Any) -> Any:
        return step(journal, windows, staged | ({} if windows[0] else {"debits": []}), *rest)

    return mock.patch.object(Journal, "step", forgetful) if planted else nullcontext()


def audit_period(name: str, trials: int, error: float, sampler: Sampler, fault: str = "") -> float:
    """A lower bound on ε, to set against `EPSILON["gaussian"]`. It is too high with chance at most `error`."""
    table = METRICS[name] | {"max_events": 4}
    budget = {"epsilon": EPSILON["gaussian"], "delta": 2 * DELTA, "threshold_delta": DELTA, "period": f"{WINDOWS}d"}
    spec = audited_spec(budget, table if "discover" in table else table | {"keys": {"key": list(range(trials))}})
    crowd = np.repeat(np.arange(trials * _CROWD), 4 * ("discover" in table))

    def events(window: int, own: list[float]) -> Events:
        users = np.concatenate([np.repeat(np.arange(trials), len(own)), crowd + trials * (1 + window * _CROWD)])
        values = np.append(np.tile(own, trials), np.zeros(len(crowd)))
        return users, users % trials, values[:, None][:, : int("value" in table)]

    def observe(user: list[list[float]], sampler: Sampler) -> Floats:
        """A row of each trial's published numbers."""
        with _first_debits_lost(fault == FORGOTTEN):
            releases = releases_of(spec, [events(*each) for each in enumerate(user)], sampler)
        return np.column_stack([part.value for each in releases for part in read_content(each).parts.values()])

    sampler, no_noise = faulty(sampler, fault), Scaled(sampler, 0)
    covariance, without, bounds = np.cov(observe(_NOBODY, sampler).T), observe(_NOBODY, sampler), []
    absent = observe(_NOBODY, no_noise)[0]
    for user in _USERS:
        # For Gaussian noise, this weighted sum is the log-likelihood ratio, up to a constant.
        weights = np.linalg.solve(covariance, observe(user, no_noise)[0] - absent)
        scores = without @ weights, observe(user, sampler) @ weights
        bounds.append(least_epsilon(*scores, "gaussian", DELTA, error / len(_USERS)))
    return max(bounds)


def audit_late_key(trials: int, error: float, sampler: Sampler, fault: str = "") -> float:
    """A lower bound on ε, to set against `LATE_KEY_EPSILON`: does a running total's noise tell when its key began?

    A crowd makes each key show in the last window. In half of the trials, one user had sent it in the first.
    """
    delta = {"delta": _LATE_KEY_DELTA, "threshold_delta": _LATE_KEY_DELTA / 2}
    budget = {"epsilon": LATE_KEY_EPSILON, "period": f"{_LATE_KEY_WINDOWS}d", **delta}
    spec = audited_spec(budget, {"stats": ["count"], "cumulative": True, "discover": True})
    crowd, nobody = 2 * trials + np.arange(2 * trials * _LATE_KEY_CROWD), np.empty(0, np.int64)
    senders = [np.arange(trials), *[nobody] * (_LATE_KEY_WINDOWS - 2), crowd]
    with mock.patch.object(running_kernel, "decode_noise") if fault == NO_EARLIER_NOISE else nullcontext():
        *_, last = releases_of(spec, [(u, u % (2 * trials), np.empty((len(u), 0))) for u in senders], sampler)
    present, without = np.abs(read_content(last).parts["count"].value - _LATE_KEY_CROWD).reshape(2, trials)
    return least_epsilon(without, present, "any", _LATE_KEY_DELTA, error)
