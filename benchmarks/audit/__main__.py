"""The long privacy audit. It exits with 1 if the real code passes its claim, or a planted fault goes unseen.

python -m benchmarks.audit [--trials N] [--only NAME ...]
"""

from __future__ import annotations

import argparse
import logging
import sys

from benchmarks.audit import attacks, auto, entries, periods, questions
from stream_dp.privacy.noise.sampler import ExactSampler

# The chance that any bound on the real code is too high.
ERROR = 1e-3
GATES = ("count", "users")


def _row(labels: list[str], claim: float, real: float, faulty: list[float], digits: int) -> bool:
    cells = [f"{real:.{digits}f}{'' if real <= claim else ' VIOLATED'}"]
    cells += [f"{bound:.{digits}f}{'' if bound > claim else ' MISSED'}" for bound in faulty]
    print(f"| {' | '.join([*labels, f'{claim:g}', *cells])} |", flush=True)
    return real <= claim < min(faulty)


def _heading(*names: str) -> None:
    print(f"\n| {' | '.join(names)} |\n{'|---' * len(names)}|")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=40_000, help="for each input; planted faults get a quarter")
    names = [*attacks.METRICS, "threshold", "questions", "entries", "periods", "auto"]
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    options = parser.parse_args()
    trials = options.trials
    # `run` would warn that the attacker's events are cut off.
    logging.disable(logging.WARNING)
    if not 1000 <= trials <= 500_000:
        parser.error("--trials must be from 1,000 to 500,000")
    bounds = sum(map(len, (attacks.CASES, GATES, periods.METRICS, questions.METRICS, auto.METRICS))) + 4
    sampler, error, passed = ExactSampler(), ERROR / bounds, []
    print(f"Lower bounds from {trials:,} trials. Those of the real code hold together with {1 - ERROR:.1%} confidence.")

    faults = (attacks.SMALL_NOISE, attacks.NO_CLIPPING, attacks.REPEATED_NOISE)
    _heading("statistic", "noise", "claimed ε", "real code", *faults)
    for name, noise in (case for case in attacks.CASES if case[0] in options.only):
        real = attacks.audit_statistic(name, noise, trials, error, sampler)
        faulty = [attacks.audit_statistic(name, noise, trials // 4, error, sampler, fault) for fault in faults]
        passed.append(_row([name, noise], attacks.EPSILON[noise], real, faulty, 2))

    faults = (attacks.UNCAPPED_KEYS, attacks.UNCAPPED_THRESHOLD)
    _heading("threshold on", "claimed δ", "real code", *faults)
    for stat in GATES if "threshold" in options.only else ():
        real = attacks.audit_threshold(stat, trials, error, sampler)
        faulty = [attacks.audit_threshold(stat, trials // 4, error, sampler, fault) for fault in faults]
        passed.append(_row([stat], attacks.THRESHOLD_DELTA, real, faulty, 4))

    faults = (attacks.SMALL_NOISE, attacks.NO_CLIPPING)
    _heading("from raw rows", "claimed ε", "real code", *faults)
    for name in questions.METRICS if "questions" in options.only else ():
        real = questions.audit_question(name, trials, error, sampler)
        faulty = [questions.audit_question(name, trials // 4, error, sampler, fault) for fault in faults]
        passed.append(_row([name], attacks.EPSILON["gaussian"], real, faulty, 2))

    faults = (attacks.SMALL_NOISE, entries.BY_ARRIVAL, entries.EVICTED)
    _heading("users over time", "claimed ε", "real code", *faults)
    if "entries" in options.only:
        real = entries.audit_entries(trials, error, sampler)
        faulty = [entries.audit_entries(trials // 4, error, sampler, fault) for fault in faults]
        passed.append(_row(["entry"], attacks.EPSILON["gaussian"], real, faulty, 2))

    faults = (attacks.SMALL_NOISE, periods.FORGOTTEN)
    _heading("over a period", "claimed ε", "real code", *faults)
    for name in periods.METRICS if "periods" in options.only else ():
        real = periods.audit_period(name, trials, error, sampler)
        faulty = [periods.audit_period(name, trials // 4, error, sampler, fault) for fault in faults]
        passed.append(_row([name], attacks.EPSILON["gaussian"], real, faulty, 2))

    _heading("a key's age", "claimed ε", "real code", periods.NO_EARLIER_NOISE)
    if "periods" in options.only:
        real, planted = (periods.audit_late_key(trials // 4, error, sampler, f) for f in ("", periods.NO_EARLIER_NOISE))
        passed.append(_row(["running, discovered"], periods.LATE_KEY_EPSILON, real, [planted], 2))

    faults = (attacks.SMALL_NOISE, auto.CREDIT_TWICE, auto.FORGOTTEN_SPEND, auto.CARRIED_CREDIT)
    _heading("automatic bounds", "claimed ε", "real code", *faults)
    for name in auto.METRICS if "auto" in options.only else ():
        real = auto.audit_spending(name, trials, error, sampler)
        faulty = [auto.audit_spending(name, trials // 2, error, sampler, fault) for fault in faults]
        passed.append(_row([name], attacks.EPSILON["gaussian"], real, faulty, 2))

    _heading("their first release", "ε over the ledger's", "real code", auto.FREE_OPENING)
    if "auto" in options.only:
        real, planted = (auto.audit_opening(trials, error, sampler, fault) for fault in ("", auto.FREE_OPENING))
        passed.append(_row(["automatic, count"], 1, real, [planted], 2))

    faults = (auto.EXACT_PROFILE, auto.EXACT_CHECK, auto.EXACT_CHOICE, auto.EXACT_CAVEAT)
    _heading("their looks", "claimed ε", "real code", *faults)
    if "auto" in options.only:
        real, *faulty = (auto.audit_looks(max(trials // 200, 60), error, sampler, fault) for fault in ("", *faults))
        passed.append(_row(["automatic, count"], auto.LOOKS_EPSILON, real, faulty, 2))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
