"""A service that is stopped, or dies, is followed by one that goes on where it was."""

import pytest

from stream_dp.errors import LedgerError, ServiceError, UnavailableError
from stream_dp.privacy.bounding.open_windows import OpenWindows
from tests.support.ledgers import WHOLE, CountingNoise, charges, is_offer, lose_reply, spent
from tests.support.services import events, served_spec


@pytest.mark.parametrize("shards", [1, 2, 5])
def test_a_restart_replays_the_log_with_any_number_of_shards(site, shards):
    with site.serve(shards=2) as served:
        served.send(events(500, at=5) + events(40, at=15))
        site.seconds = 10
        served.releases(1)
        served.until(lambda: len(site.redis.client.keys("*:checkpoint:*")) == 16, "checkpoints")
        served.send(events(7, at=15))
    with site.serve(shards=shards) as served:
        served.send(events(2, at=15))
        site.seconds = 20
        assert served.counts(2) == [500, 49]


def test_a_user_is_bounded_once_across_a_restart_with_other_shards(site):
    spec = served_spec({"m": {"max_events": 3}})
    for shards in (2, 3):
        with site.serve(spec, shards=shards) as served:
            served.send(2 * events(50, at=5))
    site.seconds = 10
    with site.serve(spec) as served:
        assert served.counts(1) == pytest.approx([150], abs=0.01)


def test_after_a_restart_closing_waits_once_for_grace(site):
    spec = served_spec(grace="5s")
    with site.serve(spec):
        pass
    site.seconds = 40
    with site.serve(spec) as served:
        served.look()
        assert served.send(events(3, at=5))["accepted"] == 3
        site.seconds = 45
        assert served.counts(4) == [3, 0, 0, 0]


@pytest.mark.parametrize("moment", ["after the seal", "after the charge"])
def test_a_coordinator_that_dies_as_it_publishes_leaves_one_charge_and_one_release(site, monkeypatch, moment):
    script, when = ("tend_log", lambda a: "seal" in a) if "seal" in moment else ("publish", is_offer)
    with site.serve(sampler=CountingNoise(100)) as served:
        served.send(events(3, at=5))
        lose_reply(monkeypatch, served.ledger.server, script, ServiceError("killed"), when)
        site.seconds = 10
        with pytest.raises(ServiceError, match="killed"):
            served.service.check(90)
    with site.serve(sampler=CountingNoise(200)) as served:
        site.seconds = 20
        assert served.counts(2) == ([203, 201] if "seal" in moment else [103, 200])
    assert (len(charges(site.redis.client)), spent(site.redis.client)) == (2, 2 * WHOLE // 100)


@pytest.mark.parametrize("script", ["lease", "tend_log", "publish", "checkpoint"])
def test_a_lost_reply_to_any_script_changes_no_count(site, monkeypatch, script):
    with site.serve(lease_seconds=1) as served:
        lost = lose_reply(monkeypatch, served.ledger.server, script, UnavailableError("lost"))
        # The request itself may be what tells the ledger that this process takes events.
        served.insist(events(30, at=5) + events(20, at=15), "k")
        site.seconds = 10
        served.until(lambda: lost)
        served.send(events(5, at=15))
        site.seconds = 20
        assert served.counts(2) == [30, 25]


def test_a_retry_after_a_lost_acknowledgement_counts_once(site, monkeypatch):
    with site.serve() as served:
        lose_reply(monkeypatch, served.ledger.server, "append", UnavailableError("lost"))
        with pytest.raises(UnavailableError):
            served.send(events(3, at=5), key="k")
        assert served.send(events(3, at=5), key="k")["accepted"] == 3
        site.seconds = 10
        assert served.counts(1) == [3]


def test_metrics_come_and_go_across_restarts_without_disturbing_the_others(site):
    with site.serve(served_spec({"m": {}, "old": {}})) as served:
        served.send(events(5, at=5))
    with site.serve(served_spec({"m": {}, "new": {}})) as served:
        served.send(events(2, at=5))
        site.seconds = 10
        assert ([release["metric"] for release in served.releases(2)], served.counts()) == (["m", "new"], [7, 2])


def test_a_service_whose_ledger_is_wiped_stops_and_takes_no_events(site):
    with site.serve() as served:
        served.reach("leading")
        site.redis.client.flushall()
        with pytest.raises(LedgerError, match="wiped"):
            served.send(events(1, at=5))
        with pytest.raises(LedgerError, match="wiped"):
            served.service.check()


def test_a_shard_that_fails_halfway_through_some_entries_counts_none_of_them_twice(site, monkeypatch):
    add_table, faults = OpenWindows.add_table, [MemoryError()]

    def fail_once(windows, table):
        add_table(windows, table)
        if faults:
            raise faults.pop()

    monkeypatch.setattr(OpenWindows, "add_table", fail_once)
    with site.serve(served_spec({"m": {"max_events": 3}})) as served:
        served.send(events(50, at=5))
        site.seconds = 10
        assert (served.counts(1), faults) == ([50], [])
