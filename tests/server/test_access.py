import subprocess

import pytest

from stream_dp import AccessError, Client, ServiceError, UsageError
from stream_dp.server.access import Access
from stream_dp.store.ledger.ledger import Ledger
from stream_dp.store.redis.connection import Server
from tests.support.processes import RedisProcess, free_port
from tests.support.served import live_spec, served

TOKENS = {
    "STREAM_DP_INGEST_TOKENS": "old-ingest, ingest",
    "STREAM_DP_READ_TOKENS": "read",
    "STREAM_DP_ADMIN_TOKENS": "admin",
}
ROLES = {
    "/v1/streams/{stream}/input": "ingest",
    "/v1/streams/{stream}/events": "ingest",
    "/v1/streams/{stream}/otlp/v1/logs": "ingest",
    "/v1/streams/{stream}/releases": "read",
    "/v1/streams/{stream}/subscribe": "read",
    "/v1/streams/{stream}/rollup": "read",
    "/v1/streams/{stream}/compare": "read",
    "/v1/streams/{stream}/recent": "read",
    "/v1/streams/{stream}/releases.csv": "read",
    "/v1/streams": "read",
    "/v1/budgets": "read",
    "/v1/losses": "read",
    "/v1/budgets/{name}/spending": "read",
    "/v1/budgets/{name}/charges": "read",
    "/v1/budgets/{name}/verification": "admin",
    "/v1/pipeline": "admin",
    "/metrics": "admin",
    "/metrics/releases": "read",
    "/": None,
    "/healthz": None,
    "/readyz": None,
}


def statuses(service, **headers):
    """Every route that the service describes, so that a new one cannot go untested."""
    found = {}
    for path, methods in service.described.items():
        for method in methods:
            with service.http.stream(method.upper(), path.format(stream="s", name="s"), headers=headers) as reply:
                found[path] = reply.status_code
    return found


def described(service):
    service.described = service.http.get("/openapi.json").json()["paths"]
    assert service.described.keys() == ROLES.keys()


def test_every_route_checks_its_role(ledger):
    with served(ledger, live_spec(), tokens=TOKENS) as service:
        described(service)
        for header in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": "Bearer"}, {"Authorization": "admin"}):
            assert statuses(service, **header) == {path: 401 if role else 200 for path, role in ROLES.items()}
        for token in ("ingest", "read", "admin"):
            found = statuses(service, Authorization=f"Bearer {token}")
            refused = {path: status for path, status in found.items() if status in (401, 403)}
            assert refused == {p: 403 for p, role in ROLES.items() if token != "admin" and role not in (None, token)}


def test_a_role_without_tokens_is_closed_and_not_open(ledger):
    with served(ledger, live_spec(), tokens={"STREAM_DP_INGEST_TOKENS": "ingest"}) as service:
        assert service.http.get("/v1/budgets").status_code == 401
        assert service.http.get("/v1/budgets?token=ingest").status_code == 401


@pytest.mark.parametrize(
    "headers", [{"Host": "example.org"}, {"Origin": "https://example.org"}, {"Origin": "null"}, {"Host": "[bad"}]
)
def test_without_tokens_a_web_page_elsewhere_gets_nowhere(ledger, headers):
    with served(ledger, live_spec()) as service:
        described(service)
        assert set(statuses(service, **headers).values()) == {403}
        assert service.http.get("/v1/budgets", headers={"Origin": service.url}).status_code == 200


def test_tokens_come_from_files_too_and_an_empty_file_does_not_open_the_service(ledger, tmp_path, monkeypatch):
    file = tmp_path / "tokens"
    file.write_text("")
    with pytest.raises(UsageError, match="holds no token"):
        Access.from_environment({"STREAM_DP_READ_TOKENS_FILE": str(file)})
    file.write_text("first\r\nsecond\r\n")
    with served(ledger, live_spec(), tokens={"STREAM_DP_READ_TOKENS_FILE": str(file)}) as service:
        with Client(service.url, "third") as client, pytest.raises(AccessError):
            client.budgets()
        monkeypatch.setenv("STREAM_DP_TOKEN", "second")
        with Client(service.url) as client:
            assert client.budgets()[0]["name"] == "s"


@pytest.fixture
def certificate(tmp_path, tool):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    options = "req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=localhost -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([tool("openssl"), *options.split(), "-out", cert, "-keyout", key], check=True, capture_output=True)
    return cert, key


def test_https_works_for_a_client_that_trusts_the_certificate(ledger, certificate):
    with served(ledger, live_spec(), tls=certificate) as service:
        with Client(service.url, ca_file=str(certificate[0])) as client:
            assert client.send("s", [{"user": 1, "region": "eu"}]).accepted == 1
        with Client(service.url) as client, pytest.raises(ServiceError, match="not trusted"):
            client.budgets()


def test_redis_can_be_reached_over_tls_with_a_password(tmp_path, certificate):
    (cert, key), port = certificate, free_port()
    tls = {"tls_port": port, "tls_cert_file": cert, "tls_key_file": key, "tls_auth_clients": "no"}
    url = f"rediss://:%s@127.0.0.1:{port}?ssl_ca_certs={cert}"
    with RedisProcess(tmp_path / "redis", requirepass="hunter2", **tls):
        with served(Ledger(Server(url % "hunter2")), live_spec("1s")) as service:
            service.send([{"user": 1, "region": "eu"}])
            assert service.total() == [1, 0]
        with pytest.raises(ServiceError, match="refused the password") as caught:
            Ledger(Server(url % "hunter3"))
    assert "hunter" not in str(caught.value)


def test_health_checks_may_use_head(ledger):
    with served(ledger, live_spec(), tokens=TOKENS) as service:
        assert [service.http.head(path).status_code for path in ("/healthz", "/readyz")] == [200, 200]
