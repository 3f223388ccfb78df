"""What Redis and the shards hold stays bounded, and senders are refused rather than events dropped."""

from contextlib import suppress

import msgpack
import pytest

from stream_dp.engine.limits import Limits
from stream_dp.engine.memory.limit import MemoryLimit
from stream_dp.engine.serve.log_shard import ShardStatus
from stream_dp.engine.serve.log_shards import LogShards
from stream_dp.errors import BacklogError, UnavailableError
from stream_dp.store.log import checkpoints
from stream_dp.store.log.envelope import unpack_entry
from stream_dp.store.log.opening import recorded_shards
from tests.support.ledgers import lose_reply
from tests.support.services import events, served_spec

# A user's hash.
EVENT_BYTES = 8


def stored_windows(client):
    found = set()
    for key in client.keys("stream-dp:stream:s:checkpoint:*[0-9]"):
        if b"staged" not in key:
            fields = client.hgetall(key)
            data = b"".join(fields[b"%d" % chunk] for chunk in range(int(fields[b"chunks"])))
            found |= {window for _, window, *_ in msgpack.unpackb(data)["windows"]}
    return found


def holds(client, user):
    entries = [fields for key in client.keys("*:partition:*") for _, fields in client.xrange(key)]
    entries += map(client.hgetall, client.keys("*:checkpoint:*"))
    return any(user in value for fields in entries for value in fields.values())


def working_bytes(client):
    keys = client.keys("*:partition:*") + client.keys("*:checkpoint:*")
    return sum(client.memory_usage(key, samples=0) or 0 for key in keys)


def test_a_released_window_leaves_no_event_and_no_user_in_redis(site):
    with site.serve() as served:
        served.send(events(2000, at=5))
        partition = site.redis.client.xrange("stream-dp:log:s:partition:0")[0][1][b"e"]
        user = next(unpack_entry(partition)).user[:1].tobytes()
        served.send(events(2000, at=15, first=2000))
        assert holds(site.redis.client, user)
        site.seconds = 10
        served.until(lambda: not holds(site.redis.client, user), "the user to be deleted")
        served.until(lambda: stored_windows(site.redis.client) == {1}, "only the open window to be stored")
        site.seconds = 20
        assert served.counts(2) == [2000, 2000]


def test_memory_does_not_grow_with_the_number_of_windows(site):
    with site.serve() as served:
        for window in range(20):
            served.send(events(5000, at=10 * window, first=5000 * window))
            site.seconds += 10
            served.releases(window + 1)
        assert served.counts() == [5000] * 20
        served.until(lambda: working_bytes(site.redis.client) < 5000 * EVENT_BYTES, "less than one window's events")


def test_within_one_long_window_the_log_is_folded_into_checkpoints(site, monkeypatch):
    monkeypatch.setattr(checkpoints, "CHUNK_BYTES", 500)
    limits = Limits(backlog_bytes=200_000)
    with site.serve(limits=limits) as served:
        for batch in range(30):
            served.insist(5 * events(1000, at=5), f"k{batch}")
        assert served.backlog() < limits.backlog_bytes < 30 * 5000 * EVENT_BYTES / 5
    site.seconds = 10
    with site.serve(shards=3) as served:
        assert served.counts(1) == [150_000]


def test_an_idle_stream_does_not_pile_up_seals(site):
    with site.serve(limits=Limits(backlog_bytes=3200)) as served:
        site.seconds = 100
        served.releases(10)
        site.seconds = 200
        served.releases(20)
        served.until(lambda: served.backlog() <= 3200, "the seals to be trimmed")


def test_a_batch_that_would_pass_the_backlog_limit_gets_429_until_the_shards_catch_up(site):
    limits = Limits(backlog_bytes=12_000)
    with site.serve(limits=limits, ingest_only=True) as served, served.http() as post:
        first, refused = post(events(1000, at=5), "a"), post(events(700, at=5, first=1000), "b")
        assert (first.status_code, refused.status_code) == (200, 429)
        assert int(refused.headers["Retry-After"]) >= 1
        assert served.backlog() < limits.backlog_bytes
        assert post(events(1000, at=5), "a").json() == first.json()
        with site.serve(limits=limits) as closing:
            closing.until(lambda: post(events(700, at=5, first=1000), "b").status_code == 200)
            site.seconds = 10
            assert closing.counts(1) == [1700]


def test_a_batch_larger_than_the_whole_backlog_gets_413_and_leaves_nothing(site):
    with site.serve(limits=Limits(backlog_bytes=12_000), ingest_only=True) as served, served.http() as post:
        before, refused = served.backlog(), post(events(2000, at=5), "a")
        assert (refused.status_code, "--max-backlog" in refused.text) == (413, True)
        assert served.backlog() == before


def status(cells=0, lag=0):
    return ShardStatus(cells, lag, held_bytes=0, free_bytes=2**30, room_bytes=2**30, weighed=())


def is_marked_full(site):
    return site.redis.client.hget("stream-dp:log:s", "full") == b"1"


def test_a_shard_at_its_limit_of_cells_refuses_senders_until_a_window_closes_and_drops_nothing(site):
    with site.serve(limits=Limits(cells=100)) as served:
        served.send(events(1000, at=5))
        served.until(lambda: is_marked_full(site))
        with pytest.raises(BacklogError, match="cells"):
            served.send(events(1, at=5))
        site.seconds = 10
        served.insist(events(3, at=15), "k")
        site.seconds = 20
        assert served.counts(2) == [1000, 3]


@pytest.mark.parametrize(("users", "key_bytes"), [(12_000, 1), (600, 500)])
def test_cells_or_long_keys_that_fill_the_memory_refuse_senders_until_a_window_closes(
    site, monkeypatch, users, key_bytes
):
    monkeypatch.setattr(MemoryLimit, "bytes_a_shard", lambda limit: 200_000)
    spec = served_spec({"m": {"by": ["k"], "discover": True, "totals": [[]]}})

    def rows(count, at):
        return [row | {"k": row["user"].ljust(key_bytes, "k") if key_bytes > 1 else "k"} for row in events(count, at)]

    with site.serve(spec) as served:
        waiting, accepted = rows(users, at=5), 0
        while not is_marked_full(site):
            assert accepted < users
            with suppress(BacklogError):
                accepted += served.send(waiting[accepted : accepted + users // 20])["accepted"]
        with pytest.raises(BacklogError, match="--memory"):
            served.send(rows(1, at=5))
        site.seconds = 10
        served.insist(rows(3, at=15), "k")
        site.seconds = 20
        assert [each["totals"][0]["stats"]["count"]["value"] for each in served.releases(2)] == [[accepted], [3]]


@pytest.mark.parametrize("shards_started", [False, True])
def test_while_no_shard_reads_the_log_takes_only_what_would_fit_in_memory(site, monkeypatch, shards_started):
    monkeypatch.setattr(MemoryLimit, "bytes_a_shard", lambda limit: 400_000)
    with monkeypatch.context() as patch:
        if not shards_started:
            patch.setattr(LogShards, "ask", lambda *_: [status()])
        with site.serve() as served:
            served.reach("leading")
    accepted = 0
    with site.serve(ingest_only=True) as served, served.http() as post:
        while (reply := post(events(1000, at=5, first=accepted), str(accepted))).status_code == 200:
            accepted += 1000
            # Two shards have 200,000 bytes each for open windows, and a cell takes over 32.
            assert accepted <= 400_000 // 32
        assert (reply.status_code, "--memory" in reply.text, accepted >= 5000) == (429, True, True)
    site.seconds = 10
    with site.serve() as served:
        served.insist(events(1, at=15), "k")
        assert served.counts(1) == [accepted]


def test_a_batch_that_alone_could_overfill_the_memory_gets_413_and_is_taken_in_parts(site, monkeypatch):
    monkeypatch.setattr(MemoryLimit, "bytes_a_shard", lambda limit: 400_000)
    with site.serve(served_spec({f"m{number}": {} for number in range(10)})) as served, served.http() as post:
        served.reach("leading")
        refused = post(events(2000, at=5), "a")
        assert (refused.status_code, "--memory" in refused.text) == (413, True)
        served.insist(events(200, at=5), "b")
        site.seconds = 10
        assert served.counts(10) == [200] * 10


def test_the_totals_of_discovered_keys_count_once_however_many_partitions_have_them(site, monkeypatch):
    """A key's buckets take 8 kB, and a shard's open windows may take 100 MB. Those of 4,000 keys take a third of it."""
    monkeypatch.setattr(MemoryLimit, "bytes_a_shard", lambda limit: 200_000_000)
    metric = {"by": ["k"], "discover": True, "value": "x", "range": [0, 9], "stats": ["p50"], "buckets": 1000}

    def rows(first, keys):
        return [row | {"k": (first + i) % keys, "x": 1} for i, row in enumerate(events(10_000, at=5, first=first))]

    with site.serve(served_spec({"m": metric})) as served:
        for first in range(0, 60_000, 10_000):
            served.insist(rows(first, keys=4000), str(first))
        served.until(
            lambda: sum(each["cells"] for each in recorded_shards(served.ledger, served.stream.registration)) > 60_000
        )
        assert not is_marked_full(site)
        accepted = 0
        while not is_marked_full(site):
            assert accepted < 100_000
            with suppress(BacklogError):
                accepted += served.send(rows(accepted, keys=10**9))["accepted"]


def test_events_that_make_no_new_cells_are_taken_without_end(site, monkeypatch):
    monkeypatch.setattr(MemoryLimit, "bytes_a_shard", lambda limit: 400_000)
    with site.serve() as served:
        for batch in range(12):
            served.insist(5 * events(500, at=5), str(batch))
        site.seconds = 10
        assert served.counts(1) == [30_000]


def test_senders_are_let_in_again_even_if_the_reply_to_shutting_them_out_was_lost(site, monkeypatch):
    with site.serve(limits=Limits(cells=100)) as served:
        served.reach("leading")
        moment = [[status(cells=100)]]
        lost = lose_reply(monkeypatch, served.ledger.server, "tend_log", UnavailableError("lost"), lambda a: a[-1] == 1)
        monkeypatch.setattr(LogShards, "ask", lambda *_: moment.pop() if moment else [status()])
        served.until(lambda: lost)
        served.look()
        assert served.send(events(1, at=5))["accepted"] == 1


@pytest.mark.parametrize(("metrics", "full"), [(1, False), (10, True)])
def test_unread_log_counts_towards_the_limit_of_cells_once_for_each_metric(site, monkeypatch, metrics, full):
    spec = served_spec({f"m{number}": {} for number in range(metrics)})
    monkeypatch.setattr(LogShards, "ask", lambda *_: [status(lag=1000 * EVENT_BYTES)])
    with site.serve(spec, limits=Limits(cells=5000, backlog_bytes=10_000)) as served:
        served.until(lambda: site.redis.client.hexists("stream-dp:log:s", "full"))
        assert is_marked_full(site) == full


def test_a_full_redis_refuses_senders_but_still_closes_windows_and_shrinks_the_log(site):
    client = site.redis.client
    with site.serve(ingest_only=True) as served:
        served.send(events(20_000, at=5))
    client.config_set("maxmemory", 1)
    with site.serve(lease_seconds=1) as served, served.http() as post:
        refused = post(events(1, at=5), "k")
        assert (refused.status_code, "Retry-After" in refused.headers) == (429, True)
        site.seconds = 10
        assert served.counts(1) == [20_000]
        served.until(lambda: served.backlog() < 20_000 * EVENT_BYTES / 100, "the log to shrink")
        client.config_set("maxmemory", 0)
        assert post(events(1, at=15), "k").json()["accepted"] == 1


def test_receipts_expire(site):
    with site.serve(limits=Limits(receipt_seconds=500), ingest_only=True) as served:
        served.send(events(1, at=5), key="k")
    [receipt] = site.redis.client.keys("*:receipt*")
    assert 0 < site.redis.client.ttl(receipt) <= 500
