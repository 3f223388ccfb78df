"""A shard in a thread, whose quick calls skip the thread."""

import threading

import pytest

from stream_dp.engine.cluster import actors
from stream_dp.engine.cluster.actors import NO_RAY, Cluster, ShardLostError, result


class Guest:
    def __init__(self):
        self.calls = []

    def note(self, metric, fails=False):
        if fails:
            raise KeyError(metric)
        self.calls.append(metric)
        return threading.current_thread(), list(self.calls)

    def wait(self, event):
        event.wait()
        self.calls.append("waited")

    def stop(self):
        pass


@pytest.fixture
def actor(monkeypatch):
    monkeypatch.setattr(actors, "_QUICK", float("inf"))
    actor = Cluster(NO_RAY).start(Guest)
    yield actor
    actor.stop()


def test_a_call_that_was_quick_for_its_metric_runs_in_the_callers_thread(actor):
    threads = [result(actor, actor.call(Guest.note, metric))[0] for metric in "aab"]
    assert [thread is threading.current_thread() for thread in threads] == [False, True, False]
    with pytest.raises(ShardLostError, match="KeyError"):
        result(actor, actor.call(Guest.note, "a", fails=True))


def test_it_never_overtakes_a_call_that_is_under_way(actor):
    result(actor, actor.call(Guest.note, "a"))
    actor.call(Guest.wait, event := threading.Event())
    queued = actor.call(Guest.note, "a")
    event.set()
    assert result(actor, queued)[1] == ["a", "waited", "a"]
