"""No user's data moves a deadline. Windows last 10 s and `grace` is 1 s, so the first deadline is at 11 s."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace

import pytest

from stream_dp.engine.limits import Limits
from stream_dp.errors import BacklogError
from stream_dp.reports.operator_status import read_operator_status
from tests.support.ledgers import charges, stored_releases
from tests.support.processes import wait_for
from tests.support.services import START, events, served_spec
from tests.support.specs import NoNoise, make_spec

SPEC = served_spec({"a": {}, "b": {}}, grace="1s")


class HeldNoise(NoNoise):
    """Holds the first release up for as long as the test likes, as a user with a million keys would."""

    def __init__(self):
        self.drawing, self.go_on = threading.Event(), threading.Event()

    def draw(self, noise, scale, size):
        if not self.drawing.is_set():
            self.drawing.set()
            assert self.go_on.wait(60)
        return super().draw(noise, scale, size)


@contextmanager
def held_request(served, rows):
    """A request that has arrived, and is not read until the block ends."""
    reading, go_on = threading.Event(), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        reply = pool.submit(served.send, rows, before_reading=lambda: reading.set() or go_on.wait(60))
        assert reading.wait(60)
        try:
            yield reply
        finally:
            go_on.set()


def overloaded(served):
    status = read_operator_status(served.ledger, served.stream.registration, served.stream.logs)
    return sum(rows.count for rows in status.rows if "overload" in rows.cause)


@pytest.mark.parametrize("through", ["the leader", "another process"])
def test_a_release_that_is_held_up_moves_no_deadline(site, through):
    noise = HeldNoise()
    with site.serve(SPEC, sampler=noise) as leader, site.serve(SPEC, ingest_only=True) as other:
        sender = leader if through == "the leader" else other
        leader.reach("leading")
        sender.send(events(2, at=5))
        site.seconds = 11
        assert noise.drawing.wait(60)
        replies = []
        for site.seconds, at in ((11.1, 5), (20.9, 15), (21.1, 15)):
            replies.append(sender.send(events(2000, at=at)))
        wait_for(lambda: leader.stream.logs[0].state().first_open == {"a": 2, "b": 2})
        assert leader.releases() == []
        noise.go_on.set()
        assert [(reply["accepted"], reply["late"]) for reply in replies] == [(0, 2000), (2000, 0), (0, 2000)]
        assert (leader.counts(4), overloaded(leader)) == ([2, 2, 2000, 2000], 0)


def test_the_clock_makes_an_event_late_before_its_window_is_sealed(site):
    with site.serve(SPEC, seal_margin=2) as served:
        served.reach("leading")
        site.seconds = 10.999
        assert served.send(events(3, at=5))["accepted"] == 3
        site.seconds = 11
        assert served.send(events(4, at=5))["late"] == 4
        site.seconds = 12.999
        served.look()
        assert served.releases() == []
        site.seconds = 13
        assert served.counts(2) == [3, 3]


def test_a_request_that_came_in_time_counts_however_long_the_leader_takes_over_it(site):
    with site.serve(SPEC) as served:
        served.reach("leading")
        site.seconds = 10.9
        with held_request(served, events(3, at=5)) as reply:
            site.seconds = 19
            served.look()
        assert (reply.result()["accepted"], served.counts(2)) == (3, [3, 3])


def test_a_request_that_another_process_holds_past_the_seal_is_reported_as_overload(site):
    with site.serve(SPEC) as leader, site.serve(SPEC, ingest_only=True) as other:
        leader.reach("leading")
        site.seconds = 10.9
        with held_request(other, events(3, at=5) + events(2, at=10)) as reply:
            site.seconds = 11
            assert leader.counts(2) == [0, 0]
        assert (reply.result()["late"], reply.result()["accepted"], overloaded(leader)) == (3, 2, 3)


def test_events_without_a_time_get_that_of_their_arrival_and_not_of_their_reading(site):
    spec = make_spec({"m": {"window": "10s"}}, {"time": None, "grace": "1s"}, {"period": "1000s"})
    with site.serve(spec) as served:
        served.reach("leading")
        site.seconds = 9.9
        with held_request(served, events(3, at=0)):
            site.seconds = 15
        site.seconds = 21
        assert served.counts(2) == [3, 0]


def test_a_takeover_extends_the_deadlines_once_and_for_every_process(site):
    with site.serve(SPEC, ingest_only=True) as other:
        other.look()
        site.seconds = 25
        assert other.send(events(1, at=5))["late"] == 1
        with site.serve(SPEC, seal_margin=2) as leader:
            leader.reach("leading")
            site.seconds = 25.999
            assert other.send(events(3, at=5) + events(4, at=15))["accepted"] == 7
            site.seconds = 26
            assert other.send(events(5, at=5) + events(5, at=15))["late"] == 10
            site.seconds = 28
            assert (leader.counts(4), overloaded(leader)) == ([3, 3, 4, 4], 0)


def test_a_restart_extends_the_deadlines_before_any_process_has_the_lease(site):
    with site.serve(SPEC, ingest_only=True):
        pass
    site.redis.client.hincrby("stream-dp:stream:s", "ingesting_at", -5000)
    site.seconds = 25
    with site.serve(SPEC, ingest_only=True) as served:
        assert served.send(events(3, at=5))["accepted"] == 3
        served.look()
        site.seconds = 26
        assert served.send(events(3, at=5))["late"] == 3


def test_a_process_that_joins_a_running_service_extends_nothing(site):
    with site.serve(SPEC, seal_margin=5) as leader:
        leader.reach("leading")
        site.seconds = 11
        site.redis.client.hincrby("stream-dp:stream:s", "ingesting_at", 60_000)
        with site.serve(SPEC, ingest_only=True) as other:
            assert other.send(events(3, at=5))["late"] == 3


def test_an_outage_extends_the_deadlines_though_nobody_was_sending(site):
    with site.serve(SPEC) as served:
        served.reach("leading")
        site.redis.kill()
        wait_for(lambda: served.stream.deadlines.extension_due)
        site.seconds = 15
        site.redis.start()
        served.reach("leading")
        assert served.stream.logs[0].state().extended_until == (START + 16) * 10**9
        site.seconds = 15.9
        assert served.send(events(3, at=5))["accepted"] == 3
        site.seconds = 16
        assert served.counts(2) == [3, 3]


def test_a_429_extends_nothing(site):
    with site.serve(SPEC, limits=Limits(cells=1), seal_margin=2) as served:
        served.reach("leading")
        served.send(events(50, at=5))
        wait_for(lambda: site.redis.client.hget("stream-dp:log:s", "full") == b"1")
        site.seconds = 10.9
        with pytest.raises(BacklogError):
            served.send(events(1, at=5))
        served.look()
        site.seconds = 11
        assert served.send(events(3, at=5))["late"] == 3


@pytest.mark.parametrize("slow", ["s", "t"])
def test_what_streams_on_one_budget_show_does_not_depend_on_whose_release_is_slow(site, slow):
    base, noise = served_spec(grace="1s", name="b"), HeldNoise()
    metrics = {"m": base.metrics["m"].model_copy(update={"share": 0.5})}
    s, t = (replace(base, stream=base.stream.model_copy(update={"name": name}), metrics=metrics) for name in "st")
    with (
        site.serve(s, sampler=noise if slow == "s" else None) as first,
        site.serve(t, sampler=noise if slow == "t" else None) as second,
    ):
        first.reach("leading")
        second.reach("leading")
        site.seconds = 21
        assert noise.drawing.wait(60)
        first.look()
        second.look()
        noise.go_on.set()
        second.releases(2)
        left = [[each["budget"]["fraction_left"] for each in stored_releases(first.ledger, name)] for name in "st"]
    assert [charge["stream"] for charge in charges(site.redis.client, "b")] == ["s", "t", "s", "t"]
    assert left == [[0.995, 0.985], [0.99, 0.98]]


def test_a_leader_that_is_stopped_hands_over_without_waiting_for_its_release(site):
    noise = HeldNoise()
    with site.serve(SPEC, sampler=noise) as first:
        first.reach("leading")
        with site.serve(SPEC) as second:
            site.seconds = 12
            assert noise.drawing.wait(60)
            first.stream.coordinator.stop()
            second.reach("leading")
            site.seconds = 20.9
            noise.go_on.set()
            second.look()
            site.seconds = 21.5
            assert second.send(events(3, at=15))["late"] == 3


def test_a_seal_that_waits_for_a_slow_request_lets_no_extension_reopen_its_window(site):
    with site.serve(SPEC) as served:
        served.reach("leading")
        site.seconds = 10.9
        with held_request(served, events(3, at=5)):
            site.seconds = 13
            served.look()
            served.stream.deadlines.ask_to_extend()
            assert served.send(events(4, at=5))["late"] == 4
            served.look()
            assert served.send(events(4, at=5))["late"] == 4
        site.seconds = 14
        assert served.counts(2) == [3, 3]


def test_a_clock_that_jumps_ahead_and_is_put_back_loses_no_event(site):
    with site.serve(SPEC) as served:
        served.reach("leading")
        site.seconds = 305
        served.reach("paused by a clock jump")
        assert served.send(events(5, at=5))["accepted"] == 5
        site.seconds = 8
        served.reach("leading")
        site.seconds = 11
        assert served.counts(2) == [5, 5]
