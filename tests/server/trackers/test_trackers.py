"""The trackers' protocols, on a clock that only the test moves."""

import base64
import gzip
import json
import logging
import tomllib
import zlib
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from urllib.parse import quote

import pytest

from stream_dp.spec.load import load_spec
from stream_dp.spec.tracker_templates import Tracker, tracker_template
from tests.support.served import live_spec, served
from tests.support.services import START
from tests.support.specs import make_spec
from tests.support.stepped import TOKENS, stepped

KEY, NOW = "ingest-token", 3610
SEGMENT, POSTHOG = "/v1/streams/s/segment/v1", "/v1/streams/s/posthog"
ADMIN = {"Authorization": "Bearer admin-token"}


def at(seconds):
    return datetime.fromtimestamp(START + NOW + seconds, UTC).isoformat()


def event(seconds=0, **fields):
    return {"event": "buy", "distinct_id": "ann", "timestamp": at(seconds)} | fields


@pytest.fixture
def service(redis):
    """Its clock is at NOW, 10 s into a window of 20 s. Both vendors' events name their user `distinct_id` here."""
    stream = {"user": "distinct_id", "time": "timestamp", "grace": "0s"}
    spec = make_spec(None, stream, {"period": "1d"}, window="20s", max_events=1000)
    with stepped(redis, spec, seconds=NOW) as running, running.listening(TOKENS) as http:
        yield http


def fates(reply):
    assert reply.status_code == 200, reply.text
    return {fate: count for fate in ("accepted", "late", "skipped", "rejected") if (count := reply.json()[fate])}


def segment_batch(http, events, sent=0):
    return http.post(f"{SEGMENT}/batch", content=json.dumps({"writeKey": KEY, "sentAt": at(sent), "batch": events}))


def posthog_batch(http, events, sent=0):
    headers = {"Authorization": f"Bearer {KEY}", "PostHog-Request-Timestamp": at(sent)}
    # An hour of retries lies behind it.
    body = json.dumps({"created_at": at(sent - 3600), "batch": events})
    return http.post(f"{POSTHOG}/i/v1/analytics/events", content=body, headers=headers)


def earlier_posthog_batch(http, events, sent=0):
    return http.post(f"{POSTHOG}/batch/", content=json.dumps({"api_key": KEY, "sent_at": at(sent), "batch": events}))


each_batch = pytest.mark.parametrize("send", [segment_batch, posthog_batch, earlier_posthog_batch])


@each_batch
def test_a_clock_is_corrected_only_past_max_ahead_and_by_whole_minutes(service, send):
    # The open window began at -10, and the times up to 300 are not too far ahead.
    edges = (-11, -10, 300, 301)
    for sent, shift in [(0, 0), (-299, 0), (299, 0), (-301, 300), (-7229, 7200), (-7231, 7260), (86_401, -86_400)]:
        found = [fates(send(service, [event(edge - shift)], sent)) for edge in edges]
        assert found == [{"late": 1}, {"accepted": 1}, {"accepted": 1}, {"rejected": 1}], sent


@each_batch
@pytest.mark.parametrize("others", [1, 500])
def test_nothing_in_one_event_changes_the_fate_of_another(service, send, others):
    deep = json.loads("[" * 200 + "]" * 200)
    harmless = [event(-600, x=float("nan")), event(-600, x="\ud800\n"), event(-600, **{"\ud800": 1, "type": [1]})]
    times = ["soon", "\ud800", 1e300, 10**400, {}, True, "9999-01-01", "2262-04-11T23:47:00Z"]
    bad = [5, [event()], event(-600, x=deep), *(event(timestamp=time, uuid="\ud800") for time in times)]
    reply = send(service, [*harmless, *bad, *[event(-600)] * others], sent=-600)
    assert fates(reply) == {"accepted": 3 + others, "rejected": len(bad)}


def test_calls_that_are_not_events_are_answered_and_leave_nothing(service):
    calls = [event(type=kind) for kind in ("identify", "group", "alias")]
    assert fates(segment_batch(service, calls)) == {}
    assert fates(posthog_batch(service, [event(event=name) for name in ("$identify", "$set", "$snapshot")])) == {}
    for path in (f"{SEGMENT}/i", f"{SEGMENT}/identify", f"{POSTHOG}/flags/?v=4", f"{POSTHOG}/s/"):
        assert service.post(path, json=event(writeKey=KEY, api_key=KEY)).status_code == 200
    assert service.get(f"{POSTHOG}/api/surveys/?token={KEY}").status_code == 200
    [figures] = service.get("/v1/pipeline", headers=ADMIN).json()
    assert (sum(each["count"] for each in figures["rows"]), figures["refused"]) == (0, [])
    # An unknown call may carry events, so it is not acknowledged.
    assert service.post(f"{POSTHOG}/i/v9/events", json=event()).status_code == 404


def test_segments_settings_send_the_page_here_and_never_to_segment(service):
    found = service.get(f"{SEGMENT}/projects/key/settings", headers={"Host": "dp.example.com"}).json()
    expected = {"apiKey": "key", "apiHost": f"dp.example.com{SEGMENT}", "protocol": "https"}
    assert found == {"integrations": {"Segment.io": expected}, "metrics": {"sampleRate": 0}}


def test_each_form_of_posthogs_bodies_is_read(service):
    own = {"event": "buy", "properties": {"token": KEY, "distinct_id": "änn"}}
    array = json.dumps([own | {"offset": 10_000}, own | {"offset": 10_001}], indent=1, ensure_ascii=False).encode()
    coded = base64.b64encode(array)
    for body, headers in [
        (array, {}),
        (gzip.compress(array), {}),
        (zlib.compress(array), {"Content-Encoding": "deflate"}),
        (coded, {}),
        (f"data={quote(coded)}", {}),
    ]:
        reply = service.post(f"{POSTHOG}/e/?_={(START + NOW - 900) * 1000}", content=body, headers=headers)
        assert fates(reply) == {"accepted": 1, "late": 1}


def test_an_event_without_a_time_has_its_arrival_only_if_it_is_alone(service):
    timeless = {"event": "buy", "distinct_id": "ann"}
    assert fates(service.post(f"{SEGMENT}/track", json=timeless, auth=(KEY, ""))) == {"accepted": 1}
    assert fates(service.post(f"{POSTHOG}/capture/", json=timeless | {"api_key": KEY})) == {"accepted": 1}
    assert fates(segment_batch(service, [timeless])) == fates(posthog_batch(service, [timeless])) == {"skipped": 1}


def test_posthog_is_told_which_events_were_not_taken(service):
    def results(*events):
        reply = posthog_batch(service, [each | {"uuid": str(place)} for place, each in enumerate(events)])
        return [each["result"] for each in reply.json()["results"].values()]

    assert results(event(event="$set"), event(), event(timestamp="soon")) == ["ok", "drop"]
    assert (results(event(-60)), results(event(), event(-60))) == (["drop"], ["warning", "warning"])


def test_a_body_that_cannot_be_read_is_refused_whole_in_the_vendors_form(service):
    bomb, crowd = gzip.compress(b" " * 2**25), b'{"batch":[%s1]}' % (b"1," * 100_000)
    for body, status in [(b"", 400), (b"{", 400), (b'{"batch": 1}', 400), (b"\xff", 400), (bomb, 413), (crowd, 413)]:
        for path, words in ((f"{SEGMENT}/batch", {"code", "message"}), (f"{POSTHOG}/batch", {"error"})):
            reply = service.post(path, content=body, auth=(KEY, ""))
            assert (reply.status_code, words <= reply.json().keys()) == (status, True), (path, body[:20])


def test_a_key_in_a_body_or_a_url_is_an_ingest_token_and_no_more_and_is_kept_nowhere(service, caplog):
    caplog.set_level(logging.DEBUG)
    for token in ("admin-token", "read-token", "wrong-token", "", KEY):
        replies = [
            service.post(f"{SEGMENT}/t", json=event(writeKey=token)),
            service.post("/v1/batch", json={"writeKey": token, "batch": [event()]}),
            service.post(f"{POSTHOG}/e/", json=event(api_key=token)),
            service.post(f"/v1/streams/s/events?token={token}", json=[event()]),
        ]
        assert [each.status_code for each in replies] == [200 if token == KEY else 401] * 4
        for path in ("/v1/streams/s/input", "/v1/streams/s/releases", "/v1/pipeline"):
            assert service.get(path, params={"token": token}).status_code == 401
    assert service.post(f"{POSTHOG}/array/{KEY}/unknown").status_code == 404
    shown = service.get("/v1/pipeline", headers=ADMIN)
    assert {each["status"]: each["count"] for each in shown.json()[0]["refused"]} == {401: 16 + 5, 404: 1}
    logged = [each.getMessage() for each in caplog.records if not each.name.startswith("http")]
    assert "-token" not in f"{shown.text} {logged}"


@contextmanager
def two_streams(ledger, tmp_path):
    (tmp_path / "tokens").write_text("own")
    own = replace(live_spec(stream={"name": "t"}), token_files={"ingest": str(tmp_path / "tokens")})
    with served(ledger, live_spec(), own, tokens=TOKENS) as service:
        yield service.http


def test_with_no_stream_in_its_path_segments_key_must_reach_just_one(ledger, tmp_path):
    with two_streams(ledger, tmp_path) as http:
        replies = [http.post("/v1/batch", json={"batch": [{"user": 1}]}, auth=(key, "")) for key in ("own", KEY, "x")]
        assert ([each.status_code for each in replies], "`path`" in replies[1].text) == ([200, 400, 401], True)
        assert [each["rows"][0]["count"] for each in http.get("/v1/pipeline", headers=ADMIN).json()] == [0, 1]
        other, absent = (http.post(f"/v1/streams/{name}/segment/v1/t", json={"writeKey": "own"}) for name in "sx")
        assert (other.status_code, other.text) == (401, absent.text)


def test_the_templates_spec_counts_each_of_segments_ids_once(redis):
    spec = tomllib.loads(tracker_template(Tracker.SEGMENT))
    spec["metrics"] = {"daily_users": spec["metrics"]["daily_users"]}
    spec["budget"]["start"], spec["stream"]["grace"] = datetime.fromtimestamp(START, UTC), "0s"
    ids = [{"userId": "ann", "anonymousId": "a1"}, {"userId": "ann", "anonymousId": "a2"}, {"anonymousId": "a3"}]
    batch = [{"event": "buy", "timestamp": at(0), "properties": {"region": "us"}} | each for each in ids]
    with stepped(redis, load_spec(spec), seconds=NOW) as service, service.listening() as http:
        reply = http.post("/v1/streams/app/segment/v1/batch", json={"batch": batch}, auth=("any key", ""))
        assert fates(reply) == {"accepted": 3}
    with stepped(redis, load_spec(spec), seconds=2 * 86_400) as service:
        release, *_ = service.served.releases(1)
    assert release["stats"]["users"]["value"] == [2]


def test_an_event_with_bytes_that_are_not_text_beside_a_nan_harms_no_other(service):
    body = json.dumps({"writeKey": KEY, "batch": [event(), event(a=float("nan"), distinct_id="?")]}).encode()
    assert fates(service.post(f"{SEGMENT}/batch", content=body.replace(b'"?"', b'"\xff"')))["accepted"] == 1


def test_without_a_key_a_malformed_body_does_not_show_which_streams_are_served(service):
    replies = [service.post(f"/v1/streams/{name}/segment/v1/batch", content=b"{") for name in ("s", "unknown")]
    assert [reply.status_code for reply in replies] == [401, 401]
