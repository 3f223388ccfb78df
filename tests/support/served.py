"""The service in this process, on a real socket and a real Redis."""

import time
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime

import httpx

from stream_dp.engine.cluster.actors import NO_RAY, Cluster
from stream_dp.engine.limits import Limits
from stream_dp.engine.serve.coordinator import Settings
from stream_dp.engine.serve.service import Options, Service, open_service
from stream_dp.server.access import Access
from stream_dp.server.listener import Listener
from tests.support.processes import wait_for
from tests.support.specs import NoNoise, make_spec


def live_spec(window="1h", stream=None, budget=None, **metric):
    """Counts by `region`, from a minute ago. An event's time is its arrival unless `stream` names a field."""
    start = datetime.fromtimestamp(int(time.time()) - 60, UTC).isoformat()
    return make_spec(
        metrics=metric.pop("metrics", None),
        stream={"time": None, "grace": "0s"} | (stream or {}),
        budget={"start": start, "period": "1d", "epsilon": 1e9} | (budget or {}),
        **{"window": window, "by": ["region"], "keys": {"region": ["eu", "us"]}} | metric,
    )


@dataclass
class Served:
    url: str
    http: httpx.Client
    service: Service

    def send(self, events, **options):
        return self.http.post("/v1/streams/s/events", json=events, **options)

    def releases(self, at_least=0, **params):
        def enough():
            found = self.http.get("/v1/streams/s/releases", params={"limit": 1000} | params).json()["releases"]
            return len(found) >= at_least and [found]

        return wait_for(enough, what="releases")[0]

    def total(self, stat="count"):
        """Sums by key, once every window that has taken events so far is released."""
        now = datetime.now(UTC)

        def closed():
            found = self.releases()
            return found and datetime.fromisoformat(found[-1]["end"]) > now and found

        values = (release["stats"][stat]["value"] for release in wait_for(closed, what="the window to close"))
        return [sum(column) for column in zip(*values, strict=True)]


def operators_client(listener, access):
    """It has the admin token, if the service made its own."""
    headers = {"Authorization": f"Bearer {access.admin_token}"} if access.admin_token else {}
    return httpx.Client(base_url=listener.url, headers=headers, timeout=60, trust_env=False)


@contextmanager
def served(ledger, *specs, tokens=None, limits=None, sampler=None, port=0, tls=(), origins=()):
    """Adds no noise unless it is given a sampler."""
    settings = Settings(Cluster(NO_RAY, 2), limits or Limits(), 2, sampler or NoNoise())
    access = Access.from_environment(tokens or {}, specs, origins)
    listener = Listener(access, "127.0.0.1", port, *tls)
    with (
        open_service(specs, ledger, Options(settings)) as service,
        listener.serve(service),
        operators_client(listener, access) as http,
    ):
        yield Served(listener.url, http, service)
