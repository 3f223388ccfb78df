"""The vendors' own clients, given only a host and a key. `test_real_clients.py` runs this file with no network."""

import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from stream_dp.errors import BacklogError, UnavailableError
from stream_dp.server.routes.trackers import TRACKERS
from stream_dp.store.log.log import Log
from tests.server.dashboard.conftest import browser_at  # noqa: F401
from tests.server.dashboard.test_other_origins import site
from tests.support.processes import wait_for
from tests.support.served import live_spec, served

CLIENTS = Path(__file__).parent / "clients"
APPS = {"python": [sys.executable, "-S", CLIENTS / "app.py"], "node": ["node", CLIENTS / "app.js"]}
TOKENS = {"STREAM_DP_INGEST_TOKENS": "write-key", "STREAM_DP_ADMIN_TOKENS": "admin"}
USERS = {"segment": "userId", "posthog": "distinct_id"}
each_app = pytest.mark.parametrize("app", APPS)
each_vendor = pytest.mark.parametrize("vendor", TRACKERS)


@pytest.fixture(autouse=True, scope="module")
def _no_way_out():
    routes = subprocess.run(["ip", "route"], capture_output=True, check=True).stdout
    assert not routes and "lo" in dict(socket.if_nameindex()).values(), "run this file through test_real_clients.py"


@contextmanager
def shop(ledger, vendor, **options):
    metric = {"by": ["properties.region"], "keys": {"properties.region": ["eu"]}, "where": {"event": ["buy"]}}
    spec = live_spec(stream={"user": USERS[vendor], "time": "timestamp"}, **metric)
    with served(ledger, spec, tokens=TOKENS, **options) as service:
        service.http.headers["Authorization"] = "Bearer admin"
        yield service


def figures(service):
    """Rows by fate, the rows that the metric used, and the statuses of refused requests."""
    [found] = service.http.get("/v1/pipeline").json()
    rows = {each["fate"]: each["count"] for each in found["rows"] if each["count"]}
    return rows, found["metrics"]["m"]["used"], [each["status"] for each in found["refused"]]


def complaints(app, vendor, service, key="write-key"):
    command = [*APPS[app], vendor, f"{service.url}/v1/streams/s/{vendor}", key]
    environment = {"PATH": os.environ["PATH"], "PYTHONPATH": str(CLIENTS / ".python")}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=180)
    assert done.returncode == 0, done.stderr
    return done.stdout


def fail_once(monkeypatch, owner, name, error, when=lambda *_: True):
    real = getattr(owner, name)

    def failing(*args):
        if not when(*args):
            return real(*args)
        monkeypatch.setattr(owner, name, real)
        raise error

    monkeypatch.setattr(owner, name, failing)


@each_app
@each_vendor
@pytest.mark.parametrize("error", [BacklogError("full", 1), UnavailableError("away", 1)], ids=["full", "away"])
def test_events_arrive_although_the_service_refuses_at_first(ledger, monkeypatch, app, vendor, error):
    with shop(ledger, vendor) as service:
        fail_once(monkeypatch, Log, "append", error)
        assert complaints(app, vendor, service) == ""
        assert figures(service) == ({"accepted": 3}, 3, [429 if vendor == "segment" else 503])


@each_app
@each_vendor
def test_a_lost_reply_counts_twice_with_segment_and_once_with_posthog(ledger, monkeypatch, app, vendor):
    lost = []
    with shop(ledger, vendor) as service:
        fail_once(monkeypatch, TRACKERS[vendor], "reply", OSError(), lambda _, events: lost.extend(events) or lost)
        assert complaints(app, vendor, service) == ""
        assert lost
        assert figures(service)[1] == (3 + len(lost) if vendor == "segment" else 3)


@each_app
@each_vendor
def test_a_wrong_key_is_told_to_the_app_and_the_operator(ledger, app, vendor):
    with shop(ledger, vendor) as service:
        assert "401" in complaints(app, vendor, service, "admin")
        assert figures(service) == ({}, 0, [401])


PAGES = {
    "posthog": (
        "posthog-js/dist/array.js",
        """(host) => {
          posthog.init("write-key", { api_host: host, opt_out_useragent_filter: true });
          posthog.identify("ann");
          window.buy = () => posthog.capture("buy", { region: "eu" });
        }""",
    ),
    "segment": (
        "@segment/analytics-next/dist/umd/index.js",
        """async (host) => {
          const [analytics] = await AnalyticsNext.AnalyticsBrowser.load({ writeKey: "write-key", cdnURL: host });
          analytics.identify("ann");
          window.buy = () => void analytics.track("buy", { region: "eu" });
        }""",
    ),
}


@each_vendor
def test_a_page_with_a_wrong_clock_gets_through_a_full_service_and_asks_nobody_else(
    ledger,
    monkeypatch,
    tool,
    browser_at,  # noqa: F811
    vendor,
):
    script, start = PAGES[vendor]
    with (
        site(CLIENTS / "node_modules") as origin,
        shop(ledger, vendor, origins=[origin]) as service,
        browser_at(tool("chromium")).new_context() as context,
    ):
        page, asked, faults = context.new_page(), [], []
        page.on("request", lambda request: asked.append(request.url))
        page.on("pageerror", faults.append)
        page.clock.set_system_time(time.time() + 3 * 3600)
        # With loopback alone the browser calls itself offline, and the clients would hold their events.
        page.add_init_script("Object.defineProperty(navigator, 'onLine', { value: true })")
        page.goto(origin)
        page.add_script_tag(url=script)
        page.evaluate(start, f"{service.url}/v1/streams/s/{vendor}")
        fail_once(monkeypatch, Log, "append", BacklogError("full", 1), lambda _, append, *__: append.envelopes)
        page.evaluate("buy()")
        wait_for(lambda: page.wait_for_timeout(50) or figures(service)[1] == 1, what="the retry")
        if vendor == "posthog":
            # What is still queued leaves in a beacon.
            page.evaluate("buy(); location = 'about:blank'")
            wait_for(lambda: page.wait_for_timeout(50) or figures(service)[1] == 2, what="the beacon")
        rows, _, refused = figures(service)
    assert (list(rows), refused, faults) == (["accepted"], [429 if vendor == "segment" else 503], [])
    assert [url for url in asked if not url.startswith((origin, service.url))] == []
