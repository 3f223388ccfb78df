"""Releases that go to the ledger in groups are those that would have gone one by one."""

import json

import numpy as np
import pytest

from stream_dp.engine.release import Releaser
from stream_dp.errors import LeaseError
from stream_dp.privacy.bounding.totals import Totals
from stream_dp.privacy.schedule import in_release_order
from stream_dp.store.ledger.ledger import Ledger
from tests.support.ledgers import CountingNoise, Term, charges, spent, stored_releases
from tests.support.specs import NoNoise, make_spec

HOURS = {"m": range(100)}
HOURLY = make_spec(window="1h", share=0.5, budget={"name": "shared"})


class Windows:
    """Shards that give each window's number as its count, and call `meanwhile` first."""

    def __init__(self, meanwhile=lambda window: None):
        self._meanwhile = meanwhile

    def totals(self, metric, window):
        self._meanwhile(window)
        return [Totals(np.full((1, 1), window * 2**20))]


def in_groups(term, windows, shards):
    releaser, waiting = Releaser(term.accountant, NoNoise()), list(in_release_order(term.registration.spec, windows))
    while waiting:
        outcomes = releaser.release(waiting[:64], shards)
        del waiting[: len(outcomes)]
        yield from outcomes


def test_groups_leave_the_same_releases_and_charges_across_periods_and_past_the_end_of_a_share(redis, ledger):
    metrics = {"a": {"window": "1h"}, "b": {"window": "3h", "epsilon": 0.1, "delta": 1e-8}}
    spec = make_spec(metrics, budget={"period": "2d", "renew": True, "composition": "basic"})
    windows = {"a": range(120), "b": range(40)}
    grouped = [json.loads(each.document) for each in in_groups(Term(ledger, spec), windows, Windows())]
    assert {each["status"] for each in grouped} == {"published", "withheld"}
    assert stored_releases(ledger) == grouped
    charged = charges(redis.client)

    redis.client.flushall()
    alone, shards = Term(Ledger(ledger.server), spec, NoNoise()), Windows()
    expected = [alone.releaser.release([each], shards)[0] for each in in_release_order(spec, windows)]
    assert (grouped, charged) == ([json.loads(each.document) for each in expected], charges(redis.client))


def test_nothing_is_shown_before_it_is_charged(redis, ledger):
    for outcome in in_groups(Term(ledger, HOURLY), HOURS, Windows()):
        sequence = json.loads(outcome.document)["sequence"]
        assert redis.client.xlen("stream-dp:budget:shared:charges") >= sequence


def test_a_charge_by_another_stream_within_a_group_loses_no_window_and_misstates_no_spend(redis, ledger):
    term = Term(ledger, HOURLY)
    other = Term(ledger, make_spec(share=0.5, stream={"name": "other"}, budget={"name": "shared"}))
    shards = Windows(lambda window: window in (10, 70) and other.release(window // 10))
    found = [json.loads(each.document) for each in in_groups(term, HOURS, shards)]
    assert [each["stats"]["count"]["value"] for each in found] == [[window] for window in range(100)]
    assert stored_releases(ledger) == found
    # 100 of 240 windows of one half, and 2 of 10 of the other.
    assert spent(redis.client, "shared") / 10**12 == pytest.approx(100 / 480 + 2 / 20)
    assert found[-1]["budget"]["fraction_left"] == pytest.approx(1 - 100 / 480 - 2 / 20)


def test_a_window_that_has_a_release_keeps_it(ledger):
    term = Term(ledger, HOURLY, CountingNoise(1000))
    first = term.outcome(5)
    outcomes = list(in_groups(term, HOURS, Windows()))
    assert (outcomes[5].document, [each.fresh for each in outcomes].count(False)) == (first.document, 1)
    assert len(stored_releases(ledger)) == 100


def test_a_group_that_has_lost_the_lease_shows_and_charges_nothing(redis, ledger):
    outcomes = in_groups(Term(ledger, HOURLY), HOURS, Windows(lambda window: window == 10 and Term(ledger, HOURLY)))
    with pytest.raises(LeaseError):
        next(outcomes)
    assert spent(redis.client, "shared") == 0
