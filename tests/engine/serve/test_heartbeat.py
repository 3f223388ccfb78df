"""What counts as an outage, and how far it extends deadlines."""

import ctypes
import signal
import time
from types import SimpleNamespace

import pytest

from stream_dp import Client
from stream_dp.engine.serve import heartbeat
from stream_dp.engine.serve.clock import steady
from stream_dp.engine.serve.pulse import Pulse
from stream_dp.store.ledger.ledger import Ledger
from stream_dp.store.ledger.outages import Absence, Outages
from stream_dp.store.redis.connection import Server
from tests.support.processes import RedisProcess, ServeProcess, wait_for
from tests.support.services import START, events, served_spec
from tests.support.specs import write_spec

SECOND = 10**9
STREAM = "stream-dp:stream:s"


def outages(ledger):
    """In seconds since the budget's start."""
    found = Outages(ledger).between("s", 0, 2**62)
    return [tuple(instant / SECOND - START for instant in outage) for outage in found]


def stay_down(site, seconds):
    """With no service running, as if so many seconds had passed."""
    site.seconds += seconds
    site.redis.client.hincrby(STREAM, "beat_at", -1000 * seconds)


@pytest.mark.parametrize(("down", "grace", "extension"), [(800, 30, 200), (100, 30, 30), (40_000, 30, 3600)])
def test_a_restart_extends_deadlines_by_a_quarter_of_the_outage_within_grace_and_an_hour(site, down, grace, extension):
    spec = served_spec({"m": {"window": "100s"}}, grace=f"{grace}s", period="100000s")
    with site.serve(spec, ingest_only=True):
        pass
    site.redis.client.hset(STREAM, "beat_at", int(time.time() * 1000))
    site.redis.client.hincrby(STREAM, "ingesting_at", -1000 * down)
    stay_down(site, down)
    with site.serve(spec, ingest_only=True) as served:
        wait_for(lambda: not served.stream.deadlines.extension_due)
        [(start, end)] = outages(served.ledger)
        assert (end, start <= 0) == (down, True)
        until = served.stream.logs[0].state().extended_until / SECOND - START
        assert until == pytest.approx(down + max(grace, min((end - start) / 4, 3600)), abs=0.01)
        assert until >= down + extension
        site.seconds = until - 0.1
        assert served.send(events(3, at=5))["accepted"] == 3
        site.seconds = until + 0.1
        assert served.send(events(3, at=5))["late"] == 3


def test_a_takeover_soon_after_an_outage_does_not_cut_its_extension_short(site):
    spec = served_spec(grace="1s", period="2000s")
    with site.serve(spec, ingest_only=True):
        pass
    stay_down(site, 800)
    with site.serve(spec, ingest_only=True) as other:
        other.look()
        site.seconds = 810
        with site.serve(spec) as leader:
            leader.reach("leading")
            site.seconds = 900
            leader.look()
            assert (leader.send(events(3, at=5))["accepted"], leader.releases()) == (3, [])


def test_neither_a_first_start_nor_a_late_beat_is_an_outage(site):
    site.seconds = 500
    with site.serve(ingest_only=True) as served:
        long_ago = site.redis.client.hincrby(STREAM, "beat_at", -600_000)
        wait_for(lambda: int(site.redis.client.hget(STREAM, "beat_at")) > long_ago)
        assert outages(served.ledger) == []


def test_an_absence_is_an_outage_only_since_the_last_beat_of_any_process(ledger, redis):
    ledger.create()
    store, now = Outages(ledger), (START + 1000) * SECOND
    frozen = Absence(900 * SECOND, 0, 10 * SECOND)
    redis.client.hset(STREAM, "beat_at", int(time.time() + 60) * 1000)
    assert store.beat(["s"], now, frozen, 2**62)[1] == [0]
    redis.client.hincrby(STREAM, "beat_at", -300_000)
    assert store.beat(["s"], now, frozen, 2**62)[1] == [1]
    [(start, end)] = outages(ledger)
    assert 600 < start <= 700
    assert end == 1000


@pytest.mark.long
def test_work_that_holds_the_interpreter_does_not_look_like_a_freeze():
    with Pulse(longest_gap=3 * SECOND) as pulse:
        # Unlike `CDLL`, this keeps the interpreter's lock.
        ctypes.PyDLL(None).sleep(4)
        assert pulse.latest_freeze() == (0, 0)


@pytest.mark.long
def test_a_log_server_that_is_away_is_an_outage(site, tmp_path):
    with RedisProcess(tmp_path / "log") as log, site.serve(logs=[log.url], ingest_only=True) as served:
        log.kill()
        wait_for(lambda: served.stream.deadlines.extension_due)
        time.sleep(3)
        log.start()
        [(start, end)] = wait_for(lambda: outages(served.ledger))
    assert end - start >= 3


@pytest.mark.long
def test_a_lone_serve_that_was_frozen_still_takes_the_events_of_that_time(redis, tmp_path):
    budget = {"epsilon": 1e12, "start": None, "period": "1h"}
    spec = write_spec(tmp_path / "spec.toml", None, {"grace": "5s"}, budget, window="1s", max_events=1)
    options = [spec, "--redis", redis.url, "--new-budget", "--ray", "none"]
    with ServeProcess(tmp_path / "serve.log", *options) as serve, Client(serve.url) as client:
        wait_for(lambda: redis.client.exists(f"{STREAM}:lease"))
        serve.process.send_signal(signal.SIGSTOP)
        held = time.time()
        time.sleep(11)
        serve.process.send_signal(signal.SIGCONT)
        result = client.send("s", [{"user": user, "time": held} for user in range(7)])
        assert (result.accepted, result.late) == (7, 0)
        release = next(each for each in client.subscribe("s") if each.end.timestamp() > held)
    assert round(release.stats["count"]["value"][0]) == 7
    [(start, end)] = outages(Ledger(Server(redis.url)))
    assert end - start > 10


def test_a_freeze_that_begins_within_a_beat_is_an_outage_too(ledger, monkeypatch):
    monkeypatch.setattr(heartbeat, "LONGEST_GAP", SECOND // 10)
    ledger.create()
    freezes = [(0, 0)]
    heart = heartbeat.Heartbeat(ledger, ["s"], SimpleNamespace(latest_freeze=lambda: freezes[-1]))
    beat = heart.outages.beat

    def frozen_first(*args):
        began = steady()
        time.sleep(1)
        freezes.append((began, steady()))
        return beat(*args)

    with monkeypatch.context() as patch:
        patch.setattr(heart.outages, "beat", frozen_first)
        heart.beat()
    heart.beat()
    assert heart.outages_seen("s") == 1


def test_outages_that_are_read_once_interrupt_the_same_windows_in_any_order(ledger, redis):
    """Windows of 1,000 s. Metric `late` was first served in the middle of the second."""
    redis.client.zadd(f"{STREAM}:outages", {"100000 500000": 500_000, "2900000 4050000": 4_050_000})
    redis.client.hset(STREAM, "served_from:late", 1500 * SECOND)
    expected = {"m": [True, False, False, True, False], "late": [True, True, False, True, False]}
    once = Outages(ledger).read_once()
    for window in (2, 3, 4, 0, 1, 3):
        for metric, interrupted in expected.items():
            span = window * 1000 * SECOND, (window + 1) * 1000 * SECOND
            assert once.interrupt("s", metric, *span) is interrupted[window]
