"""The HTTP service, on a clock that only the test moves."""

from contextlib import contextmanager

from stream_dp.server.access import Access
from stream_dp.server.listener import Listener
from tests.support.served import operators_client
from tests.support.services import Site

TOKENS = {f"STREAM_DP_{role.upper()}_TOKENS": f"{role}-token" for role in ("ingest", "read", "admin")}


class Stepped:
    def __init__(self, site, served):
        self._site, self.served = site, served
        self.send = served.send

    def close_until(self, seconds, releases):
        """Move the clock, and wait until there are this many releases in all."""
        self.served.reach("leading") if self.served.stream.coordinator else self.served.look()
        self._site.seconds = seconds
        return self.served.releases(releases)

    @contextmanager
    def listening(self, tokens=None, port=0):
        access = Access.from_environment(tokens or {})
        listener = Listener(access, "127.0.0.1", port)
        with listener.serve(self.served.service), operators_client(listener, access) as http:
            yield http


@contextmanager
def stepped(redis, spec, seconds=0, **options):
    site = Site(redis)
    site.seconds = seconds
    with site.serve(spec, **options) as served:
        yield Stepped(site, served)
