"""Behind a real nginx."""

import re
import socket
import ssl
import subprocess
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

from stream_dp import Client
from stream_dp.server.access import Access
from tests.server.test_access import certificate  # noqa: F401
from tests.support.processes import free_port, wait_for
from tests.support.served import live_spec, served

TOKENS = {"STREAM_DP_INGEST_TOKENS": "ingest", "STREAM_DP_READ_TOKENS": "read"}
MANUAL = Path(__file__).parents[2] / "docs/access.md"


@pytest.fixture
def nginx(tool, tmp_path):
    @contextmanager
    def start(block, port):
        # One process, which stays the user that it was started as.
        spools = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
        top = "daemon off; master_process off; pid nginx.pid; events {}"
        user = "user root;" if tmp_path.stat().st_uid == 0 else ""
        (tmp_path / "nginx.conf").write_text(f"{user} {top} http {{ access_log off; {spools} {block} }}")
        with subprocess.Popen([tool("nginx"), "-p", tmp_path, "-c", "nginx.conf", "-e", "errors.log"]) as process:

            def listens():
                assert process.poll() is None, (tmp_path / "errors.log").read_text()
                with socket.socket() as probe:
                    return probe.connect_ex(("127.0.0.1", port)) == 0

            try:
                wait_for(listens, what="nginx")
                yield
            finally:
                process.kill()

    return start


@pytest.fixture
def as_in_the_manual(nginx, certificate):  # noqa: F811
    @contextmanager
    def start(service):
        block, port = re.search(r"```nginx\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1], free_port()
        for example, ours in {
            "127.0.0.1:8000": service.url.removeprefix("http://"),
            "listen 443": f"listen 127.0.0.1:{port}",
            "/etc/ssl/dp.example.com.pem": certificate[0],
            "/etc/ssl/dp.example.com.key": certificate[1],
        }.items():
            assert example in block
            block = block.replace(example, str(ours))
        url, trust = f"https://127.0.0.1:{port}", ssl.create_default_context(cafile=certificate[0])
        with nginx(block, port), httpx.Client(base_url=url, verify=trust, trust_env=False) as http:
            yield http, lambda token: Client(url, token, ca_file=str(certificate[0]))

    return start


def events(count):
    return [{"user": number, "region": "eu", "padding": "x" * 1000} for number in range(count)]


def test_the_manuals_configuration_passes_senders_and_subscribers_and_keeps_strangers_out(ledger, as_in_the_manual):
    with served(ledger, live_spec("1s"), tokens=TOKENS) as service, as_in_the_manual(service) as (http, client):
        assert [http.get(path).status_code for path in ("/metrics", "/v1/budgets", "/")] == [401, 401, 200]
        assert http.post("/v1/streams/s/events", json=events(1)).status_code == 401
        reply = http.post("/v1/streams/s/events", json=events(2000), headers={"Authorization": "Bearer ingest"})
        assert reply.json()["accepted"] == 2000
        with client("read") as reader:
            assert next(n for each in reader.subscribe("s") if (n := each.stats["count"]["value"][0])) == 2000


def test_the_manuals_configuration_opens_nothing_if_tokens_are_forgotten(ledger, as_in_the_manual, caplog):
    with served(ledger, live_spec()) as service, as_in_the_manual(service) as (http, _):
        for path in ("/metrics", "/v1/budgets"):
            assert {http.get(path, headers=headers).status_code for headers in ({}, {"Host": "localhost"})} == {403}
    assert caplog.text.count("through a proxy") == 1


def test_a_plain_proxy_is_warned_of_once_and_its_small_limit_loses_no_event(ledger, nginx, caplog):
    port = free_port()
    with served(ledger, live_spec("1s", max_events=10)) as service:
        assert service.send([{"user": "ann", "region": "us"}]).status_code == 200
        assert "proxy" not in caplog.text
        block = f"server {{ listen 127.0.0.1:{port}; location / {{ proxy_pass {service.url}; }} }}"
        with nginx(block, port), Client(f"http://127.0.0.1:{port}") as client:
            assert client.send("s", events(5000)).accepted == 5000
        assert service.total() == [5000, 1]
    assert caplog.text.count("through a proxy") == 1


def test_only_a_service_without_tokens_warns_of_proxies_at_the_start():
    assert ["proxy" in warning for warning in Access.from_environment({}).warnings(["s"])] == [True]
    assert Access.from_environment(TOKENS).warnings(["s"]) == []
