"""Estimates and ranges of time over HTTP, on a real Redis."""

import csv
import itertools

import pytest

import stream_dp
from stream_dp.reports.estimates import StoredEstimates
from stream_dp.store.ledger.releases import ReleaseStore
from tests.support.services import events, served_spec
from tests.support.specs import document
from tests.support.stepped import stepped

ROUTE = "/v1/streams/s"


def test_every_route_gives_the_estimates_of_the_pure_function_and_keeps_to_a_range(redis):
    spec = served_spec({"m": {"max_events": 1}, "slow": {"window": "20s"}})
    with stepped(redis, spec) as service, service.listening() as http:
        for window in range(10):
            service.send(events(0 if window == 9 else 200 + window % 3, 10 * window + 1))
        stored = service.close_until(100, 15)
        expected = [each.to_dict() for each in stream_dp.estimate(map(stream_dp.Release, stored))]
        of_m, span = (
            [each for each in expected if each["metric"] == "m"],
            "from=2024-01-01T00:00:15Z&to=2024-01-01T00:01:00Z",
        )

        def get(query):
            return http.get(f"{ROUTE}/{query}").json()

        assert get("recent?metric=m&estimates=true&limit=2") == {"releases": of_m[8:], "earlier": True}
        assert get(f"recent?metric=m&estimates=true&{span}") == {"releases": of_m[2:6], "earlier": False}
        assert get("releases?estimates=true") == {"releases": expected, "next": None}
        inside = [
            each for each in stored if each["start"] >= "2024-01-01T00:00:20Z" and each["end"] <= "2024-01-01T00:01:00Z"
        ]
        first = get(f"releases?{span}&limit=4")
        assert first["releases"] + get(f"releases?{span}&after={first['next']}")["releases"] == inside
        assert get("releases?from=1999-01-01&to=2000-01-01")["releases"] == []
        rows = list(csv.DictReader(http.get(f"{ROUTE}/releases.csv?metric=m&estimates=true&{span}").iter_lines()))
        assert [float(row["value"]) for row in rows] == [each["stats"]["count"]["value"][0] for each in of_m[2:6]]

        page = http.get("/metrics/releases?estimates=true").text
        assert 'stream_dp_estimate_change{metric="m",stat="count",stream="s"} -1.0' in page
        assert 'stream_dp_estimate_changes{metric="slow",stream="s"} 0.0' in page

        for query, cause in [
            ("releases?from=soon", "is not a time"),
            ("releases.csv?metric=m&from=2024-02-01&to=2024-01-01", "must be before"),
            ("rollup?metric=m&estimates=true", "releases themselves"),
        ]:
            reply = http.get(f"{ROUTE}/{query}")
            assert (reply.status_code, cause in reply.json()["error"]) == (422, True), query

        with stream_dp.Client(str(http.base_url)) as client:
            following = client.subscribe("s", metric="m", after=of_m[7]["sequence"], estimates=True)
            assert [each.to_dict() for each in itertools.islice(following, 2)] == of_m[8:]
            stored = service.close_until(110, 16)
            assert next(following) == stream_dp.estimate(map(stream_dp.Release, stored))[-1]
            following.close()


@pytest.mark.parametrize("order", [range(12), [11, 3, 4, 10, 0, 11]])
def test_what_was_asked_before_and_a_window_filled_in_later_do_not_make_the_answer_differ(redis, ledger, order):
    spec, options = document(budget={"period": "20d"}), {"redis": redis.url, "ray": "none", "allow_empty": True}
    store = ReleaseStore(ledger, "s")
    late = stream_dp.run(spec, [], start="2024-01-06", end="2024-01-13", new_budget=True, **options)
    estimates = StoredEstimates(store)
    assert stream_dp.Release.from_json(estimates.of(store.get(7))) == stream_dp.estimate(late)[-1]
    releases = stream_dp.run(spec, [], start="2024-01-01", end="2024-01-13", **options)
    expected = stream_dp.estimate(releases)
    for window in order:
        assert stream_dp.Release.from_json(estimates.of(store.get(releases[window].sequence))) == expected[window]
