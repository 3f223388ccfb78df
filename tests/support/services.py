"""`serve` in this process, on a real Redis, with a clock that only the test moves."""

import json
import threading
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

import httpx

from stream_dp.engine.cluster.actors import Cluster
from stream_dp.engine.limits import Limits
from stream_dp.engine.serve.coordinator import Settings
from stream_dp.engine.serve.intake import Request
from stream_dp.engine.serve.service import Options, open_service
from stream_dp.errors import UnavailableError
from stream_dp.ingest.sources.inputs import body_pieces
from stream_dp.server.access import Access
from stream_dp.server.listener import Listener
from stream_dp.store.ledger.ledger import Ledger
from stream_dp.store.redis.connection import Server
from stream_dp.store.storage.choice import StorageChoice
from tests.support.ledgers import stored_releases
from tests.support.processes import wait_for
from tests.support.specs import NoNoise, make_spec

START = int(datetime(2024, 1, 1, tzinfo=UTC).timestamp())


def served_spec(metrics=None, grace="0s", **budget):
    """Windows of 10 s. The bound on a user is far off, so an event that is counted twice shows."""
    base = {"window": "10s", "max_events": 1000}
    tables = {name: base | table for name, table in (metrics or {"m": {}}).items()}
    return make_spec(tables, {"grace": grace}, {"period": "1000s", "epsilon": 10} | budget)


def events(count, at, first=0):
    """One event each from `count` users, `at` seconds after the budget's start."""
    return [{"user": f"u{user}", "time": START + at} for user in range(first, first + count)]


def ndjson(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


class SetClock(Server):
    """A real Redis whose time, as Python reads it, is `time.seconds` after the budget's start."""

    def __init__(self, url, time):
        super().__init__(url)
        self._time = time
        self.readings = 0
        self.awake = threading.Event()
        self.awake.set()

    def commands(self):
        """Clearing `awake` is, to Redis and to other processes, as if this one were paused."""
        self.awake.wait()
        return super().commands()

    def now(self):
        super().now()
        self.readings += threading.current_thread().name == "sealer"
        return START * 10**9 + round(self._time.seconds * 10**9)


class Served:
    def __init__(self, service, ledger):
        self.service, self.ledger = service, ledger
        [self.stream] = service.streams.values()

    @property
    def state(self):
        return self.stream.coordinator.state

    def send(self, rows, key=None, before_reading=lambda: None):
        body = ndjson(rows)

        def read(wanted):
            before_reading()
            return body_pieces(body, "application/x-ndjson", None, wanted, limit=2**26)

        arrived = self.stream.deadlines.arrive()
        try:
            return self.stream.intake.accept(Request(body, read, arrived, key))
        finally:
            self.stream.deadlines.leave(arrived)

    def insist(self, rows, key):
        """Send as a client does, until the batch is taken."""

        def attempt():
            with suppress(UnavailableError):
                return self.send(rows, key)

        return self.until(attempt, "the batch to be taken")

    @contextmanager
    def http(self):
        """Yields a function that posts rows, and returns the response."""
        listener = Listener(Access.from_environment(), "127.0.0.1", 0)
        with listener.serve(self.service), httpx.Client(base_url=listener.url, timeout=90, trust_env=False) as client:
            yield lambda rows, key: client.post("/v1/streams/s/events", json=rows, headers={"Idempotency-Key": key})

    def backlog(self):
        """The bytes of entries that Redis really holds."""
        total = 0
        for log in self.stream.logs:
            with log.server.commands() as client:
                keys = client.keys("stream-dp:log:s:partition:*")
                total += sum(len(fields[b"e"]) for key in keys for _, fields in client.xrange(key))
        return total

    def until(self, condition, what="the condition"):
        return wait_for(lambda: self.service.check() or condition(), what=what)

    def failure(self):
        """Wait for the error that would end the process, and raise it."""
        self.until(lambda: False, "the service to fail")

    def reach(self, state):
        self.until(lambda: self.state == state, f"the state {state!r}")

    def look(self):
        """Return once the sealer has seen the present time, and the coordinator has had time to act on it."""
        server = self.ledger.server
        enough = server.readings + 6
        self.until(lambda: server.readings >= enough, "the sealer to read the clock")

    def releases(self, count=0):
        self.until(lambda: self.stream.releases.latest() >= count, f"{count} releases")
        return stored_releases(self.ledger, self.stream.registration.name)

    def counts(self, count=0):
        return [release["stats"]["count"]["value"][0] for release in self.releases(count)]


class Site:
    """One ledger and one clock, for services that come and go."""

    def __init__(self, redis, storage=None):
        self.redis, self.storage, self.seconds = redis, storage and str(storage), 0

    @contextmanager
    def serve(
        self, spec=None, *, shards=2, ray="none", sampler=None, limits=None, lease_seconds=30, seal_margin=0, **options
    ):
        server = SetClock(self.redis.url, self)
        settings = Settings(
            Cluster(ray, shards),
            limits or Limits(),
            lease_seconds,
            sampler or NoNoise(),
            seal_margin * 10**9,
            lambda: round(self.seconds * 10**9),
        )
        try:
            ledger = Ledger(server, storage=StorageChoice(self.storage))
            with open_service([spec or served_spec()], ledger, Options(settings, **options)) as service:
                try:
                    yield Served(service, ledger)
                finally:
                    server.awake.set()
        finally:
            server.close()
