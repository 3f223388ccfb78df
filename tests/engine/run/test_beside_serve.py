import time
from datetime import UTC, datetime

import pytest

import stream_dp
from stream_dp.engine.cluster.actors import NO_RAY, Cluster
from stream_dp.engine.run import job
from stream_dp.engine.serve.coordinator import Settings
from stream_dp.engine.serve.service import Options, open_service
from tests.support.processes import wait_for
from tests.support.served import live_spec, served
from tests.support.services import START, events, served_spec

INGEST_ONLY = Options(Settings(Cluster(NO_RAY)), ingest_only=True)


def run_second(spec, redis, second):
    start, end = (datetime.fromtimestamp(each, UTC) for each in (second, second + 1))
    wait_for(lambda: time.time() > second + 1)
    return stream_dp.run(spec, [], start=start, end=end, redis=redis.url, ray="none", allow_empty=True)


def test_run_keeps_off_windows_that_a_process_without_the_lease_takes_events_for(ledger, redis):
    spec = live_spec("1s", stream={"time": "time", "max_ahead": "0s"})
    with open_service([spec], ledger, INGEST_ONLY) as service:
        second = int(time.time()) + 2
        service.check()
        with pytest.raises(stream_dp.UsageError, match="`serve` has opened"):
            run_second(spec, redis, second)


def test_events_for_a_window_that_run_released_during_an_outage_are_late(ledger, redis):
    spec = live_spec("1s", stream={"time": "time", "max_ahead": "0s", "grace": "1h"})
    with open_service([spec], ledger, INGEST_ONLY):
        second = int(time.time()) + 1
    # As if the service had been gone for as long as a lease lasts.
    redis.client.hincrby("stream-dp:stream:s", "served_until", -10_000)
    run_second(spec, redis, second)
    with served(ledger, spec) as service:
        assert service.send([{"user": 1, "region": "eu", "time": second}]).json()["late"] == 1


def test_run_does_not_end_a_period_whose_events_serve_still_holds(site):
    spec = served_spec({"m": {"max_windows": 2}}, period="30s", renew=True)
    with site.serve(spec) as service:
        service.send(events(7, at=5) + events(7, at=15))
        site.seconds = 10
        service.releases(1)
    site.redis.client.hset("stream-dp:stream:s", "served_until", (START + 12) * 1000)
    later = {"start": "2024-01-01T01:00:00", "end": "2024-01-01T01:00:10"}
    with pytest.raises(stream_dp.UsageError, match="`serve` has opened"):
        stream_dp.run(spec, [], **later, redis=site.redis.url, ray="none", allow_empty=True)


def test_run_keeps_off_every_rolling_window_that_an_opened_step_belongs_to(site):
    spec = served_spec({"m": {"window": "30s", "every": "10s"}})
    with site.serve(spec, ingest_only=True) as service:
        assert service.send(events(7, at=300))["accepted"] == 7
    site.redis.client.hset("stream-dp:stream:s", "served_until", START * 1000)

    def run(start, end):
        times = {"start": f"2024-01-01T00:{start}", "end": f"2024-01-01T00:{end}"}
        return stream_dp.run(spec, [], **times, redis=site.redis.url, ray="none", allow_empty=True)

    with pytest.raises(stream_dp.UsageError, match="`serve` has opened"):
        run("05:00", "05:30")
    assert len(run("05:10", "05:40")) == 1


def run_window_at_400(spec, site):
    times = {"start": "2024-01-01T00:06:40", "end": "2024-01-01T00:06:50"}
    return stream_dp.run(spec, [], **times, redis=site.redis.url, ray="none", allow_empty=True)


@pytest.mark.parametrize("wakes", ["after the run", "before its first release"])
def test_a_serve_that_wakes_takes_no_events_for_the_windows_of_a_run(site, monkeypatch, wakes):
    spec, replies, release_all = served_spec(grace="1h"), [], job.release_all
    with site.serve(spec, ingest_only=True) as service:
        assert service.send(events(1, at=5))["accepted"] == 1
        # It says nothing more until it is sent something, as if it were paused.
        site.redis.client.hset("stream-dp:stream:s", "served_until", START * 1000)

        def wake():
            site.seconds = 420
            replies.append(service.send(events(3, at=405) + events(2, at=415)))

        if wakes == "before its first release":
            monkeypatch.setattr(job, "release_all", lambda *args: wake() or release_all(*args))
        assert len(run_window_at_400(spec, site)) == 1
        if wakes == "after the run":
            wake()
        assert [(reply["late"], reply["accepted"]) for reply in replies] == [(3, 2)]
        assert "late:overload" not in service.stream.logs[0].state().rows


def test_a_run_that_is_refused_closes_no_window(site):
    spec = served_spec(grace="1h")
    with site.serve(spec, ingest_only=True) as service:
        with pytest.raises(stream_dp.UsageError, match="`serve` has opened"):
            run_window_at_400(spec, site)
        site.seconds = 420
        assert service.send(events(3, at=405))["accepted"] == 3


def test_windows_that_ended_before_the_first_serve_are_left_for_run_however_long_grace_is(site):
    spec, site.seconds = served_spec(grace="100s"), 415
    with site.serve(spec) as service:
        assert service.send(events(3, at=405))["late"] == 3
        # Taking the lease extends deadlines from that moment.
        service.reach("leading")
        site.seconds = 520
        assert [each["start"] for each in service.releases(1)] == ["2024-01-01T00:06:50Z"]
    times = {"start": "2024-01-01T00:06:40", "end": "2024-01-01T00:06:50"}
    [release] = stream_dp.run(spec, events(3, at=405), **times, redis=site.redis.url, ray="none")
    assert (release.status, release.sequence) == ("published", 2)
