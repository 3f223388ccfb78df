"""The page adds up whatever the route does, and says what it leaves out."""

import re

import pytest
from playwright.sync_api import expect

from tests.server.dashboard.helpers import amendable, card_of, region, rows
from tests.support.services import served_spec
from tests.support.stepped import stepped

pytestmark = pytest.mark.long


def test_a_roll_up_that_fails_is_tried_again(redis, page):
    with stepped(redis, served_spec()) as service, service.listening() as http:
        service.send([*rows(30, 1), *rows(12, 11)])
        service.close_until(20, 2)
        route, added = re.compile(r"/rollup\?"), region(page, "Roll-up")
        page.route(route, lambda route: route.abort())
        page.goto(f"{http.base_url}#metric=s/m")
        expect(added).to_contain_text("the service did not answer. Trying again")
        page.route(route, lambda route: route.fulfill(status=503, json={"error": "it is busy"}))
        expect(added).to_contain_text("it is busy. Trying again")
        page.unroute_all(behavior="wait")
        expect(added.locator("tbody strong")).to_have_text("42")


def test_vectors_histograms_and_sums_by_user_add_up(redis, page):
    number = {"value": "x", "range": [0, 10], "max_events": 1}
    metrics = {
        "vector": {"value": "v", "dimensions": 3, "max_norm": 9, "stats": ["sum"]},
        "sizes": number | {"buckets": 2, "stats": ["histogram"]},
        "spend": number | {"per_user": "sum", "stats": ["sum", "mean"], "max_events": None},
    }
    with stepped(redis, served_spec(metrics, epsilon=1000)) as service, service.listening() as http:
        service.send([*rows(30, 1, x=2, v=[1, 0, -2]), *rows(12, 11, x=7, v=[1, 1, 0])])
        service.close_until(20, 6)
        for name, sums in (("vector", ["42", "12", "-60"]), ("sizes", ["30", "12"]), ("spend", ["144"])):
            page.goto(f"{http.base_url}#metric=s/{name}")
            expect(card_of(page, name).get_by_label("Roll-up").locator("tbody strong")).to_have_text(sums)


def test_a_range_that_the_chart_cuts_short_is_added_up_whole(redis, page):
    with stepped(redis, served_spec()) as service, service.listening() as http:
        service.send([*rows(1, 1), *rows(20, 11), *rows(300, 21), *rows(4000, 31)])
        service.close_until(40, 4)
        page.route("**/recent?*", lambda route: route.continue_(url=route.request.url.replace("limit=1000", "limit=2")))
        page.goto(f"{http.base_url}#metric=s/m&from=2024-01-01T00:00:05")
        expect(card_of(page)).to_contain_text("Only the range's last 2 windows fit")
        expect(region(page, "Roll-up")).to_contain_text("00:00:10 to 00:00:40 UTC: 3 windows")
        expect(region(page, "Roll-up").locator("tbody strong")).to_have_text("4,320")


def test_a_key_that_was_added_in_the_range_is_named_as_left_out(redis, page):
    def spec(*keys):
        return amendable(by=["k"], keys={"k": list(keys)})

    with stepped(redis, spec("old")) as service:
        service.send(rows(30, 1, k="old"))
        service.close_until(10, 1)
    with stepped(redis, spec("old", "new"), seconds=10, amend=True) as service, service.listening() as http:
        service.close_until(20, 2)
        service.send([*rows(12, 21, k="old"), *rows(5, 21, 100, k="new")])
        service.close_until(30, 3)
        page.goto(f"{http.base_url}#metric=s/m")
        added = region(page, "Roll-up")
        expect(added.locator("tbody strong")).to_have_text("42")
        expect(added).to_contain_text("Left out, as not every window counts them alike: new.")
