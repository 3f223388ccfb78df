"""Caveats, `kept` and trials, from the stored release through the real routes to the page."""

import csv
import re
from contextlib import contextmanager
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from stream_dp.analysis import release_fields
from stream_dp.privacy.noise.noisy import Caveat
from tests.server.dashboard.helpers import card_of, region, rows
from tests.support.services import served_spec
from tests.support.stepped import stepped

pytestmark = pytest.mark.long

NUMBER = {"value": "x", "range": [0, 10], "buckets": 2, "max_events": 1}
STATS = ["count", "sum", "mean", "histogram", "median"]


@pytest.fixture
def served(redis, monkeypatch):
    """Seven windows of 1,000 events, then one of 300 that has the caveat and kept 70%. All are a trial's."""

    def marked(stats, noisy, write=release_fields.write_content):
        noisy = replace(noisy, automatic=True, kept=0.7 if caveats else 1.0)
        noisy = replace(noisy, caveats=dict.fromkeys(noisy.parts, frozenset(caveats)) if caveats else {})
        return write(stats, noisy) | {"trial": True}

    @contextmanager
    def serve(caveat):
        with stepped(redis, served_spec({"m": NUMBER | {"stats": STATS}})) as service, service.listening() as http:
            for window in range(8):
                service.send(rows(1000 if window < 7 else 300, 10 * window + 1, x=4))
            service.close_until(70, 7)
            caveats.append(caveat)
            yield http, service.close_until(80, 8)[-1]

    caveats = []
    monkeypatch.setattr(release_fields, "write_content", marked)
    return serve


def test_a_cut_window_reads_as_a_limit_in_every_statistic_and_in_the_roll_up(served, page):
    with served(Caveat.CUT) as (http, release):
        page.goto(f"{http.base_url}#metric=s/m&values=released")
        view, added = card_of(page), region(page, "Roll-up")
        numbers, least = view.locator(".readout tbody tr"), int(release["stats"]["count"]["low"][0])
        expect(numbers).to_have_text(f"totalcut300at least {least}")
        expect(region(page, "Keys").locator("tbody tr")).to_contain_text(f"at least {least}")
        expect(view.locator(".readout .warning")).to_contain_text(["cut: Bounding took", "kept about 70%"])
        expect(view.locator(".when .trial")).to_be_visible()
        expect(view.locator("rect.caveat")).to_have_count(1)
        expect(added.locator("tbody td").first).to_have_text(re.compile(r"^cut7,300at least 7,2\d\d$"))
        expect(added).to_contain_text("cut: Bounding took")
        with page.expect_download() as started:
            view.get_by_role("button", name="Download m as CSV").click()
        *_, last = csv.DictReader(started.value.path().read_text().splitlines())
        assert (last["kept"], last["caveats"], last["trial"]) == ("0.7", "cut", "true")

        for stat, interval in (("sum", "unknown"), ("mean", "0 to 10"), ("median", "0 to 10")):
            view.get_by_role("group", name="Statistic").get_by_role("button", name=stat).click()
            expect(numbers.locator("td").last).to_have_text(interval)
        view.get_by_role("button", name="histogram").click()
        expect(numbers.first).to_have_text(re.compile(r"^count, 0 to 5cut300at least 2\d\d$"))
        expect(added.locator("tbody tr").last).to_have_text("5 to 10cut0at least 0")
        view.locator(".chart").press("Home")
        expect(view.locator(".readout")).not_to_contain_text("cut")


def test_an_interrupted_window_is_no_drop_and_keeps_the_lower_limit_of_a_sum(served, page):
    with served(Caveat.INTERRUPTED) as (http, _):
        page.goto(str(http.base_url))
        card = card_of(page)
        expect(card.locator("tbody tr")).to_have_text(re.compile(r"^totalinterrupted1,000at least 2\d\d$"))
        expect(card).to_contain_text("interrupted: The service was away")
        expect(card.locator(".when .trial")).to_be_visible()
        assert card.locator(".flag, .tag.change").count() == 0
        card.get_by_role("button", name="sum").click()
        expect(card.locator("tbody td").last).to_have_text(re.compile(r"^at least 1,\d{3}$"))
        card.get_by_role("button", name="histogram").click()
        expect(card.locator("tbody tr").first).to_contain_text("at least 2")
