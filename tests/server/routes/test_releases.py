import itertools
import json
import socket

from stream_dp.engine.limits import Limits
from tests.support.processes import wait_for
from tests.support.served import live_spec, served

ROUTE = "/v1/streams/s"
TWO_METRICS = {"a": {"window": "0.2s"}, "b": {"window": "0.4s"}}


def events(service, count, **request):
    with service.http.stream("GET", f"{ROUTE}/subscribe", **request) as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        lines = (line for line in response.iter_lines() if line.startswith(("id:", "data:")))
        pairs = itertools.islice(zip(lines, lines, strict=True), count)
        return [(int(first[3:]), json.loads(second[5:])) for first, second in pairs]


def test_pages_follow_on_from_each_other_and_can_be_filtered(ledger):
    with served(ledger, live_spec(metrics=TWO_METRICS)) as service:
        stored = service.releases(at_least=9)
        first = service.http.get(f"{ROUTE}/releases?limit=2").json()
        assert first == {"releases": stored[:2], "next": 2}
        assert service.releases(after=2)[:3] == stored[2:5]
        assert service.releases(metric="b")[:2] == [each for each in stored if each["metric"] == "b"][:2]
        assert service.http.get(f"{ROUTE}/releases?after=1000000").json() == {"releases": [], "next": None}


def test_a_subscription_runs_from_the_first_release_and_resumes_from_its_last_id(ledger):
    with served(ledger, live_spec(metrics=TWO_METRICS)) as service:
        service.releases(at_least=3)
        seen = events(service, 8)
        seen += events(service, 4, headers={"Last-Event-ID": "8"})
        assert seen == list(enumerate(service.releases()[:12], start=1))
        only_b = [release for _, release in events(service, 6, params={"metric": "b"})]
        assert only_b == service.releases(metric="b")[:6]


def test_bad_parameters_are_named(ledger):
    with served(ledger, live_spec()) as service:
        for query, status, cause in [
            ("releases?after=x", 422, "after"),
            ("releases?limit=0", 422, "limit"),
            ("releases?metric=typo", 404, "only m"),
            ("subscribe?metric=typo", 404, "only m"),
            ("rollup", 422, "metric"),
            ("rollup?metric=m", 409, "no release"),
            ("rollup?metric=m&from=soon", 409, "is not a time"),
        ]:
            reply = service.http.get(f"{ROUTE}/{query}")
            assert (reply.status_code, cause in reply.json()["error"]) == (status, True), query


def test_a_subscriber_that_stops_reading_holds_nobody_up(ledger):
    spec = live_spec("0.2s", keys={"region": [f"{i:0>1000}" for i in range(1000)]})
    with served(ledger, spec) as service, socket.socket() as stalled:
        stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        stalled.connect(("127.0.0.1", service.http.base_url.port))
        stalled.sendall(b"GET /v1/streams/s/subscribe HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert [sequence for sequence, _ in events(service, 12)] == list(range(1, 13))
        stalled.close()


def test_subscribers_past_the_limit_are_refused_until_one_leaves(ledger):
    def status():
        with service.http.stream("GET", f"{ROUTE}/subscribe") as response:
            return response.status_code, response.headers.get("Retry-After")

    with served(ledger, live_spec(), limits=Limits(subscribers=1)) as service:
        with service.http.stream("GET", f"{ROUTE}/subscribe"):
            assert status() == (429, "5")
        wait_for(lambda: status() == (200, None))


def test_readiness_follows_redis_and_liveness_does_not(ledger, redis):
    with served(ledger, live_spec()) as service:
        assert service.http.get("/readyz").status_code == 200
        redis.kill()
        assert [service.http.get(path).status_code for path in ("/healthz", "/readyz", "/v1/budgets")] == [
            200,
            503,
            503,
        ]
