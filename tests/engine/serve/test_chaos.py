"""A short form of `benchmarks/faults/chaos.py`, and proof that its audit can fail."""

import copy

import pytest

from stream_dp import load_spec
from stream_dp.privacy.noise.sampler import ExactSampler
from tests.support import chaos_auto, chaos_entries, chaos_questions
from tests.support.chaos import run_chaos
from tests.support.chaos_audit import audit_counts, audit_ledger, audit_subscriber
from tests.support.ledgers import charges, spent
from tests.support.services import events
from tests.support.specs import document

pytestmark = pytest.mark.long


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


def test_the_audit_of_questions_notices_a_lost_or_an_unacknowledged_event(site):
    metric = chaos_questions.METRIC | {"max_events": None}
    budget = {"epsilon": 1e9, "period": "100s"}
    spec = load_spec(
        document({chaos_questions.NAME: metric}, {"grace": "0s"}, budget) | {"fields": chaos_questions.FIELDS}
    )
    own = {"metric": chaos_questions.NAME, "region": "asia", "value": 7, "tags": ["a", "c", "a"], "partly_late": False}
    sent = [event | own for event in events(3, at=1) + events(5, at=4)]
    with site.serve(spec) as served:
        served.send(sent)
        site.seconds = 10
        releases = served.releases(5)
    assert chaos_questions.audit_questions(sent, releases) == []
    assert chaos_questions.audit_questions(sent[:-1], releases) != []
    assert chaos_questions.audit_questions([*sent, sent[0] | {"user": "lost"}], releases) != []


def test_the_audit_of_entries_notices_a_lost_or_a_repeated_entry(site):
    spec = load_spec(document({chaos_entries.NAME: chaos_entries.METRIC}, {"grace": "0s"}, {"period": "300s"}))
    sent = [event | {"metric": chaos_entries.NAME, "region": "us"} for event in events(3, at=1) + events(5, at=4)]
    with site.serve(spec) as served:
        served.send(sent)
        site.seconds = 6
        first, second = served.releases(2)
    assert chaos_entries.audit_entries(sent, [first, second]) == []
    # As if the first window's entries were lost, and its three users had entered again.
    all_new = copy.deepcopy(first["stats"])
    all_new["users"]["value"] = [value * 5 / 3 for value in all_new["users"]["value"]]
    assert chaos_entries.audit_entries(sent, [first, second | {"stats": all_new}]) != []


def test_the_audit_of_automatic_bounds_notices_a_lost_or_a_repeated_debit(site):
    budget = {"epsilon": 1e13, "period": "300s"}
    spec = load_spec(document({chaos_auto.AUTOMATIC: chaos_auto.METRIC}, {"grace": "0s"}, budget))
    sent = [event | {"metric": chaos_auto.AUTOMATIC} for event in events(3, at=1) + events(5, at=4)]
    with site.serve(spec, sampler=ExactSampler()) as served:
        served.send(sent)
        site.seconds = 9
        releases, spends = served.releases(3), chaos_auto.journal_spends(served.ledger)
    user, most = max(spends.items(), key=lambda item: item[1])
    for factor, agrees in ((1, True), (0.5, False), (1.5, False)):
        assert (chaos_auto.audit_automatic(sent, releases, spends | {user: most * factor}, 1e13) == []) == agrees
