"""Which releases an outage marks."""

import time

import pytest

import stream_dp
from tests.support.services import START, events, served_spec

STREAM = "stream-dp:stream:s"
MINUTES = {"window": "10m"}
METRICS = {
    "plain": MINUTES,
    "auto": MINUTES | {"bounds": "auto", "max_events": None},
    "short": {"window": "2m"},
    "long": {"window": "2h"},
    "rolling": {"window": "30m", "every": "10m"},
    "total": MINUTES | {"cumulative": True},
}


def spec_of(metrics):
    return served_spec(metrics, period="2h", renew=True, epsilon=1000)


def stop_between(site, spec, start, end):
    """Start again at the minute `end`, with the heartbeat as if nothing had served since the minute `start`."""
    with site.serve(spec, ingest_only=True) as served:
        served.send(events(500, at=5))
    site.seconds = 60 * end
    site.redis.client.hset(STREAM, "beat_at", int(1000 * (time.time() - 60 * (end - start))))
    with site.serve(spec, ingest_only=True):
        pass


def serve_until(site, spec, minute, count):
    site.seconds = 60 * minute
    site.redis.client.hset(STREAM, "beat_at", int(1000 * (time.time() + 3600)))
    with site.serve(spec) as served:
        return [stream_dp.Release(each) for each in served.releases(count)]


def marked(releases, metric):
    """The minutes at which the metric's interrupted windows end."""
    own = [each for each in releases if each.metric == metric]
    assert {each.status for each in own} == {"published"}
    return [(each.end.timestamp() - START) / 60 for each in own if "interrupted" in each.caveats]


def test_the_windows_that_a_long_outage_covers_state_only_a_lower_limit(site):
    spec = spec_of(METRICS)
    # Starting again takes time, by which the outage seems to begin earlier.
    stop_between(site, spec, 13.5, 20.5)
    releases = serve_until(site, spec, 140, 14 * 4 + 70 + 1)
    assert marked(releases, "plain") == marked(releases, "auto") == [20]
    assert marked(releases, "short") == [14, 16, 18, 20, 22]
    assert marked(releases, "long") == []
    assert marked(releases, "rolling") == [20, 30, 40]
    assert marked(releases, "total") == list(range(20, 130, 10))
    first, second, *_ = (each.stats["count"] for each in releases if each.metric == "plain")
    assert (first["low"][0] < 500 < first["high"][0], second["low"][0] <= 0, second["high"]) == (True, True, [None])


@pytest.mark.parametrize(("minute", "expected"), [(4, []), (7, [10])])
def test_a_first_window_that_was_served_only_in_part_is_marked(site, minute, expected):
    spec, site.seconds = spec_of({"plain": MINUTES}), 60 * minute
    with site.serve(spec, ingest_only=True):
        pass
    assert marked(serve_until(site, spec, 20, 2), "plain") == expected


def test_an_outage_of_under_five_minutes_marks_nothing(site):
    spec = spec_of({"short": METRICS["short"]})
    stop_between(site, spec, 2, 6)
    assert marked(serve_until(site, spec, 10, 5), "short") == []


@pytest.mark.parametrize(("metric", "minutes", "expected"), [("added", (0, 30), []), ("total", (60, 70), [70])])
def test_run_marks_no_window_from_files_except_a_running_total_that_was_marked(site, metric, minutes, expected):
    spec = spec_of({"total": METRICS["total"] | {"share": 0.5}})
    stop_between(site, spec, 13.5, 20.5)
    assert marked(serve_until(site, spec, 60, 6), "total")[0] == 20
    # As if `serve` had stopped before it opened the next window.
    site.redis.client.hset(STREAM, "served_until", 1000 * START)
    both = spec_of({"total": METRICS["total"] | {"share": 0.5}, "added": MINUTES | {"share": 0.5}})
    start, end = (START + 60 * minute for minute in minutes)
    times = {"start": time.strftime("%FT%TZ", time.gmtime(start)), "end": time.strftime("%FT%TZ", time.gmtime(end))}
    rows = events(500, at=60 * minutes[1] - 1)
    releases = stream_dp.run(both, rows, **times, metrics=[metric], redis=site.redis.url, ray="none")
    assert marked(releases, metric) == expected
