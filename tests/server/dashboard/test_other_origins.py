"""A real browser sends events from a page on another origin."""

import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from stream_dp import UsageError
from stream_dp.server.access import Access
from tests.support.processes import wait_for
from tests.support.served import live_spec, served

pytestmark = pytest.mark.long

FETCH = """async ([url, body]) => {
  const headers = { Authorization: "Bearer admin", "Content-Type": "application/json", "Idempotency-Key": url };
  const request = body ? { method: "POST", headers, body, keepalive: true } : { headers };
  return fetch(url, request).then((reply) => reply.json(), () => "blocked");
}"""
BEACONS = """(events) => addEventListener("pagehide", () => {
  const url = `${events}?token=${encodeURIComponent("in+gest/=")}`;
  navigator.sendBeacon(url, '[{"user": 1, "region": "eu"}]');
  navigator.sendBeacon(url, new Blob(['[{"user": 2, "region": "us"}]'], { type: "application/json" }));
})"""


@contextmanager
def site(folder):
    folder.mkdir(exist_ok=True)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("tokens", [{}, {"STREAM_DP_ADMIN_TOKENS": "admin"}])
def test_a_page_of_an_allowed_origin_can_send_and_no_more(ledger, page, tmp_path, tokens):
    with (
        site(tmp_path / "site") as shop,
        site(tmp_path / "site") as stranger,
        served(ledger, live_spec("1s"), tokens=tokens, origins=[shop.upper() + "/"]) as service,
    ):
        events = f"{service.url}/v1/streams/s/events"
        page.goto(stranger)
        assert page.evaluate(FETCH, [events + "?1", '[{"user": 1, "region": "us"}]']) == "blocked"
        page.goto(shop)
        assert page.evaluate(FETCH, [events, '[{"user": 2, "region": "eu"}]'])["accepted"] == 1
        assert "no stream" in page.evaluate(FETCH, [events.replace("/s/", "/typo/"), "[]"])["error"]
        assert page.evaluate(FETCH, [f"{service.url}/v1/pipeline", None]) == "blocked"
        service.http.headers["Authorization"] = "Bearer admin"
        assert service.total() == [1, 0]


def test_a_page_that_closes_sends_its_events_in_beacons(ledger, page, tmp_path):
    tokens = {"STREAM_DP_INGEST_TOKENS": "in+gest/=", "STREAM_DP_ADMIN_TOKENS": "admin"}
    with site(tmp_path / "site") as shop, served(ledger, live_spec("1s"), tokens=tokens, origins=[shop]) as service:
        page.goto(shop)
        page.evaluate(BEACONS, f"{service.url}/v1/streams/s/events")
        page.goto("about:blank")
        service.http.headers["Authorization"] = "Bearer admin"
        wait_for(lambda: service.http.get("/v1/pipeline").json()[0]["metrics"]["m"]["used"] == 2)
        assert service.total() == [1, 1]


def test_an_origin_has_no_path_and_any_origin_needs_tokens():
    for origin, words in (
        ("shop.example", "not an origin"),
        ("https://shop.example/cart", "no path"),
        ("*", "any web"),
    ):
        with pytest.raises(UsageError, match=words):
            Access.from_environment({}, origins=[origin])
    access = Access.from_environment({"STREAM_DP_INGEST_TOKENS": "t"}, origins=["*", "https://Shop.example:443"])
    assert access.origins == {"*", "https://shop.example"}
