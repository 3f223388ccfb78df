"""The range of a metric's own view: what From and To show is what is drawn, downloaded and shared."""

import csv

import pytest
from playwright.sync_api import expect

import stream_dp
from tests.server.dashboard.helpers import card_of
from tests.support.specs import make_spec
from tests.support.stepped import stepped

pytestmark = pytest.mark.long

HOUR, DAY = 3600, 86_400


def backfill(redis, spec, start, end):
    table = [{"user": "u", "time": f"{start}T12:00:00"}]
    stream_dp.run(spec, table, start=start, end=end, redis=redis.url, new_budget=True, ray="none")


def downloaded_starts(page):
    with page.expect_download() as started:
        page.get_by_role("button", name="Download m as CSV").click()
    return [row["start"] for row in csv.DictReader(started.value.path().read_text().splitlines())]


def test_from_stays_put_bounds_the_csv_and_an_old_window_is_found(redis, page):
    spec = make_spec(stream={"grace": "0s"}, budget={"period": "200d"})
    backfill(redis, spec, "2024-01-01", "2024-05-10")
    with stepped(redis, spec, seconds=130 * DAY) as service, service.listening() as http:
        address = f"{http.base_url}#metric=s/m&values=released"
        page.goto(address)
        view = card_of(page)
        start, end, when = view.get_by_label("From"), view.get_by_label("To", exact=True), view.locator(".when")
        expect(start).to_have_value("2024-01-11")
        starts = downloaded_starts(page)
        assert (starts[0][:10], len(starts)) == ("2024-01-11", 120)

        end.fill("2024-03-01")
        expect(when).to_contain_text("1 Mar 2024")
        expect(start).to_have_value("2024-01-11")
        assert len(downloaded_starts(page)) == 51

        page.goto(f"{address}&window=2024-01-04T00:00:00Z")
        expect(when).to_contain_text("3 Jan 2024")
        expect(end).to_have_value("2024-01-03")
        page.goto(f"{address}&window=2031-01-01T00:00:00Z")
        expect(view.locator(".notice")).to_contain_text("None of these windows ends at 1 Jan 2031")
        page.goto(f"{address}&window=2023-01-01T00:00:00Z")
        expect(view).to_contain_text("No release lies in this range")


def test_earlier_skips_no_window_in_the_hour_that_the_clocks_repeat(redis, page):
    stream = {"grace": "0s", "timezone": "America/New_York"}
    spec = make_spec(stream=stream, budget={"start": "2024-11-02"}, window="1h")
    backfill(redis, spec, "2024-11-02", "2024-11-08T06:00:00Z")
    with stepped(redis, spec, seconds=312 * DAY + 6 * HOUR) as service, service.listening() as http:
        page.goto(f"{http.base_url}#metric=s/m&values=released")
        view = card_of(page)
        expect(view.get_by_label("From")).to_have_value("2024-11-03T01:00")
        assert downloaded_starts(page)[0] == "2024-11-03T06:00:00Z"
        view.get_by_role("button", name="Earlier").click()
        expect(view.locator(".when")).to_contain_text("3 Nov 2024, 01:00 EDT to 01:00 EST")
        assert downloaded_starts(page)[-1] == "2024-11-03T05:00:00Z"
