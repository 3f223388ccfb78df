"""The attacks on `bounds = "auto"`: on what a user spends over a period, and on the profile that sets the noise."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import numpy as np

from benchmarks.audit.attacks import DELTA, EPSILON, FAR, NUMBER, Scaled, faulty
from benchmarks.audit.bounds import Floats, least_epsilon
from benchmarks.audit.stream import audited_spec, releases_of
from stream_dp import Release
from stream_dp.analysis.release_fields import read_content
from stream_dp.privacy.noise.noisy import Noisy
from stream_dp.privacy.noise.sampler import Sampler
from stream_dp.privacy.spending.auto.advisor import Advisor
from stream_dp.privacy.spending.auto.credit import Counters, Profile
from stream_dp.privacy.spending.auto.debits import AutoDebits

CREDIT_TWICE = "credit counted twice"
FORGOTTEN_SPEND = "a spend forgotten"
EXACT_PROFILE = "a profile without noise"
EXACT_CHOICE = "σ chosen from exact data"

METRICS: dict[str, dict[str, Any]] = {
    "automatic, count": {"stats": ["count"]},
    "automatic, variance": {"stats": ["variance"], **NUMBER},
}
_WINDOWS = 6
# Each trial of the profile is a period of its own, so there are few, and the claim is small enough for them.
PROFILE_EPSILON = 1.0


@contextmanager
def _planted(fault: str) -> Iterator[None]:
    credit, apply, drawn, read = Counters.credit_the_rest, AutoDebits.apply, Profile.drawn, Advisor.read_profile
    seen = []

    def credit_twice(counters: Counters) -> None:
        counters.undivided *= 2
        credit(counters)

    def forgetting(debits: AutoDebits, record: Any) -> None:
        apply(debits, {"rows": np.where(np.arange(record["rows"].shape[1]) == 1, 0, record["rows"])})

    def without_noise(exact: Any, rule: Any, units: int, sampler: Sampler) -> Profile:
        return drawn(exact, rule, units, Scaled(sampler, 0))

    def peeking(exact: Any, *rest: Any) -> Profile:
        seen.append(exact)
        return drawn(exact, *rest)

    def reading_exact(advisor: Advisor, _: Noisy, windows: int) -> None:
        read(advisor, Noisy(seen[-1].astype(float), 0.01), windows)

    patches = {
        CREDIT_TWICE: [mock.patch.object(Counters, "credit_the_rest", credit_twice)],
        FORGOTTEN_SPEND: [mock.patch.object(AutoDebits, "apply", forgetting)],
        EXACT_PROFILE: [mock.patch.object(Profile, "drawn", without_noise)],
        EXACT_CHOICE: [
            mock.patch.object(Profile, "drawn", peeking),
            mock.patch.object(Advisor, "read_profile", reading_exact),
        ],
    }
    with ExitStack() as stack:
        for patch in patches.get(fault, ()):
            stack.enter_context(patch)
        yield


def audit_spending(name: str, trials: int, error: float, sampler: Sampler, fault: str = "") -> float:
    """A lower bound on ε, to set against `EPSILON["gaussian"]`. Each key is a trial, and half of them have the user.

    Any noise must be safe, so the attacker chooses it: so little that the user spends all their credit. All keys
    share the public centre and credit, and given those their draws are independent.
    """
    budget = {"epsilon": EPSILON["gaussian"], "delta": DELTA, "period": f"{_WINDOWS}d"}
    spec = audited_spec(budget, METRICS[name] | {"bounds": "auto", "keys": {"key": list(range(2 * trials))}})
    users = np.repeat(np.arange(trials), 3)
    flood = users, users, np.full((len(users), int("value" in METRICS[name])), FAR)
    nobody = flood[0][:0], flood[1][:0], flood[2][:0]

    def little_noise(advisor: Advisor, mechanism: Any, credit: int) -> tuple[list[float], None]:
        return [1e-6] * mechanism.parts, None

    bounds = []
    for windows in ([flood] * _WINDOWS, [nobody] * (_WINDOWS - 1) + [flood]):
        with _planted(fault), mock.patch.object(Advisor, "choose_noise", little_noise):
            releases = releases_of(spec, windows, faulty(sampler, fault))
        parts = [part for release in releases for part in read_content(release).parts.values()]
        present, without = np.column_stack([part.value / part.stddev for part in parts]).reshape(2, trials, -1)
        # A fifth of the trials show how far the user moves each number, and are not counted.
        learnt = trials // 5
        weights = present[:learnt].mean(axis=0)
        scores = without[learnt:] @ weights, present[learnt:] @ weights
        bounds.append(least_epsilon(*scores, "gaussian", DELTA, error / 2))
    return max(bounds)


def audit_profile(trials: int, error: float, sampler: Sampler, fault: str = "") -> float:
    """A lower bound on ε, to set against `PROFILE_EPSILON`, from a profile or from the noise that follows it."""
    spec = audited_spec(
        {"epsilon": PROFILE_EPSILON, "delta": DELTA}, {"stats": ["count"], "bounds": "auto", "keys": {"key": [0]}}
    )
    sent = [np.zeros(100 * (window >= trials), np.int64) for window in range(2 * trials)]
    with _planted(fault):
        releases = releases_of(spec, [(users, users, np.empty((len(users), 0))) for users in sent], sampler)

    def scores(release: Release) -> tuple[float, float]:
        [histogram] = (release.bounds or {})["profile"]["histograms"]
        # Buckets grow by √2 in length, and the user's length is 100.
        bucket = int(np.ceil(2 * np.log2(100 / histogram["first_length"])))
        return histogram["users"][bucket], release.stats["count"]["stddev"]

    found: Floats = np.array(list(map(scores, releases)), float).T
    return max(least_epsilon(each[:trials], each[trials:], "gaussian", DELTA, error / 2) for each in found)
