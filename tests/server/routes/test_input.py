"""`send` asks what a stream reads, and sends only that."""

from dataclasses import replace

import httpx
import pytest

from stream_dp import Client, InputError
from tests.support.served import live_spec, served

TOKENS = {"STREAM_DP_INGEST_TOKENS": "i" * 32, "STREAM_DP_READ_TOKENS": "r" * 32}


def test_an_ingest_token_is_told_the_fields_and_sends_no_other(ledger, tmp_path, monkeypatch):
    (path := tmp_path / "a.csv").write_bytes("user,region,note\nJosé,eu,private\nbroken\n".encode("cp1252"))
    bodies, send = [], httpx.Client.send
    monkeypatch.setattr(httpx.Client, "send", lambda *a, **k: bodies.append(a[1].content) or send(*a, **k))
    with served(ledger, live_spec(stream={"encoding": "cp1252"}), tokens=TOKENS) as service:
        assert service.http.get("/v1/streams/s/input").status_code == 401
        with Client(service.url, "i" * 32) as client:
            result = client.send("s", path)
        counts = service.service.streams["s"].logs[0].state().rows
    assert (result.accepted, result.rejected, result.errors[0]["line"]) == (1, 1, 3)
    assert counts["rejected:unreadable"] == 1
    assert "José".encode() in b"".join(bodies)
    assert b"private" not in b"".join(bodies)


def test_a_sender_follows_a_stream_that_begins_to_read_another_field(ledger):
    rows = [{"user": "u", "region": "eu", "os": "ios"}]
    later = live_spec(metrics={"m": {"window": "1h"}, "by_os": {"window": "1h", "by": ["os"], "keys": {"os": ["ios"]}}})
    first = replace(later, metrics={"m": later.metrics["m"]})
    with served(ledger, first) as service:
        client, port = Client(service.url), httpx.URL(service.url).port
        assert client.send("s", rows).accepted == 1
    with served(ledger, later, port=port) as service, client:
        assert client.send("s", rows).accepted == 1
        assert service.http.get("/v1/pipeline").json()[0]["metrics"]["by_os"]["used"] == 1


def test_a_file_that_lacks_a_field_is_refused_before_anything_is_sent(ledger, tmp_path):
    (path := tmp_path / "a.csv").write_text("user,regoin\nu,eu\n")
    refusal = pytest.raises(InputError, match="did you mean 'regoin'")
    with served(ledger, live_spec()) as service, Client(service.url) as client, refusal:
        client.send("s", path)


def test_a_body_with_repeated_lines_is_refused(ledger):
    headers = {"Content-Type": "text/csv; repeated-lines=2"}
    with served(ledger, live_spec()) as service:
        reply = service.http.post("/v1/streams/s/events", content=b"user,region\nu,eu\n", headers=headers)
    assert (reply.status_code, "upgrade the sender" in reply.text) == (415, True)


def test_the_operator_is_told_of_a_field_that_no_row_has_had(ledger):
    with served(ledger, live_spec(where="is_bot is not true")) as service:

        def never_seen():
            return service.http.get("/v1/pipeline").json()[0]["fields_never_seen"]

        assert never_seen() == {}
        service.send([{"user": "u", "region": "eu", "isBot": True}])
        assert never_seen() == {"is_bot": "did you mean 'isBot'?"}
        service.send([{"user": "u", "region": "eu", "is_bot": True}])
        assert never_seen() == {}
