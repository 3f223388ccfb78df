"""Several services for one stream, and processes that wake to find themselves replaced."""

import pytest

from stream_dp.engine.limits import Limits
from stream_dp.engine.serve.partition import Assignment, Partition
from stream_dp.errors import LeaseError, LedgerError
from stream_dp.privacy.bounding.open_windows import layouts_of
from stream_dp.store.ledger.ledger import SupersededError
from stream_dp.store.log import checkpoints
from stream_dp.store.log.envelope import Seal
from stream_dp.store.log.opening import opened_windows
from tests.support.ledgers import CountingNoise, Term, charges, everything
from tests.support.processes import wait_for
from tests.support.services import START, events, served_spec


def test_a_second_service_ingests_and_takes_over_when_the_first_stops(site):
    with site.serve() as first:
        first.reach("leading")
        with site.serve(shards=3) as second:
            second.reach("standby")
            first.send(events(5, at=5))
            second.send(events(3, at=5) + events(2, at=15))
            site.seconds = 10
            assert (second.counts(1), second.state) == ([8], "standby")
            assert second.send(events(1, at=5))["late"] == 1
            first.stream.coordinator.stop()
            site.seconds = 20
            assert second.counts(2) == [8, 2]


def test_a_retry_sent_to_another_service_counts_once(site):
    with site.serve() as first, site.serve(ingest_only=True) as second:
        assert first.send(events(5, at=5), key="k") == second.send(events(5, at=5), key="k")
        site.seconds = 10
        assert first.counts(1) == [5]


def test_a_coordinator_paused_with_its_noise_drawn_wakes_to_publish_nothing(site):
    class Pausing(CountingNoise):
        def draw(self, noise, scale, size):
            if self.next == 1000:
                first.ledger.server.awake.clear()
            return super().draw(noise, scale, size)

    with site.serve(sampler=Pausing(1000), lease_seconds=0.5) as first:
        first.send(events(5, at=5) + events(3, at=15))
        site.seconds = 10
        wait_for(lambda: not first.ledger.server.awake.is_set())
        with site.serve() as second:
            assert second.counts(1) == [5]
            first.ledger.server.awake.set()
            first.reach("standby")
            first.send(events(1, at=15))
            site.seconds = 20
            assert second.counts(2) == [5, 4]
        first.reach("leading")
    assert len(charges(site.redis.client)) == 2


def test_a_service_with_older_metrics_stops_when_a_newer_one_starts(site):
    with site.serve(ingest_only=True) as old, site.serve(served_spec({"m": {}, "new": {}}), ingest_only=True):
        with pytest.raises(SupersededError):
            old.send(events(1, at=5))
        with pytest.raises(SupersededError):
            old.service.check()


def test_windows_count_as_opened_for_as_long_as_any_service_ingests(site):
    """Or `run` could publish a window whose acknowledged events are still in the log."""
    spec = served_spec(renew=True)
    with site.serve(spec, ingest_only=True) as served:
        present = (site.redis.client.time()[0] - START) // 10
        served.service.check()
        assert present in opened_windows(served.ledger, served.stream.registration, "m")


class Owners:
    """Owners of partition 0, each of which takes a checkpoint whenever it has read anything."""

    def __init__(self, served):
        self._served, [self.log] = served, served.stream.logs
        self.new_term()

    def new_term(self):
        self.epoch = Term(self._served.ledger, served_spec()).epoch

    def start(self):
        stream = self._served.stream
        assignment = Assignment(stream.registration, self._served.ledger, stream.logs, self.epoch, Limits(1, 1))
        return Partition(assignment, 0, layouts_of(stream.registration.spec))

    def send(self, count):
        """Until partition 0 has that many more events."""
        user = 0
        while count:
            before = self.log.state().heads[0]
            self._served.send(events(1, at=5, first=user))
            count -= self.log.state().heads[0] > before
            user += self.log.state().heads[0] == before

    def count(self, partition):
        head = self.log.state().heads[0]
        for _ in range(10):
            if partition.offset(self.log) < head:
                partition.read(self.log, head)
        return partition.windows.totals("m", 0).sums[0, 0] / 2**20


@pytest.fixture
def owners(site):
    with site.serve(ingest_only=True) as served:
        yield Owners(served)


def test_a_replaced_shard_cannot_put_an_older_checkpoint_over_a_newer_one(owners):
    paused, replacement = owners.start(), owners.start()
    owners.send(2)
    assert owners.count(paused) == 2
    owners.send(3)
    owners.count(replacement)
    replacement.maintain()
    paused.maintain()
    assert owners.count(owners.start()) == 5


def test_a_shard_whose_log_was_trimmed_by_its_predecessor_takes_up_that_checkpoint(owners):
    woken, replacement = owners.start(), owners.start()
    owners.send(2)
    owners.count(woken)
    woken.maintain()
    owners.send(3)
    assert owners.count(replacement) == 5


def test_a_shard_that_dies_halfway_through_a_checkpoint_leaves_the_last_one_whole(owners, monkeypatch):
    monkeypatch.setattr(checkpoints, "CHUNK_BYTES", 20)
    dying = owners.start()
    owners.send(2)
    owners.count(dying)
    dying.maintain()
    owners.send(3)
    owners.count(dying)
    run = owners.log.server.script
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(owners.log.server, "script", lambda n, k, a: 1 / 0 if a[-4] == 2 else run(n, k, a))
        dying.maintain()
    assert owners.count(owners.start()) == 5


def test_a_past_term_can_neither_checkpoint_nor_seal_nor_trim(owners, site):
    past, shard = owners.epoch, owners.start()
    owners.send(2)
    owners.count(shard)
    owners.new_term()
    owners.log.mark_full(owners.epoch, False)
    before = everything(site.redis.client)
    for action in (
        shard.maintain,
        lambda: owners.log.seal(past, Seal("m", 1), 0),
        lambda: owners.log.trim(past, 0, 99),
    ):
        with pytest.raises(LeaseError):
            action()
    assert everything(site.redis.client) == before


def test_a_trimmed_log_whose_checkpoint_is_gone_is_an_error_and_not_a_smaller_count(owners, site):
    shard = owners.start()
    owners.send(2)
    owners.count(shard)
    shard.maintain()
    site.redis.client.delete("stream-dp:stream:s:checkpoint:0")
    with pytest.raises(LedgerError, match="checkpoint"):
        owners.count(owners.start())
