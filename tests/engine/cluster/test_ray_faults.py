"""Shards on a Ray cluster of several nodes, joined by its address."""

import signal

import pytest

from stream_dp.engine.cluster import actors
from stream_dp.engine.limits import Limits
from tests.support.nodes import Nodes, descendants, send_signal
from tests.support.processes import ServeProcess, wait_for
from tests.support.services import events
from tests.support.specs import write_spec

pytestmark = pytest.mark.long

# Ray then notices a node that refuses connections within seconds. A slow one keeps its usual time to answer.
QUICK_CHECKS = {"RAY_health_check_initial_delay_ms": "0", "RAY_health_check_period_ms": "500"}


@pytest.fixture
def nodes(monkeypatch):
    for name, value in QUICK_CHECKS.items():
        monkeypatch.setenv(name, value)
    with Nodes(2) as cluster:
        yield cluster


def test_shards_spread_over_the_nodes_and_outlive_a_death_a_pause_and_the_loss_of_a_node(site, nodes, monkeypatch):
    with site.serve(ray=nodes.address, limits=Limits(backlog_bytes=100_000)) as served:

        def close_despite(fault):
            """Part of the window is in checkpoints when the fault comes, and part only in the log."""
            window = len(served.releases())
            for batch in range(3):
                served.insist(events(3000, at=site.seconds), f"{window}/{batch}")
            served.until(lambda: served.backlog() < 9000 * 12, "a checkpoint")
            served.insist(events(10, at=site.seconds), f"{window}/before")
            fault()
            served.insist(events(1, at=site.seconds), f"{window}/after")
            site.seconds += 10
            assert served.counts(window + 1)[window] == 9011

        served.reach("leading")
        assert [len(nodes.shards(node)) for node in nodes.workers] == [1, 1]
        close_despite(lambda: send_signal(nodes.shards()[0], signal.SIGKILL))

        paused = nodes.shards()[0]
        with monkeypatch.context() as patch:
            patch.setattr(actors, "_SILENCE", 2)
            close_despite(lambda: send_signal(paused, signal.SIGSTOP))
        close_despite(lambda: send_signal(paused, signal.SIGCONT))
        served.until(lambda: paused not in nodes.shards(), "the replaced shard to end")

        close_despite(lambda: nodes.lose(next(node for node in nodes.workers if nodes.shards(node))))
        assert len(nodes.shards()) == 2


def test_streams_share_their_actors_and_all_outlive_the_loss_of_one(redis, tmp_path):
    names, budget = ["a", "b", "c"], {"start": None, "period": "1h"}
    specs = [write_spec(tmp_path / f"{n}.toml", None, {"name": n, "grace": "0s"}, budget, window="1s") for n in names]

    def actors_after_more_releases():
        wanted = {key: redis.client.xlen(key) + 2 for key in (f"stream-dp:stream:{name}:releases" for name in names)}
        wait_for(lambda: all(redis.client.xlen(key) >= count for key, count in wanted.items()))
        return [pid for pid, line in descendants(service.process.pid).items() if line.startswith("ray::ShardActor")]

    with ServeProcess(tmp_path / "serve.log", *specs, "--redis", redis.url, "--new-budget", "--shards", 1) as service:
        [first] = actors_after_more_releases()
        send_signal(first, signal.SIGKILL)
        [second] = actors_after_more_releases()
        assert second != first


def test_a_service_whose_own_node_dies_exits_and_frees_the_lease(redis, tmp_path):
    spec = write_spec(tmp_path / "spec.toml", None, {"grace": "0s"}, {"start": None, "period": "1h"}, window="1s")
    options = ["--redis", redis.url, "--new-budget", "--shards", 1]
    with ServeProcess(tmp_path / "serve.log", spec, *options, env=QUICK_CHECKS) as service:
        wait_for(lambda: redis.client.exists("stream-dp:stream:s:releases"))
        [raylet] = [pid for pid, line in descendants(service.process.pid).items() if "/raylet --" in line]
        send_signal(raylet, signal.SIGKILL)
        assert service.process.wait(90) == 1
    assert "Ray node that this process belongs to has died" in service.log.read_text()
    assert not redis.client.exists("stream-dp:stream:s:lease")
