"""Steady senders and subscribers on a real deployment, while its processes are killed, paused and restarted."""

import logging
import random
import threading
import time
from collections import Counter
from contextlib import closing
from dataclasses import dataclass, field

from stream_dp import Client
from stream_dp.store.ledger.ledger import Ledger
from stream_dp.store.redis.connection import Server
from tests.support.chaos_audit import REGIONS, audit_counts, audit_ledger, audit_subscriber, span
from tests.support.chaos_faults import FAULTS, Deployment
from tests.support.ledgers import charges, spent, stored_releases
from tests.support.processes import wait_for
from tests.support.specs import write_spec

log = logging.getLogger(__name__)

# Events have `user`, `time`, `region`, and a `value` from 0 to 9.
METRICS = {
    "regions": {
        "window": "2s",
        "by": ["region"],
        "keys": {"region": REGIONS},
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
_FAULTS_IN_A_ROUND = 8
_LONGEST_GAP = 3
_PATIENCE = 300


@dataclass
class Findings:
    """`recoveries` are the seconds from the end of each round's last fault until closing had caught up."""

    faults: Counter = field(default_factory=Counter)
    accepted: int = 0
    late: int = 0
    releases: int = 0
    seen: int = 0
    recoveries: list = field(default_factory=list)
    problems: list = field(default_factory=list)


class _Traffic:
    """For each service, two senders and a subscriber."""

    def __init__(self, urls, seed):
        self._quiet, self._last = threading.Event(), float("inf")
        self.accepted, self.late, self.seen, self.problems = [], [], [[] for _ in urls], []
        self._senders = [self._start(self._send, url, f"{seed}/{n}") for n, url in enumerate(2 * urls)]
        self._subscribers = [self._start(self._subscribe, *pair) for pair in zip(urls, self.seen, strict=True)]

    def _start(self, work, url, argument):
        def run():
            try:
                with Client(url, retry_for=_PATIENCE) as client:
                    work(client, argument)
            except Exception as error:
                self.problems.append(f"a client gave up: {error!r}")

        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        return thread

    def _send(self, client, seed):
        """A batch has one time and is for one metric, so that its reply tells the fate of every event."""
        draw = random.Random(seed)
        while not self._quiet.wait(0.2):
            # Some batches are sent as their window is being sealed.
            shared = {"time": int(time.time() - draw.choice([0, 0, 0, 3])), "metric": draw.choice(list(METRICS))}
            # Each user sends for a minute, so that some always have a part of their allowance left.
            users = draw.choices(range(40 * shared["time"], 40 * (shared["time"] + 60)), k=draw.randint(1, 100))
            batch = [shared | {"user": u, "region": draw.choice(REGIONS), "value": draw.randrange(10)} for u in users]
            result = client.send("s", batch)
            assert len(batch) in (result.accepted, result.late, result.skipped), result
            if not result.skipped:
                (self.accepted if result.accepted else self.late).extend(batch)

    def _subscribe(self, client, seen):
        for release in client.subscribe("s"):
            seen.append(release.to_dict())
            if release.sequence >= self._last:
                return

    def stop_sending(self):
        self._quiet.set()
        wait_for(lambda: not any(thread.is_alive() for thread in self._senders), _PATIENCE, "the senders")

    def stop_subscribing(self, sequence):
        self._last = sequence
        wait_for(lambda: not any(thread.is_alive() for thread in self._subscribers), _PATIENCE, "the subscribers")


def _schedule(draw, count):
    """Every kind of fault once, and then drawn by weight."""
    kinds = draw.sample(list(FAULTS), len(FAULTS))
    return (kinds + draw.choices(list(FAULTS), [weight for weight, _ in FAULTS.values()], k=count))[:count]


def _catch_up(deployment, ledger):
    """Wait until every metric has released the window of this moment."""
    now, ends, read = time.time(), dict.fromkeys(METRICS, 0), []

    def done():
        deployment.mend()
        read.extend(stored_releases(ledger, after=len(read)))
        ends.update((release["metric"], span(release)[1]) for release in read)
        return min(ends.values()) > now

    wait_for(done, _PATIENCE, "windows to close again")
    return time.time() - now


def run_chaos(folder, faults, seed):
    tables = {name: table | {"where": {"metric": [name]}} for name, table in METRICS.items()}
    spec = write_spec(folder / "chaos.toml", tables, {"grace": "2s"}, _BUDGET)
    draw, findings = random.Random(seed), Findings()
    schedule = [(fault, draw.random(), draw.random(), draw.random()) for fault in _schedule(draw, faults)]
    with Deployment(folder, spec) as deployment, closing(Server(deployment.redises[0].url)) as server:
        traffic = _Traffic([service.url for service in deployment.services], seed)
        ledger = Ledger(server)
        _catch_up(deployment, ledger)
        for first in range(0, faults, _FAULTS_IN_A_ROUND):
            waiting = schedule[first : first + _FAULTS_IN_A_ROUND]
            deadline = time.monotonic() + _PATIENCE
            while waiting:
                assert time.monotonic() < deadline, f"nothing was left to aim {waiting[0][0]!r} at"
                fault, choice, length, gap = drawn = waiting.pop(0)
                time.sleep(gap * _LONGEST_GAP)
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
            *audit_ledger(releases, charges(client), spent(client)),
            *(problem for seen in traffic.seen for problem in audit_subscriber(seen, releases)),
        ]
    findings.faults, findings.releases, findings.seen = deployment.injected, len(releases), sum(map(len, traffic.seen))
    findings.accepted, findings.late = len(traffic.accepted), len(traffic.late)
    return findings
