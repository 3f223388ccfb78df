"""The attacks on automatic bounds: on what a user spends, and on the profiles, checks and caveats."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any
from unittest import mock

import numpy as np

from benchmarks.audit.attacks import DELTA, EPSILON, FAR, NUMBER, Scaled, faulty
from benchmarks.audit.bounds import Floats, least_epsilon
from benchmarks.audit.stream import audited_spec, releases_of
from stream_dp import Release
from stream_dp.analysis.release_fields import read_content
from stream_dp.privacy.bounding.parts import Kind
from stream_dp.privacy.noise.noisy import Caveat, Noisy
from stream_dp.privacy.noise.sampler import Sampler
from stream_dp.privacy.spending.auto.credit import Purse
from stream_dp.privacy.spending.auto.debits import AutoDebits
from stream_dp.privacy.spending.auto.looks import Looks
from stream_dp.privacy.spending.auto.spending import AutoBounds
from stream_dp.privacy.spending.auto.states import Counters
from stream_dp.privacy.spending.auto.steering.advisor import Advisor
from stream_dp.privacy.spending.auto.terms import STEPS_A_USER
from stream_dp.privacy.spending.state import COUNTERS

CREDIT_TWICE = "credit counted twice"
FORGOTTEN_SPEND = "a spend forgotten"
CARRIED_CREDIT = "credit carried into a new period"
FREE_OPENING = "an opening balance that was not charged"
EXACT_PROFILE = "a profile without noise"
EXACT_CHECK = "a check without noise"
EXACT_CHOICE = "σ chosen from exact data"
EXACT_CAVEAT = "a caveat set from exact data"

METRICS: dict[str, dict[str, Any]] = {
    "automatic, count": {"stats": ["count"]},
    "automatic, variance": {"stats": ["variance"], **NUMBER},
}
_WINDOWS = 6
# Each trial of the looks has a ledger of its own, so there are few, and the claim is small enough for them.
LOOKS_EPSILON = 1.0


def _faults_of_spending() -> dict[str, list[Any]]:
    take, apply, collect, move_on = Purse.take, AutoDebits.apply, AutoBounds.collect, Counters.move_on
    last_credit = [0]

    def taking_twice(purse: Purse, units: int) -> int:
        taken = take(purse, units)
        purse.saved += taken
        return taken

    def forgetting(debits: AutoDebits, record: Any) -> None:
        apply(debits, {"rows": np.where(np.arange(record["rows"].shape[1]) == 1, 0, record["rows"])})

    def noting_credit(counters: Counters, purse: Purse, spent: int) -> None:
        last_credit[0] = purse.credit
        move_on(counters, purse, spent)

    def with_last_credit(spending: AutoBounds, share: Any, mechanism: Any, states: Any, *rest: Any) -> Any:
        states[COUNTERS].credit = last_credit[0]
        return collect(spending, share, mechanism, states, *rest)

    def uncharged(spending: AutoBounds, share: Any, mechanism: Any, states: Any, *rest: Any) -> Any:
        states[COUNTERS].saved += mechanism.opening
        return collect(spending, share, replace(mechanism, opening=0), states, *rest)

    return {
        CREDIT_TWICE: [mock.patch.object(Purse, "take", taking_twice)],
        FORGOTTEN_SPEND: [mock.patch.object(AutoDebits, "apply", forgetting)],
        CARRIED_CREDIT: [
            mock.patch.object(Counters, "move_on", noting_credit),
            mock.patch.object(AutoBounds, "collect", with_last_credit),
        ],
        FREE_OPENING: [mock.patch.object(AutoBounds, "collect", uncharged)],
    }


def _faults_of_looks() -> dict[str, list[Any]]:
    profile, review = Looks.profile, Advisor.review

    def without_noise(method: str) -> Any:
        look = getattr(Looks, method)

        def exact_look(looks: Looks, *args: Any, **more: Any) -> Any:
            with mock.patch.object(looks, "_sampler", Scaled(looks._sampler, 0)):
                return look(looks, *args, **more)

        return mock.patch.object(Looks, method, exact_look)

    def peeking(looks: Looks, yardstick: Any, alone: bool, units: int) -> Sequence[Noisy]:
        profile(looks, yardstick, alone, units)
        return [Noisy(looks._profiles[alone].exact / STEPS_A_USER, 0.01)]

    def judging_exactly(advisor: Advisor, levels: Any) -> Any:
        kept, caveats = review(advisor, levels)
        is_cut = advisor._looks._bounded and advisor._looks._bounded.scaled_down.any()
        return kept, {Kind.COUNT: frozenset([Caveat.CUT])} if is_cut else caveats

    return {
        EXACT_PROFILE: [without_noise("profile")],
        EXACT_CHECK: [without_noise("check")],
        EXACT_CHOICE: [mock.patch.object(Looks, "profile", peeking)],
        EXACT_CAVEAT: [mock.patch.object(Advisor, "review", judging_exactly)],
    }


@contextmanager
def _planted(fault: str) -> Iterator[None]:
    with ExitStack() as stack:
        for patch in (_faults_of_spending() | _faults_of_looks()).get(fault, ()):
            stack.enter_context(patch)
        yield


def _all_as_credit(advisor: Advisor) -> None:
    """Any steering must be safe, so the attacker chooses it: no looks, and so little noise that all credit is spent."""
    advisor._looks.bound(advisor._yardstick, [1e-6] * len(advisor._blocks), advisor._funds._purse.saved, 1)


def _flooded(
    name: str, floods: Sequence[bool], trials: int, error: float, sampler: Sampler, fault: str
) -> tuple[float, float]:
    """A lower bound on ε, and the ε that the ledger counts, for a user who floods some of the first windows.

    Each key is a trial, and half of them have the user. All keys share the public centre and credit, and given those
    their draws are independent.
    """
    budget = {"epsilon": EPSILON["gaussian"], "delta": DELTA, "period": f"{_WINDOWS}d"}
    spec = audited_spec(budget, METRICS[name] | {"bounds": "auto", "keys": {"key": list(range(2 * trials))}})
    users = np.repeat(np.arange(trials), 3)
    flood = users, users, np.full((len(users), int("value" in METRICS[name])), FAR)
    nobody = flood[0][:0], flood[1][:0], flood[2][:0]
    with _planted(fault), mock.patch.multiple(Advisor, bound_users=_all_as_credit, review=lambda *_: (None, {})):
        releases = releases_of(spec, [flood if each else nobody for each in floods], faulty(sampler, fault))
    parts = [part for release in releases for part in read_content(release).parts.values()]
    present, without = np.column_stack([part.value / part.stddev for part in parts]).reshape(2, trials, -1)
    # A fifth of the trials show how far the user moves each number, and are not counted.
    learnt = trials // 5
    weights = present[:learnt].mean(axis=0)
    scores = without[learnt:] @ weights, present[learnt:] @ weights
    return least_epsilon(*scores, "gaussian", DELTA, error), releases[-1].to_dict()["budget"]["epsilon_spent"]


def audit_spending(name: str, trials: int, error: float, sampler: Sampler, fault: str = "") -> float:
    """To set against `EPSILON["gaussian"]`. The user floods a whole period, or only the end of a renewed one."""
    attacks = [True] * _WINDOWS, [False] * (2 * _WINDOWS - 1) + [True]
    return max(_flooded(name, floods, trials, error / 2, sampler, fault)[0] for floods in attacks)


def audit_opening(trials: int, error: float, sampler: Sampler, fault: str = "") -> float:
    """A lower bound on the ε of a period's first release, over the ε that the ledger counts for it."""
    found, counted = _flooded("automatic, count", [True], trials, error, sampler, fault)
    return found / counted


def audit_looks(trials: int, error: float, sampler: Sampler, fault: str = "") -> float:
    """To set against `LOOKS_EPSILON`, from a profile, a check, a caveat or the noise that follows them."""
    spec = audited_spec(
        {"epsilon": LOOKS_EPSILON, "delta": DELTA}, {"stats": ["count"], "bounds": "auto", "keys": {"key": [0]}}
    )
    sent = [np.zeros(100 * (trial >= trials), np.int64) for trial in range(2 * trials)]
    with _planted(fault):
        releases = [releases_of(spec, [(users, users, np.empty((len(users), 0)))], sampler)[0] for users in sent]

    def scores(release: Release) -> tuple[float, ...]:
        bounds = release.bounds or {}
        [histogram] = bounds["profile"]["histograms"]
        # Buckets grow by √2 in length, and the user's length is 100.
        bucket = int(np.ceil(2 * np.log2(100 / histogram["first_length"])))
        noise, is_cut = release.stats["count"]["stddev"], Caveat.CUT in release.caveats
        return histogram["users"][bucket], bounds["checks"][0]["users"], noise, is_cut

    found: Floats = np.array(list(map(scores, releases)), float).T
    return max(least_epsilon(each[:trials], each[trials:], "gaussian", DELTA, error / len(found)) for each in found)
