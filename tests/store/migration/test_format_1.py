"""Data that format 1 stored must open in every later version, and a newer format must be left alone."""

import json
import statistics
from pathlib import Path

import msgpack
import pytest

from stream_dp.errors import LedgerError
from stream_dp.reports.budgets import budget_statuses
from stream_dp.store.ledger.ledger import Ledger
from stream_dp.store.ledger.releases import ReleaseStore
from stream_dp.store.redis.connection import Server
from tests.support.dumps import restore
from tests.support.ledgers import everything
from tests.support.services import START, Site
from tests.support.specs import load_old_spec

FOLDER = Path(__file__).parents[2] / "fixtures" / "format-1"
TOLD = json.loads((FOLDER / "told.json").read_text())


@pytest.fixture
def spec():
    return load_old_spec(FOLDER / "spec.toml")


@pytest.fixture
def site(redis):
    restore(redis.client, json.loads((FOLDER / "stored.json").read_text()))
    site = Site(redis)
    site.seconds = 15
    return site


def plain_statistics(events):
    """By (metric, statistic). No user in the fixture is near a bound."""
    regions = {key: [event for event in events if event["region"] == key] for key in ("eu", "us", "日本")}
    users = [len({event["user"] for event in group}) for group in regions.values()]
    values = [[event["value"] for event in regions[key]] for key in ("eu", "us")]
    return {
        ("listed", "count"): list(map(len, values)),
        ("listed", "users"): users[:2],
        ("listed", "sum"): list(map(sum, values)),
        ("listed", "variance"): list(map(statistics.pvariance, values)),
        ("discovered", "users"): users,
        ("buckets", "histogram"): [sum(e["value"] < 4 for e in events), sum(e["value"] >= 4 for e in events)],
        ("vectors", "sum"): [sum(event["vector"][axis] for event in events) for axis in range(2)],
    }


def test_its_releases_and_its_spend_are_as_they_were(site, spec):
    with site.serve(spec, ingest_only=True) as served:
        assert served.releases() == TOLD["releases"]
        [status] = budget_statuses(served.ledger)
    assert (len(TOLD["releases"]), status["fraction_left"]) == (6, pytest.approx(4 / 6 * 0.9))


def test_its_checkpoints_log_and_receipt_give_the_sums_of_the_events_that_were_sent(site, spec):
    """The same users also send again, and count as new ones unless they are hashed as they were."""
    with site.serve(spec, shards=3) as served:
        assert served.send(TOLD["logged"], key="retried") == TOLD["reply"]
        served.send(TOLD["checkpointed"])
        site.seconds = 30
        releases = served.releases(18)
    sent = 2 * TOLD["checkpointed"] + TOLD["logged"]
    for window in (1, 2):
        stats = {release["metric"]: release["stats"] for release in releases[6 * window : 6 * window + 6]}
        events = [event for event in sent if (event["time"] - START) // 10 == window]
        for (metric, statistic), expected in plain_statistics(events).items():
            found = stats[metric][statistic]["value"]
            found = found[0] if metric in ("buckets", "vectors") else found
            assert found == pytest.approx(expected, abs=0.02), (window, metric, statistic)


def test_its_journals_remember_who_has_used_their_allowance_and_the_running_totals(site, spec):
    """Users u25 to u224 were in the first window."""
    site.seconds = 20
    with site.serve(spec, shards=3) as served:
        counts = {release["metric"]: release["stats"].get("count") for release in served.releases(12)}
    assert counts["allowance"]["value"] == pytest.approx([25], abs=0.02)
    second = [event for event in TOLD["checkpointed"] + TOLD["logged"] if event["time"] < START + 20]
    assert sum(counts["running"]["value"]) == pytest.approx(200 + len(second), abs=0.02)


def test_reading_leaves_it_as_it_is(site):
    before, ledger = everything(site.redis.client), Ledger(Server(site.redis.url))
    budget_statuses(ledger)
    assert list(map(json.loads, ReleaseStore(ledger, "s").all())) == TOLD["releases"]
    assert everything(site.redis.client) == before


@pytest.mark.parametrize("migrated", [[], ["stream-dp:ledger"], ["stream-dp:log:s"]])
def test_serving_migrates_it_from_wherever_a_crash_left_off(site, spec, migrated):
    for key in migrated:
        site.redis.client.hset(key, "format", 2)
    site.seconds = 20
    with site.serve(spec) as served:
        assert served.releases(12)[:6] == TOLD["releases"]
    assert [site.redis.client.hget(key, "format") for key in ("stream-dp:ledger", "stream-dp:log:s")] == [b"3", b"3"]


@pytest.mark.parametrize("key", ["stream-dp:ledger", "stream-dp:log:s"])
def test_a_newer_ledger_or_log_is_refused_untouched(site, spec, key):
    site.redis.client.hset(key, "format", 99)
    before = everything(site.redis.client)
    with pytest.raises(LedgerError, match="Upgrade stream-dp"), site.serve(spec):
        pass
    assert everything(site.redis.client) == before


@pytest.mark.parametrize("part", ["checkpoint", "log entry"])
def test_a_newer_checkpoint_or_log_entry_is_kept_and_nothing_is_published(site, spec, part):
    client, newer = site.redis.client, msgpack.packb({"format": 99})
    if part == "checkpoint":
        key = "stream-dp:stream:s:checkpoint:0"
        client.hset(key, "0", newer)
    else:
        key = "stream-dp:log:s:partition:0"
        client.xadd(key, {"e": newer}, id=f"{client.hincrby('stream-dp:log:s', 'head:0', len(newer))}-0")
    site.seconds = 30
    with site.serve(spec) as served:
        with pytest.raises(LedgerError, match="format 99"):
            served.failure()
        assert served.releases() == TOLD["releases"]
    assert repr(newer) in repr(everything(client)[key.encode()])
