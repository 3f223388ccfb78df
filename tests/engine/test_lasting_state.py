"""A way of spending may declare state that outlives its period. This one keeps its users' debits for life."""

import pytest

from stream_dp.privacy import spending
from stream_dp.privacy.spending.allowance import Allowance
from stream_dp.privacy.spending.state import DEBITS, Carried, Collected, Lifetime, Owner
from tests.privacy.driving import keyed_spec
from tests.support.specs import NoNoise
from tests.support.steered import Steered

EVER = Carried("ever", Owner.SHARDS, Lifetime.METRIC)


def debit_both(states, close):
    close(states[DEBITS].bound)
    return close(states[EVER].bound)


class ForLife(Allowance):
    """A user's allowance is never renewed."""

    carries = (DEBITS, EVER)

    def collect(self, share, mechanism, states, users, sampler):
        return Collected(users.visit(debit_both))


@pytest.mark.parametrize("restart", [False, True])
def test_it_commits_with_each_release_and_is_not_deleted_with_the_period(ledger, redis, monkeypatch, restart):
    monkeypatch.setitem(spending.WAYS, "allowance", ForLife)
    spec = keyed_spec(1, {"period": "2d", "renew": True}, max_windows=3)
    site, counts = Steered(ledger, spec, lambda window: [(user, 0) for user in range(window + 1)], NoNoise()), []
    for window in range(6):
        counts += site.release(window)["stats"]["count"]["value"]
        if restart:
            site.restart()
    # A user comes in each window, and counts in three.
    assert counts == pytest.approx([1, 2, 3, 3, 3, 3], abs=0.02)
    assert redis.client.keys("*:journal:*") == [b"stream-dp:stream:s:journal:m:-1"]
