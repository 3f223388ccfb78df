"""The event log on other Redis servers than the ledger's."""

import shutil

import pytest

from stream_dp.errors import LedgerError, UnavailableError, UsageError
from stream_dp.store.ledger.ledger import SupersededError
from tests.support.ledgers import everything
from tests.support.processes import RedisProcess
from tests.support.services import events


@pytest.fixture
def one(tmp_path):
    with RedisProcess(tmp_path / "one") as process:
        yield process


@pytest.fixture
def two(tmp_path):
    with RedisProcess(tmp_path / "two") as process:
        yield process


def accepted_by(redis):
    return int(redis.client.hget("stream-dp:log:s", "rows:accepted") or 0)


def send_twenty_batches(served):
    return [served.send(events(100, at=5), key=f"k{batch}") for batch in range(20)]


def test_each_batch_lies_whole_on_one_log_and_the_release_counts_all(site, one, two):
    with site.serve(logs=[one.url, two.url]) as served:
        send_twenty_batches(served)
        served.send(events(100, at=5))
        served.send(events(100, at=5))
        assert [accepted_by(redis) % 100 for redis in (one, two)] == [0, 0]
        assert min(accepted_by(one), accepted_by(two)) > 0
    assert site.redis.client.keys("stream-dp:log:*") == []
    with site.serve(logs=[two.url, one.url]) as served:
        send_twenty_batches(served)
        site.seconds = 10
        assert served.counts(1) == [2200]
        served.until(lambda: served.backlog() < 2200, "both logs to be trimmed")


def test_a_retry_counts_once_though_a_log_was_added_in_between(site, one):
    with site.serve() as served:
        send_twenty_batches(served)
    with site.serve(logs=[site.redis.url, one.url]) as served:
        send_twenty_batches(served)
        site.seconds = 10
        assert served.counts(1) == [2000]


def test_an_added_log_takes_no_event_for_a_window_that_is_sealed_elsewhere(site, one, two):
    with site.serve(logs=[one.url], ingest_only=True) as old:
        one.client.hset("stream-dp:log:s", "open:m", 1)
        with site.serve(logs=[one.url, two.url], ingest_only=True) as new:
            assert [new.send(events(1, at=5))["late"] for _ in range(2)] == [1, 1]
        with pytest.raises(SupersededError):
            old.send(events(1, at=15))


def test_a_log_that_is_left_out_is_refused_until_its_loss_is_accepted(site, one, two):
    with site.serve(logs=[one.url, two.url]) as served:
        served.send(events(5, at=5))
        served.send(events(3, at=5))
    with pytest.raises(UsageError, match=r"1 of the 2 event logs.*--forget-logs"), site.serve(logs=[one.url]):
        pass
    with site.serve(logs=[one.url], forget_logs=True) as served:
        site.seconds = 10
        assert served.counts(1) == [accepted_by(one)]


def test_no_window_closes_while_one_of_its_logs_is_away(site, one, two):
    with site.serve(logs=[one.url, two.url]) as served:
        send_twenty_batches(served)
        two.kill()
        site.seconds = 10
        served.reach("waiting for Redis")
        assert served.releases() == []
        with pytest.raises(UnavailableError):
            send_twenty_batches(served)
        two.start()
        assert served.counts(1) == [2000]


def test_a_wiped_log_stops_the_service_before_it_publishes(site, one):
    with site.serve(logs=[one.url]) as served:
        served.send(events(5, at=5))
        one.client.flushall()
        site.seconds = 10
        with pytest.raises(LedgerError, match="wiped or rolled back"):
            served.failure()
    assert not site.redis.client.exists("stream-dp:stream:s:releases")


def test_a_log_that_is_rolled_back_behind_its_readers_stops_the_service_at_once(site, one, tmp_path):
    """New entries would take the offsets of those already read, and be passed over."""
    with site.serve(logs=[one.url]) as served:
        shutil.copytree(one.folder, tmp_path / "backup")
        served.send(events(100, at=5))
        served.until(lambda: b'"cells": 0' not in (site.redis.client.get("stream-dp:stream:s:shards") or b'"cells": 0'))
        one.kill()
        shutil.copytree(tmp_path / "backup", one.folder, dirs_exist_ok=True)
        one.start()
        with pytest.raises(LedgerError, match="wiped or rolled back"):
            served.failure()


def test_a_log_that_could_forget_is_refused_at_the_start_and_after_an_outage(site, one):
    with site.serve(logs=[one.url]) as served:
        served.reach("leading")
        one.kill()
        site.seconds = 10
        served.reach("waiting for Redis")
        one.settings["appendfsync"] = "no"
        one.start()
        with pytest.raises(LedgerError, match="appendfsync no"):
            served.failure()
    with pytest.raises(LedgerError, match="appendfsync no"), site.serve(logs=[one.url]):
        pass


def test_a_log_of_another_ledger_is_refused_untouched(site, one, two):
    with site.serve(logs=[one.url], ingest_only=True) as served:
        served.send(events(5, at=5))
    site.redis, before = two, everything(one.client)
    with pytest.raises(LedgerError, match="another ledger"), site.serve(logs=[one.url]):
        pass
    assert everything(one.client) == before


def test_no_window_is_opened_that_the_ledger_has_not_been_told_of(site, one):
    with site.serve(logs=[one.url], ingest_only=True) as served:
        served.send(events(3, at=5))
        site.redis.kill()
        site.seconds = 11
        with pytest.raises(UnavailableError):
            served.send(events(4, at=311))
        site.redis.start()
        assert (served.insist(events(4, at=311), "k")["accepted"], accepted_by(one)) == (4, 7)
