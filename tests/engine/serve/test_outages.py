"""Redis goes away and comes back, and the service is asked to stop."""

import json
import signal
import socket
import time

import pytest

from stream_dp import Client
from stream_dp.errors import LedgerError
from tests.support.processes import ServeProcess, wait_for
from tests.support.services import events, ndjson, served_spec
from tests.support.specs import write_spec

pytestmark = pytest.mark.long


@pytest.mark.parametrize("fault", ["restart", "stall"])
def test_while_redis_is_away_senders_get_503_and_afterwards_work_resumes_unaided(site, fault):
    redis = site.redis
    with site.serve(served_spec(grace="2s")) as served, served.http() as post:
        post(events(5, at=5), "before")
        served.reach("leading")
        redis.kill() if fault == "restart" else redis.process.send_signal(signal.SIGSTOP)
        try:
            refused = post(events(3, at=5), "during")
            wait_for(lambda: served.state == "waiting for Redis")
            site.seconds = 15
        finally:
            redis.start() if fault == "restart" else redis.process.send_signal(signal.SIGCONT)
        assert (refused.status_code, int(refused.headers["Retry-After"]) >= 1) == (503, True)

        served.reach("leading")
        assert served.releases() == []
        served.until(lambda: post(events(3, at=5), "during").status_code == 200)
        site.seconds = 17
        assert served.counts(1) == [8]


def test_a_redis_that_comes_back_without_durability_stops_the_service(site):
    with site.serve() as served:
        served.reach("leading")
        site.redis.kill()
        served.reach("waiting for Redis")
        site.redis.settings["appendfsync"] = "everysec"
        site.redis.start()
        site.seconds = 10
        with pytest.raises(LedgerError, match="appendfsync everysec"):
            served.failure()
    assert not site.redis.client.exists("stream-dp:stream:s:releases")


def is_refused(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0


def test_sigterm_finishes_the_request_in_progress_and_hands_over_the_lease(redis, tmp_path):
    budget = {"epsilon": 1e12, "start": None, "period": "1h"}
    spec = write_spec(tmp_path / "spec.toml", None, {"time": None, "grace": "2s"}, budget, window="1s", max_events=5)
    options = [tmp_path / "serve.log", spec, "--redis", redis.url, "--new-budget", "--ray", "none"]
    body = ndjson(events(7, at=0))
    head = (
        "POST /v1/streams/s/events HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/x-ndjson\r\n"
        f"Content-Length: {len(body)}\r\nExpect: 100-continue\r\n\r\n"
    )
    with ServeProcess(*options) as first, socket.create_connection(("127.0.0.1", first.port), 90) as sender:
        wait_for(lambda: redis.client.exists("stream-dp:stream:s:lease"))
        sender.sendall(head.encode())
        assert b"100 Continue" in sender.recv(1000)
        first.process.terminate()
        wait_for(lambda: is_refused(first.port))
        sender.sendall(body)
        reply = json.loads(sender.makefile("rb").read().partition(b"\r\n\r\n")[2])
        sent = time.time()
        assert first.process.wait(90) == 0
        assert not redis.client.exists("stream-dp:stream:s:lease")

    with ServeProcess(*options) as second, Client(second.url) as client:
        counted = 0
        for release in client.subscribe("s"):
            counted += round(release.stats["count"]["value"][0])
            if release.start.timestamp() > sent:
                break
    assert (counted, reply["accepted"]) == (7, 7)
