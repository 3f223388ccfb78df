"""A short form of `benchmarks/chaos.py`, and proof that its audit can fail."""

import copy

import pytest

from tests.support.chaos import run_chaos
from tests.support.chaos_audit import audit_counts, audit_ledger, audit_subscriber
from tests.support.ledgers import charges, spent
from tests.support.services import events


def test_one_fault_of_each_kind_loses_nothing_and_repeats_nothing(tmp_path):
    findings = run_chaos(tmp_path, faults=9, seed=1)
    assert findings.problems == []
    assert len(findings.faults) == 9


SLIPS = {
    "a lost event": lambda run: run["events"].append(run["events"][0]),
    "an event counted twice": lambda run: run["events"].pop(),
    "a window published twice": lambda run: run["releases"].append(run["releases"][-1] | {"sequence": 3}),
    "a window never published": lambda run: run["events"].append(run["events"][0] | {"time": 2e9}),
    "a release without a charge": lambda run: run["charges"].pop(),
    "a charge without a release": lambda run: run.update(spent=run["spent"] + 1),
    "a release that changed": lambda run: run["seen"][0]["stats"]["count"].update(value=[0]),
    "a gap in a subscription": lambda run: run["seen"].pop(0),
}


def audit(run):
    return (
        audit_counts({"m": {"stats": ["count"]}}, run["events"], run["releases"])
        + audit_ledger(run["releases"], run["charges"], run["spent"])
        + audit_subscriber(run["seen"], run["releases"])
    )


@pytest.mark.parametrize("slip", SLIPS)
def test_the_audit_notices(site, slip):
    sent = [event | {"metric": "m"} for event in events(3, at=5) + events(2, at=15)]
    with site.serve() as served:
        served.send(sent)
        site.seconds = 20
        releases, client = served.releases(2), site.redis.client
    run = {"events": sent, "releases": releases, "seen": copy.deepcopy(releases)}
    run |= {"charges": charges(client), "spent": spent(client)}
    assert audit(run) == []
    SLIPS[slip](run)
    assert audit(run) != []
