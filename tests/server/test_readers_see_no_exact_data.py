"""Two services get different events. With noisy values masked, a reader must not be able to tell them apart."""

import csv
import io
import json
import re

from stream_dp import Release
from stream_dp.analysis.comparison.compare import comparison
from tests.support.processes import RedisProcess
from tests.support.services import START, events, served_spec
from tests.support.stepped import TOKENS, stepped

NOISY = ("value", "low", "high")
METRICS = {
    "listed": {"by": ["k"], "keys": {"k": ["a", "b"]}, "value": "x", "range": [0, 9], "stats": ["sum", "mean", "p90"]}
    | {"max_events": 1},
    "found": {"by": ["k"], "discover": True, "max_events": 1},
    "short": {"epsilon": 3, "delta": 1e-6, "share": 0.15},
}
RELEASES = 2 * len(METRICS)


def rows(count, at, key, x, first=0):
    return [row | {"k": key, "x": x} for row in events(count, at, first)]


# Key a is far above the threshold in both, and the other keys far below it.
FEW = rows(2000, 1, "a", 1)
MANY = [
    *rows(3000, 2, "a", 8),
    *rows(3, 3, "b", 2, first=5000),
    *rows(2, 12, "rare", 5),
    {"time": START + 1, "k": "a"},
    {"user": "u", "time": "unreadable"},
    {"user": "u", "time": START + 900},
]


def masked(value):
    """Shapes are kept, since they are not noisy."""
    if isinstance(value, list):
        return [masked(item) for item in value]
    if isinstance(value, dict):
        is_estimate = isinstance(value.get("value"), list)
        return {name: blank(item) if is_estimate and name in NOISY else masked(item) for name, item in value.items()}
    return value


def blank(value):
    return [blank(item) for item in value] if isinstance(value, list) else "noisy"


def content(reply):
    kind = reply.headers["content-type"].partition(";")[0]
    if kind == "text/event-stream":
        lines = []
        for line in reply.iter_lines():
            lines.append(masked(json.loads(line[5:])) if line.startswith("data:") else line)
            if line.startswith("data:") and lines[-1]["sequence"] >= RELEASES - 2:
                return [line for line in lines if line not in ("", ":")]
    text = reply.read().decode()
    if kind == "application/json":
        return masked(json.loads(text))
    if kind == "text/csv":
        return [row | dict.fromkeys(NOISY) for row in csv.DictReader(io.StringIO(text))]
    return re.sub(r"(?m)^(stream_dp_release_(?:value|low|high)\{.*\}) \S+$", r"\1", text)


def everything(http, token):
    """Every route that the service describes, asked about each metric in turn."""
    seen = {}
    for path, methods in http.get("/openapi.json").json()["paths"].items():
        for method in methods:
            for metric in METRICS:
                request = {
                    "params": {"metric": metric, "control": "b"},
                    "headers": {"Authorization": f"Bearer {token}"},
                }
                with http.stream(method, path.format(stream="s", name="s"), **request) as reply:
                    # The length follows the digits of noisy values.
                    headers = {k: v for k, v in reply.headers.items() if k not in ("date", "content-length")}
                    seen[path, metric] = reply.status_code, headers, content(reply)
    return seen


def without_comparison(seen, releases):
    """Every number of a comparison is noisy. So it must be just what anyone can work out from the release."""
    latest = Release([each for each in releases if each["metric"] == "listed"][-1])
    *reply, document = seen[key := ("/v1/streams/{stream}/compare", "listed")]
    assert document == comparison(latest, "b")
    return seen | {key: (*reply, None)}


def views(folder, sent, late):
    with (
        RedisProcess(folder) as redis,
        stepped(redis, served_spec(METRICS)) as service,
        service.listening(TOKENS) as http,
    ):
        service.send(sent)
        releases = service.close_until(20, RELEASES)
        service.send(late)
        reader, admin = (everything(http, f"{role}-token") for role in ("read", "admin"))
        return releases, without_comparison(reader, releases), admin


def test_nothing_that_a_reader_can_reach_depends_on_exact_data(tmp_path):
    releases, reader, admin = views(tmp_path / "few", FEW, [])
    other_releases, other_reader, other_admin = views(tmp_path / "many", MANY, rows(7, 1, "a", 1))
    assert reader == other_reader

    # The comparison has something to find: the data differ, each route answered, and an admin can tell.
    assert releases != other_releases
    assert {release["status"] for release in releases} == {"published", "withheld"}
    assert {status for (_, metric), (status, *_) in reader.items() if metric == "listed"} == {200, 403}
    assert {path for path, metric in admin if admin[path, metric] != other_admin[path, metric]} >= {
        "/metrics",
        "/v1/pipeline",
    }
