"""The spec that `init --template` writes answers its questions from that client's events."""

import json
from pathlib import Path
from unittest import mock

import pytest

import stream_dp
from tests.support.specs import NoNoise

TIME = "2024-01-01T10:00:00.000Z"


def segment(user, event):
    who = {"userId": f"u{user}"} if user % 2 else {"userId": None, "anonymousId": f"a{user}"}
    what = {"type": "track", "event": event} if event else {"type": "page", "properties": {"path": "/shop"}}
    return who | what | {"timestamp": TIME, "context": {"library": {"name": "analytics-node"}}}


def posthog(user, event):
    return {"distinct_id": user, "event": event or "$pageview", "timestamp": TIME, "properties": {"$pathname": "/shop"}}


@pytest.mark.parametrize("client", [segment, posthog])
def test_it_gives_active_users_retention_pages_and_a_funnel(cli, client):
    assert cli("init", "--template", client.__name__, "-o", "app.toml").code == 0
    assert "two devices" in Path("app.toml").read_text()
    reached = {None: 2000, "Signed Up": 800, "Order Completed": 300}
    rows = [client(user, event) for event, users in reached.items() for user in range(users)]
    Path("events.ndjson").write_text("\n".join(map(json.dumps, rows)))
    with mock.patch("stream_dp.privacy.noise.sampler.ExactSampler.draw", NoNoise().draw):
        releases = stream_dp.run("app.toml", "events.ndjson", start="2024-01-01", end="2024-01-08", state="memory")
    first = {each.metric: each for each in reversed(releases)}
    assert first["top_pages"].keys == {"page": ["/shop"]}
    for name in ("daily_users", "weekly_users", "retention", "top_pages"):
        assert first[name].stats["users"]["value"][0] == pytest.approx(2000, rel=0.01)
    assert first["funnel"].stats["funnel"]["value"] == [pytest.approx(list(reached.values()), abs=1)]


def test_a_template_takes_no_sample(cli):
    assert "takes no sample" in cli("init", "events.csv", "--template", "segment").err
