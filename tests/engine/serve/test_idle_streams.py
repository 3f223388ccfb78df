"""Streams sleep until they are woken. Here they never look by themselves, so a wake-up that is missing shows."""

import threading
import time
from dataclasses import replace

import pytest

from stream_dp.engine.limits import Limits
from stream_dp.engine.serve import coordinator, log_shard, sealer
from stream_dp.engine.serve.log_shard import LogShard
from stream_dp.store.log.opening import recorded_shards
from tests.support.processes import wait_for
from tests.support.served import live_spec, served

EVENTS = [{"user": f"u{number}", "region": "eu"} for number in range(50)]


@pytest.fixture(autouse=True)
def sleep_for_good(monkeypatch):
    for module in (coordinator, log_shard, sealer):
        monkeypatch.setattr(module, "IDLE_SECONDS", 10_000)
    monkeypatch.setattr(coordinator, "_REPORT_SECONDS", 0.1)


def specs(window, names="stu"):
    base = live_spec(window)
    return [
        replace(
            base, stream=base.stream.model_copy(update={"name": n}), budget=base.budget.model_copy(update={"name": n})
        )
        for n in names
    ]


def wait_until_asleep(service):
    coordinators = [stream.coordinator for stream in service.service.streams.values()]
    wait_for(
        lambda: all(each.state == "leading" and each._busy_until + 0.5 < time.monotonic() for each in coordinators)
    )


def test_sleeping_streams_do_not_ask_their_shards_or_seal(ledger, monkeypatch):
    with served(ledger, *specs("1h")) as service:
        wait_until_asleep(service)
        looks = []
        for kind, name in ((LogShard, "_step"), (LogShard, "status"), (sealer.Sealer, "_look_and_seal")):
            monkeypatch.setattr(kind, name, lambda *_, name=name: looks.append(name))
        time.sleep(1)
        monkeypatch.undo()
    assert looks == []


def test_events_wake_the_shards_and_the_coordinator(ledger, redis):
    with served(ledger, *specs("1h"), limits=Limits(cells=10)) as service:
        wait_until_asleep(service)
        service.send(EVENTS)
        registration = service.service.streams["s"].registration
        wait_for(lambda: sum(shard["cells"] for shard in recorded_shards(ledger, registration)) >= 50)
        wait_for(lambda: service.send(EVENTS).status_code == 429)


def test_an_outage_extends_every_sleeping_streams_deadlines(ledger, redis):
    def extensions():
        return [stream.logs[0].state().extended_until for stream in service.service.streams.values()]

    with served(ledger, *specs("1h")) as service:
        wait_until_asleep(service)
        before = extensions()
        redis.kill()
        wait_for(lambda: all(stream.deadlines.extension_due for stream in service.service.streams.values()))
        redis.start()
        wait_for(lambda: all(now > then for now, then in zip(extensions(), before, strict=True)))


def test_a_shard_that_hangs_or_fails_holds_up_no_other_stream_in_its_actor(ledger, monkeypatch):
    holding, go_on = LogShard._holding, threading.Event()

    def troubled(shard, *args):
        name = shard._logs[0].keys.name
        if name == "t":
            go_on.wait(90)
        if name == "u" and not go_on.is_set():
            raise ZeroDivisionError
        return holding(shard, *args)

    monkeypatch.setattr(LogShard, "_holding", troubled)
    with served(ledger, *specs("1s")) as service:
        others = [service.service.streams[name].releases for name in "tu"]
        try:
            service.send(EVENTS)
            assert (service.total(), [each.latest() for each in others]) == ([50, 0], [0, 0])
        finally:
            go_on.set()
        wait_for(lambda: all(each.latest() for each in others))
