"""Steady senders and subscribers on a real deployment, while its processes are killed, paused and restarted."""

import logging
import os
import random
import time
from collections import Counter
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import tomlkit

from stream_dp.reports.verification import verify_budget
from stream_dp.store.ledger.ledger import Ledger
from stream_dp.store.redis.connection import Server
from tests.support import chaos_auto, chaos_entries, chaos_questions
from tests.support.chaos_audit import REGIONS, audit_counts, audit_ledger, audit_subscriber, span
from tests.support.chaos_faults import Deployment
from tests.support.chaos_traffic import PATIENCE, Traffic
from tests.support.ledgers import charges, spent, stored_releases
from tests.support.processes import wait_for
from tests.support.specs import write_spec

log = logging.getLogger(__name__)

# Events have `user`, `time`, `region`, and a `value` from 0 to 9.
METRICS = {
    "regions": {
        "window": "2s",
        "by": ["region"],
        # The unused keys make releases large enough to move to files within a short run.
        "keys": {"region": REGIONS + [f"unused {n}" for n in range(1200)]},
        "value": "value",
        "range": [0, 10],
        "stats": ["count", "users", "sum"],
        "max_keys": 3,
        "max_events": 50,
    },
    "total": {"window": "5s", "stats": ["count"], "max_events": 50},
    # Many users reach these two bounds, so a debit that is repeated or forgotten changes a count.
    "allowance": {"window": "3s", "stats": ["count"], "max_windows": 2},
    "running": {"window": "4s", "stats": ["count"], "cumulative": True, "max_events": 3},
}
# The noise is real, and so small that every figure rounds to the exact one.
_BUDGET = {"epsilon": 1e13, "period": "2h", "start": None}
_FAULTS_IN_A_ROUND = 9
_LONGEST_GAP = 3


@dataclass
class Findings:
    """`recoveries` are the seconds from the end of each round's last fault until closing had caught up.

    `files` are those that were seen in the storage at any time.
    """

    faults: Counter = field(default_factory=Counter)
    accepted: int = 0
    late: int = 0
    releases: int = 0
    seen: int = 0
    files: set = field(default_factory=set)
    recoveries: list = field(default_factory=list)
    problems: list = field(default_factory=list)

    def files_by_kind(self):
        return {
            kind: sum(f"{kind}/" in name for name in self.files) for kind in ("releases", "checkpoints", "journals")
        }


def _schedule(draw, weights, count):
    """Every kind of fault once, and then drawn by weight."""
    kinds = draw.sample(list(weights), len(weights))
    return (kinds + draw.choices(list(weights), list(weights.values()), k=count))[:count]


def _catch_up(deployment, ledger):
    """Wait until every metric has released the window of this moment."""
    names = [*METRICS, chaos_questions.NAME, chaos_auto.AUTOMATIC, chaos_entries.NAME]
    now, ends, read = time.time(), dict.fromkeys(names, 0), []

    def done():
        deployment.mend()
        read.extend(stored_releases(ledger, after=len(read)))
        ends.update((release["metric"], span(release)[1]) for release in read)
        return min(ends.values()) > now

    wait_for(done, PATIENCE, "windows to close again")
    return time.time() - now


def _files_in(storage):
    folders = os.walk(storage)
    return [
        str(Path(path, name).relative_to(storage)) for path, _, names in folders for name in names if name != "mark"
    ]


def _audit_storage(storage, findings):
    """Each kind of file was used, and replaced checkpoints have gone. A kill may leave one more of a partition's."""
    findings.files.update(left := _files_in(storage))
    problems = [
        f"no {kind} went to storage, so nothing is shown" for kind, n in findings.files_by_kind().items() if not n
    ]
    checkpoints = Counter(Path(name).parent for name in left if "checkpoints/" in name)
    return problems + [f"{count} checkpoints are left in {path}" for path, count in checkpoints.items() if count > 2]


def run_chaos(folder, faults, seed, kind=Deployment):
    """`kind` is the class of the deployment, which knows its own faults."""
    plain = METRICS | {chaos_auto.AUTOMATIC: chaos_auto.METRIC, chaos_entries.NAME: chaos_entries.METRIC}
    tables = {name: table | {"where": {"metric": [name]}} for name, table in plain.items()}
    tables[chaos_questions.NAME] = chaos_questions.METRIC
    spec = write_spec(folder / "chaos.toml", tables, {"grace": "2s"}, _BUDGET)
    spec.write_text(spec.read_text() + tomlkit.dumps({"fields": chaos_questions.FIELDS}))
    draw, findings = random.Random(seed), Findings()
    schedule = [(fault, draw.random(), draw.random(), draw.random()) for fault in _schedule(draw, kind.WEIGHTS, faults)]
    with kind(folder, spec) as deployment, closing(Server(deployment.redises[0].url)) as server:
        traffic = Traffic(deployment.urls, deployment.token, tables, seed)
        ledger = Ledger(server)
        _catch_up(deployment, ledger)
        for first in range(0, faults, _FAULTS_IN_A_ROUND):
            waiting = schedule[first : first + _FAULTS_IN_A_ROUND]
            deadline = time.monotonic() + PATIENCE
            while waiting:
                assert time.monotonic() < deadline, f"nothing was left to aim {waiting[0][0]!r} at"
                fault, choice, length, gap = drawn = waiting.pop(0)
                time.sleep(gap * _LONGEST_GAP)
                findings.files.update(_files_in(deployment.storage))
                if deployment.inject(fault, choice, length):
                    log.info("fault %d: %s", deployment.injected.total(), fault)
                else:
                    waiting.append(drawn)
            deployment.mend()
            if first + _FAULTS_IN_A_ROUND >= faults:
                traffic.stop_sending()
            findings.recoveries.append(_catch_up(deployment, ledger))
            log.info("caught up after %.1f s", findings.recoveries[-1])
        traffic.stop_subscribing(len(stored_releases(ledger)))
        for service in deployment.services:
            service.kill()

        releases, client = stored_releases(ledger), deployment.redises[0].client
        findings.problems = [
            *deployment.problems,
            *traffic.problems,
            *audit_counts(METRICS, traffic.accepted, releases),
            *chaos_questions.audit_questions(traffic.accepted, releases),
            *chaos_entries.audit_entries(traffic.accepted, releases),
            *chaos_auto.audit_automatic(
                traffic.accepted, releases, chaos_auto.journal_spends(ledger), _BUDGET["epsilon"]
            ),
            *audit_ledger(releases, charges(client), spent(client)),
            *verify_budget(ledger, "s")["problems"],
            *_audit_storage(deployment.storage, findings),
            *(problem for seen in traffic.seen for problem in audit_subscriber(seen, releases)),
        ]
    findings.faults, findings.releases, findings.seen = deployment.injected, len(releases), sum(map(len, traffic.seen))
    findings.accepted, findings.late = len(traffic.accepted), len(traffic.late)
    return findings
