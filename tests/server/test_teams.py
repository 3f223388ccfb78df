"""Tokens of one stream, and token files that change."""

import json
import os
import re
import threading
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import product

import httpx
import pytest

from stream_dp import SpecError, UsageError
from stream_dp.engine.cluster.actors import NO_RAY, Cluster
from stream_dp.engine.serve.coordinator import Settings
from stream_dp.engine.serve.service import Options, open_service
from stream_dp.server.access import Access
from stream_dp.server.app import build_app
from stream_dp.server.context import Context
from stream_dp.server.listener import Listener
from stream_dp.spec.load import load_spec
from stream_dp.spec.pins import budget_pin, metric_pin, stream_pin
from tests.support.processes import wait_for
from tests.support.served import live_spec
from tests.support.specs import NoNoise, document, make_spec

# Every name of the other teams has this in it, and so has the one figure that is theirs alone: a share.
SECRET = re.compile(r"secret|0\.3217", re.IGNORECASE)
ADMIN = {"STREAM_DP_ADMIN_TOKENS": "admin"}


def team(folder, name, metric, budget, share, start):
    """Windows of a second, and the tokens `NAME-ingest` and `NAME-read`."""
    access = {}
    for role in ("ingest", "read"):
        (folder / f"{name}.{role}").write_text(f"{name}-{role}\n")
        access[f"{role}_tokens_file"] = str(folder / f"{name}.{role}")
    table = {"window": "1s", "by": [f"{name}_field"], "keys": {f"{name}_field": [f"{name}_key"]}, "share": share}
    stream = {"name": name, "time": None, "grace": "0s"}
    return load_spec(document({metric: table}, stream, {"name": budget, "start": start}) | {"access": access})


@contextmanager
def teams(ledger, folder):
    """`ours` shares its budget with `secret_a`, and `secret_b` has its own."""
    start = datetime.now(UTC).replace(microsecond=0).isoformat()
    specs = [
        team(folder, "ours", "taps", "company", 0.5, start),
        team(folder, "secret_a", "secret_metric", "company", 0.3217, start),
        team(folder, "secret_b", "secret_other", "secret_budget", 0.3217, start),
    ]
    access = Access.from_environment(ADMIN, specs)
    listener = Listener(access, "127.0.0.1", 0)
    with (
        open_service(specs, ledger, Options(Settings(Cluster(NO_RAY, 1), sampler=NoNoise()))) as service,
        listener.serve(service),
        httpx.Client(base_url=listener.url, timeout=60, trust_env=False) as http,
    ):
        wait_for(lambda: all(stream.releases.latest() for stream in service.streams.values()), what="releases")
        yield http, build_app(Context(service, access))


def every_route(routes, prefix=""):
    """(method, path) of each route of the app, also of those that /openapi.json leaves out."""
    for route in routes:
        if inner := getattr(route, "original_router", None):
            yield from every_route(inner.routes, prefix + route.include_context.prefix)
        else:
            yield from ((method, prefix + route.path) for method in route.methods)


def ask(http, method, url, token, **params):
    """The status, and all that was said. A subscription is read up to its first release."""
    with http.stream(method, url, params=params, headers={"Authorization": f"Bearer {token}"}) as reply:
        text = json.dumps({name: value for name, value in reply.headers.items() if name != "date"})
        for chunk in reply.iter_text():
            text += chunk
            if "\ndata: " in text and text.endswith("\n\n"):
                break
    return reply.status_code, text


def test_no_route_tells_a_streams_token_of_another_stream(ledger, tmp_path):
    with teams(ledger, tmp_path) as (http, app):
        routes = set(every_route(app.routes))
        described = {(method.upper(), path) for path, methods in app.openapi()["paths"].items() for method in methods}
        assert described < routes
        telling = set()
        for method, path in sorted(routes):
            urls = {re.sub(r"\{.*?\}", name, path) for name in ("ours", "company", "nothing")}
            queries = [{}, {"metric": "taps"}, {"metric": "nothing"}, {"stream": "nothing"}]
            queries.append({"metric": "taps", "estimates": "true", "control": "a"})
            for url, query in product(urls, queries):
                for token in ("ours-read",) if query else ("ours-read", "ours-ingest", "wrong"):
                    status, text = ask(http, method, url, token, **query)
                    assert status < 500
                    assert not SECRET.search(text), (method, url, query, token)
                if not query and SECRET.search(ask(http, method, url, "admin", **query)[1]):
                    telling.add(path)

            # Asked for by name, what is another's cannot be told from what does not exist.
            names = ("secret_a", "secret_b", "secret_budget")
            token = "ours-ingest" if method == "POST" else "ours-read"
            for name, place in [*product(names, ["path"]), ("secret_a", "stream"), ("secret_metric", "metric")]:
                replies = []
                for asked in (name, "x" * len(name)):
                    url = re.sub(r"\{.*?\}", asked if place == "path" else "ours", path)
                    query = {"metric": "taps", "control": "a"} | ({} if place == "path" else {place: asked})
                    status, text = ask(http, method, url, token, **query)
                    assert not SECRET.search(text.replace(asked, "")), (method, url, query, token)
                    replies.append(status if status == 200 else (status, text.replace(asked, "")))
                assert replies[0] == replies[1], (method, path, name, place)
        # The search can find a leak: these routes do tell an admin.
        assert telling >= {"/v1/streams", "/v1/budgets", "/v1/budgets/{name}/charges", "/metrics/releases"}


def test_a_streams_tokens_reach_that_stream_and_its_budget(ledger, tmp_path):
    with teams(ledger, tmp_path) as (http, _):

        def send(stream, token):
            headers = {"Authorization": f"Bearer {token}"}
            return http.post(f"/v1/streams/{stream}/events", json=[{"user": 1}], headers=headers).status_code

        tried = [("ours", "ours-ingest"), ("ours", "admin"), ("ours", "ours-read"), ("secret_a", "ours-ingest")]
        assert [send(*each) for each in tried] == [200, 200, 403, 404]
        http.headers["Authorization"] = "Bearer ours-read"
        assert [stream["name"] for stream in http.get("/v1/streams").json()] == ["ours"]
        assert http.get("/v1/streams/ours/releases").json()["releases"][0]["metric"] == "taps"
        [budget] = http.get("/v1/budgets").json()
        assert (budget["name"], [(m["metric"], m["share"]) for m in budget["metrics"]]) == ("company", [("taps", 0.5)])
        assert {each["stream"] for each in http.get("/v1/budgets/company/charges").json()["charges"]} == {"ours"}
        assert [each["stream"] for each in http.get("/v1/budgets/company/spending").json()["metrics"]] == ["ours"]
        assert 'stream="ours"' in http.get("/metrics/releases").text


def test_tokens_are_rotated_with_no_restart_and_a_withdrawn_one_loses_its_subscription(ledger, tmp_path):
    with teams(ledger, tmp_path) as (http, _):
        file = tmp_path / "ours.read"

        def works(token):
            return ask(http, "GET", "/v1/streams", token)[0] == 200

        with http.stream("GET", "/v1/streams/ours/subscribe", headers={"Authorization": "Bearer ours-read"}) as reply:
            file.write_text("ours-read\nnew\n")
            wait_for(lambda: works("new"))
            assert works("ours-read")
            (tmp_path / "next").write_text("new")
            (tmp_path / "next").replace(file)
            reader = threading.Thread(target=reply.read, daemon=True)
            reader.start()
            reader.join(60)
            assert not reader.is_alive()
        assert (works("ours-read"), works("new")) == (False, True)


def scope(token=None, **headers):
    headers |= {"host": "127.0.0.1"} | ({"authorization": f"Bearer {token}"} if token else {})
    pairs = [(name.encode(), value.encode()) for name, value in headers.items()]
    return {
        "type": "http",
        "http_version": "1.1",
        "path": "/v1/streams/s/events",
        "query_string": b"",
        "headers": pairs,
    }


@pytest.mark.parametrize("spoil", [lambda file: file.unlink(), lambda file: file.write_text("")])
def test_a_token_file_that_is_lost_closes_its_role_until_it_is_back(tmp_path, spoil, caplog):
    file = tmp_path / "tokens"
    file.write_text("first")
    access = Access.from_environment({"STREAM_DP_INGEST_TOKENS_FILE": str(file)})
    assert access.allows(scope("first"), "ingest", "s")
    spoil(file)
    wait_for(lambda: not access.allows(scope("first"), "ingest", "s"))
    assert not access.allows(scope(), "ingest", "s")
    assert "no longer work" in caplog.text
    file.write_text("second")
    wait_for(lambda: access.allows(scope("second"), "ingest", "s"))


def test_tokens_from_a_pipe_are_read_once():
    reading, writing = os.pipe()
    os.write(writing, b"piped")
    os.close(writing)
    access = Access.from_environment({"STREAM_DP_INGEST_TOKENS_FILE": f"/dev/fd/{reading}"})
    os.close(reading)
    threading.Event().wait(0.1)
    assert [access.allows(scope(token), "ingest", "s") for token in ("unknown", "piped")] == [False, True]


def test_the_table_is_not_pinned_and_its_files_are_beside_the_spec(tmp_path):
    (tmp_path / "tokens").write_text("ours")
    lines = ['stream = {name = "s", user = "user", time = "time"}', 'metrics.m = {window = "1d", stats = ["count"]}']
    lines += ['budget = {epsilon = 1, delta = 1e-6, start = "2024-01-01", period = "10d"}', "[access]"]
    path = tmp_path / "s.toml"
    path.write_text("\n".join([*lines, 'ingest_tokens_file = "tokens"']))
    spec, plain = load_spec(path), make_spec(bounds="auto")
    for pin in (budget_pin, stream_pin, lambda each: metric_pin(each, "m")):
        assert pin(spec) == pin(plain)
    access = Access.from_environment({}, [spec, live_spec(stream={"name": "t"})])
    assert [access.allows(scope("ours"), "ingest", name) for name in "st"] == [True, False]
    assert not access.allows(scope(), "ingest", "t")
    assert ["no token reaches t" in warning for warning in access.warnings(["s", "t"])] == [True]

    path.write_text("\n".join([*lines, 'read_tokens_file = "missing"']))
    with pytest.raises(UsageError, match=r"access\.read_tokens_file names .*missing"):
        Access.from_environment({}, [load_spec(path)])
    for table, words in (([], "names no file"), (['read_token_file = "x"'], "did you mean read_tokens_file")):
        path.write_text("\n".join(lines + table))
        with pytest.raises(SpecError, match=words):
            load_spec(path)
