"""Exact figures always need a token, and they show what went wrong with senders."""

import re

import httpx
import pytest

from stream_dp.reports.operator_status import read_operator_status
from stream_dp.server.admin_token import admin_token_in
from stream_dp.user_state import notes_folder, shared_token, sharing_token
from tests.support.processes import ServeProcess
from tests.support.served import live_spec, served
from tests.support.services import Site, events, served_spec
from tests.support.specs import write_spec

EXACT = ("/v1/pipeline", "/metrics", "/v1/budgets/s/verification")
TOKENS = {"STREAM_DP_ADMIN_TOKENS": "admin", "STREAM_DP_READ_TOKENS": "read"}


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


@pytest.mark.long
def test_with_no_tokens_set_exact_figures_need_the_one_that_serve_makes(cli, tmp_path):
    spec = write_spec(tmp_path / "spec.toml", budget={"start": None})
    serve = ServeProcess(tmp_path / "log", spec, "--state", tmp_path / "state", "--ingest-only")
    with serve, httpx.Client(base_url=serve.url, trust_env=False) as http:
        [token] = re.findall(rf"{serve.url}/#token=(\w+)\n", serve.log.read_text())
        for headers, status in (({}, 403), (bearer("guess"), 403), (bearer(token), 200)):
            assert [http.get(path, headers=headers).status_code for path in EXACT] == [status] * 3
        assert http.get("/v1/budgets").status_code == http.post("/v1/streams/s/events", json=[]).status_code == 200
        assert cli("budget", "--verify", "--url", serve.url).code == 0
        files = [tmp_path / "state" / "admin-token", *(notes_folder() / "services").iterdir()]
        assert [(token in file.read_text(), file.stat().st_mode & 0o077) for file in files] == [(True, 0)] * 2
    assert shared_token(serve.url) is None
    assert admin_token_in(tmp_path / "state") == token


def test_the_token_is_offered_only_to_its_own_address_while_its_service_lives():
    with sharing_token("http://127.0.0.1:81", "secret"):
        urls = ["http://localhost:81", "http://127.0.0.1:82", "http://example.com:81", "http://192.0.2.1:81"]
        assert list(map(shared_token, urls)) == ["secret", None, None, None]
        [note] = (notes_folder() / "services").iterdir()
        note.write_text(f"{2**22 + 1} secret")
        assert shared_token(urls[0]) is None


def test_requests_that_are_refused_whole_are_counted_by_every_process_with_the_latest_cause(ledger):
    spec, events_path = live_spec(), "/v1/streams/s/events"
    with served(ledger, spec, tokens=TOKENS) as one, served(ledger, spec, tokens=TOKENS) as other:
        admin = bearer("admin")
        replies = [
            one.http.post(events_path, json=[]),
            one.http.post("/v1/streams/s/otlp/v1/logs", json={}, headers=bearer("guess")),
            one.http.get("/v1/streams/s/input"),
            one.http.post(events_path, json=[], headers=bearer("read")),
            one.http.post(events_path, content=b"[{", headers=admin | {"Content-Type": "application/json"}),
            one.http.post(events_path, content=b"x", headers=admin | {"Content-Type": "image/gif"}),
            one.http.post(f"{events_path}?a=1", content=b"x", headers=admin | {"Content-Type": "image/png"}),
        ]
        assert [reply.status_code for reply in replies] == [401, 401, 401, 403, 400, 415, 415]
        # Neither a reader nor a stream that is not served counts.
        assert one.http.get("/v1/streams/s/releases").status_code == 401
        assert one.http.post("/v1/streams/t/events", json=[]).status_code == 401
        one.service.check()
        refused = {each["status"]: each for each in other.http.get("/v1/pipeline", headers=admin).json()[0]["refused"]}
        page = other.http.get("/metrics", headers=admin).text
    assert {status: each["count"] for status, each in refused.items()} == {400: 1, 401: 3, 403: 1, 415: 2}
    assert refused[415]["latest_cause"] == replies[-1].json()["error"]
    assert re.search(r'requests_refused_total\{status="401",stream="s"\} 3\b', page)


def test_rejected_rows_are_counted_by_field_and_by_a_cause_that_quotes_nothing(site):
    spec = served_spec({"m": {"stats": ["sum"], "value": "ms", "range": [0, 1]}})
    [row] = events(1, at=5)
    bad_values = [row | {"ms": f"it's \"secret: {n}"} for n in range(25)]
    with site.serve(spec, ingest_only=True) as service:
        service.send([*bad_values, row | {"time": "secret"}, row | {"time": "secret2"}, 7, *events(3, at=900)])
        status = read_operator_status(service.ledger, service.stream.registration, service.stream.logs)
    assert [(each.field, each.count) for each in status.rejected] == [("ms", 25), ("time", 3), ("time", 2), (None, 1)]
    assert (status.rejected[0].cause, "secret" in repr(status.rejected)) == ("is not a number", False)


def test_a_revision_whose_filter_matches_nothing_is_a_fault_however_much_the_one_before_used(site):
    before, after = (served_spec({"m": {"where": {"kind": [kind]}}}) for kind in ("view", "veiw"))
    with site.serve(before, ingest_only=True) as service:
        service.send([row | {"kind": "view"} for row in events(5, at=5)])
    with site.serve(after, ingest_only=True, amend=True) as service:
        site.seconds = 500
        service.send([row | {"kind": "view"} for row in events(3, at=500)])
        status = read_operator_status(service.ledger, service.stream.registration, service.stream.logs)
    found = [(each.revision, each.used, each.left_out["where"], each.matches_nothing) for each in status.revisions["m"]]
    assert found == [(1, 5, 0, False), (2, 0, 3, True)]
    assert (status.revisions["m"][1].filter, status.metrics["m"].used) == ("kind in ('veiw')", 5)


@pytest.fixture
def site(redis):
    return Site(redis)
