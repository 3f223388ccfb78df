"""Windows close by the clock alone, in a fixed order. They last 10 s here."""

import pytest

from stream_dp.engine.serve.clock import Clock
from stream_dp.errors import KeyReusedError
from tests.support.ledgers import charges
from tests.support.services import events, served_spec


def test_the_last_window_closes_at_its_end_plus_grace_and_no_sooner(site):
    with site.serve(served_spec(grace="3s")) as served:
        served.send(events(1, at=5))
        served.reach("leading")
        site.seconds = 12.999
        served.look()
        assert served.releases() == []
        assert served.send(events(1, at=9))["accepted"] == 1
        site.seconds = 13
        assert served.counts(1) == [2]


def test_an_event_from_the_future_closes_nothing_and_makes_nothing_late(site):
    with site.serve() as served:
        reply = served.send(events(1, at=365 * 86400) + events(1, at=200) + events(3, at=5))
        assert (reply["accepted"], reply["late"], reply["rejected"] + reply["skipped"]) == (4, 0, 1)
        served.look()
        assert served.releases() == []
        site.seconds = 10
        assert served.counts(1) == [3]


def test_an_event_a_year_ahead_is_rejected_even_if_the_budget_reaches_that_far(site):
    with site.serve(served_spec(renew=True)) as served:
        reply = served.send(events(1, at=365 * 86400) + events(3, at=5))
        assert (reply["accepted"], reply["rejected"]) == (3, 1)


def test_events_behind_their_seal_are_late_and_the_rest_of_the_batch_counts(site):
    with site.serve() as served:
        site.seconds = 10
        served.releases(1)
        reply = served.send(events(2, at=5) + events(3, at=15))
        assert (reply["accepted"], reply["late"]) == (3, 2)
        site.seconds = 20
        assert served.counts(2) == [0, 3]


def test_empty_windows_are_released_in_order_of_their_end_and_then_of_the_metric(site):
    with site.serve(served_spec({"z": {}, "a": {"window": "20s"}, "b": {}})) as served:
        site.seconds = 20
        found = [(r["sequence"], r["end"][-3:-1], r["metric"], r["status"]) for r in served.releases(5)]
    order = [("10", "b"), ("10", "z"), ("20", "a"), ("20", "b"), ("20", "z")]
    assert found == [(number, *window, "published") for number, window in enumerate(order, 1)]


def test_windows_that_ended_before_the_first_start_are_skipped_at_no_cost(site):
    site.seconds = 35
    with site.serve() as served:
        assert served.send(events(1, at=25))["late"] == 1
        site.seconds = 40
        assert [release["start"] for release in served.releases(1)] == ["2024-01-01T00:00:30Z"]
    assert len(charges(site.redis.client)) == 1


def test_a_service_withholds_once_its_share_is_spent_and_ends_with_the_period(site):
    with site.serve(served_spec({"m": {"epsilon": 5}}, period="30s", delta=0)) as served:
        served.send(events(4, at=25))
        site.seconds = 60
        served.reach("ended")
        assert [release["status"] for release in served.releases()] == ["published", "published", "withheld"]


def test_a_retry_counts_once_and_gets_the_same_reply_even_after_its_window_closed(site):
    with site.serve() as served:
        first = served.send(events(3, at=5), key="k")
        assert served.send(events(3, at=5), key="k") == first
        site.seconds = 10
        assert served.counts(1) == [3]
    with site.serve() as served:
        assert served.send(events(3, at=5), key="k") == first
    assert first["accepted"] == 3


def test_a_key_used_again_with_another_body_is_an_error_and_adds_nothing(site):
    with site.serve() as served:
        served.send(events(3, at=5), key="k")
        with pytest.raises(KeyReusedError):
            served.send(events(4, at=5), key="k")
        site.seconds = 10
        assert served.counts(1) == [3]


def test_a_jump_of_the_clock_pauses_closing_until_it_is_put_back(site):
    with site.serve() as served:
        served.send(events(2, at=5))
        site.seconds = 900
        served.reach("paused by a clock jump")
        served.look()
        assert served.releases() == []
        site.seconds = 10
        assert served.counts(1) == [2]


def test_a_restart_accepts_the_new_time(site):
    with site.serve() as served:
        site.seconds = 200
        served.reach("paused by a clock jump")
    with site.serve() as served:
        assert served.counts(20) == [0] * 20


def test_a_process_that_was_paused_while_it_read_the_clock_sees_no_jump():
    hour = 3600 * 10**9
    redis_times, own_times = iter([0, 1, hour]), iter([0, 0, hour, hour, hour])
    clock = Clock(redis_times.__next__, own_times.__next__)
    assert (clock.now(), clock.now()) == (1, hour)
