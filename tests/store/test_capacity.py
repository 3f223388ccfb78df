"""A Redis or a disk that fills up is named to senders, to the log, to health checks and to monitors."""

import errno
import shutil
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from prometheus_client.parser import text_string_to_metric_families

from stream_dp.engine.limits import Limits
from stream_dp.errors import UnavailableError
from stream_dp.server.access import Access
from stream_dp.server.listener import Listener
from stream_dp.store.redis.connection import Server
from stream_dp.store.storage.backends import Folder
from tests.support.served import operators_client
from tests.support.services import Site, events

GB = 10**9


@contextmanager
def serving(site, **options):
    listener = Listener(access := Access.from_environment(), "127.0.0.1", 0)
    with (
        site.serve(**options) as served,
        listener.serve(served.service),
        operators_client(listener, access) as http,
    ):
        yield served, http


def post(http, rows):
    return http.post("/v1/streams/s/events", json=rows)


def gauge(http, name, **labels):
    samples = (each for family in text_string_to_metric_families(http.get("/metrics").text) for each in family.samples)
    [value] = [each.value for each in samples if each.name == name and each.labels.items() >= labels.items()]
    return value


def leave_free(monkeypatch, free):
    monkeypatch.setattr(
        shutil, "disk_usage", lambda _: SimpleNamespace(total=100 * GB, used=100 * GB - free, free=free)
    )


def test_a_redis_that_fills_up_is_warned_of_first_and_then_named_everywhere(redis, caplog):
    client = redis.client
    with serving(Site(redis), ingest_only=True) as (served, http):
        client.eval("for n = 1, 3000 do redis.call('HSET', 'ballast', n, string.rep('x', 10000)) end", 0)
        memory = client.info("memory")
        used = memory["used_memory"] - memory["mem_not_counted_for_evict"]
        client.config_set("maxmemory", int(used / 0.85))
        served.service.check()
        served.service.check()
        assert caplog.text.count("% full; give it more memory") == 1
        assert (http.get("/readyz").status_code, post(http, events(1, at=5)).status_code) == (200, 200)
        assert 0.75 < gauge(http, "stream_dp_space_used_bytes") / gauge(http, "stream_dp_space_limit_bytes") < 0.98

        client.config_set("maxmemory", used // 2)
        served.service.check()
        refused, ready = post(http, events(1, at=5)), http.get("/readyz")
        assert (refused.status_code, ready.status_code) == (429, 503)
        assert ("is full" in refused.text, "--storage" in refused.text) == (True, True)
        assert ready.json() == {"error": "the service's Redis is full"}
        assert "is full, so senders are refused" in caplog.text

        client.delete("ballast")
        assert (http.get("/readyz").status_code, post(http, events(1, at=5)).status_code) == (200, 200)


def test_senders_are_refused_while_a_disk_still_has_room_to_close_windows(redis, tmp_path, monkeypatch, caplog):
    site = Site(redis, tmp_path / "storage")
    with serving(site) as (served, http):
        leave_free(monkeypatch, 15 * GB)
        served.service.check()
        assert f"the disk of {site.storage} is 85% full" in caplog.text
        assert post(http, events(3, at=5)).status_code == 200

        leave_free(monkeypatch, 10**6)
        served.service.check()
        refused, ready = post(http, events(1, at=5)), http.get("/readyz")
        assert (refused.status_code, "disk is full" in refused.text) == (429, True)
        assert (ready.status_code, ready.json()) == (503, {"error": "the service's disk is full"})
        assert gauge(http, "stream_dp_space_used_bytes", kind="disk") > gauge(
            http, "stream_dp_space_limit_bytes", kind="disk"
        )
        site.seconds = 10
        assert served.counts(1) == [3]

        leave_free(monkeypatch, 50 * GB)
        served.service.check()
        assert post(http, events(1, at=15)).status_code == 200


@pytest.mark.parametrize(
    ("code", "told"), [(errno.ENOSPC, "disk is full"), (errno.EACCES, "cannot write to its storage")]
)
def test_a_checkpoint_that_cannot_be_written_is_named_and_loses_nothing(
    redis, tmp_path, monkeypatch, caplog, code, told
):
    def fail(*_):
        raise OSError(code, "refused by the test")

    site, sent = Site(redis, tmp_path / "storage"), 0
    with serving(site, limits=Limits(backlog_bytes=200_000)) as (served, http):
        served.reach("leading")
        monkeypatch.setattr(Folder, "write", fail)
        while (response := post(http, events(5000, at=5, first=sent))).status_code == 200:
            sent += 5000
            assert sent < 100_000
        served.until(lambda: f"the storage at {site.storage} cannot be used" in caplog.text, "the warning")
        response = post(http, events(5000, at=5, first=sent))
        assert (response.status_code, told in response.text, site.storage in response.text) == (429, True, False)
        assert gauge(http, "stream_dp_storage_failing") == 1
        site.seconds = 10
        assert served.counts(1) == [sent]


def test_our_own_redis_that_has_stopped_on_a_full_disk_says_so(tmp_path, monkeypatch):
    leave_free(monkeypatch, 0)
    with pytest.raises(UnavailableError, match="its disk is full"):
        Server(f"unix://{tmp_path}/absent.sock", folder=tmp_path).now()
