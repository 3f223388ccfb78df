"""Funnels, cohort tables and comparisons, from events through the real routes to the page. There is no noise."""

import re

import pytest
from playwright.sync_api import expect

from stream_dp import Release, retention
from tests.server.dashboard.helpers import card_of, overflow, region, rows, visit
from tests.support.services import served_spec
from tests.support.stepped import stepped

pytestmark = pytest.mark.long

MARKUP = "<b>x</b>"
ONE_EACH = {"max_events": None, "max_keys": None}


def test_a_funnel_has_each_keys_steps_and_rates_and_its_conversion_over_time(redis, page):
    steps = ["event = 'view'", "event = 'cart'", "event < 'c'"]
    funnel = {"steps": steps, "stats": ["funnel"], "by": ["os"], "keys": {"os": ["ios", MARKUP, "none"]}}
    with stepped(redis, served_spec({"m": funnel | ONE_EACH}, epsilon=100)) as service, service.listening() as http:
        for window, reached in enumerate([(1000, 500, 100), (1000, 400, 300)]):
            for at, (event, users) in enumerate(zip(("view", "cart", "buy"), reached, strict=True), 10 * window):
                service.send(
                    rows(users, at, os="ios", event=event) + rows(users // 2, at, 5000, os=MARKUP, event=event)
                )
        service.close_until(20, 2)
        page.goto(f"{http.base_url}#values=released")
        card = card_of(page)
        listed = card.get_by_role("list", name="Steps").get_by_role("listitem")
        expect(listed.locator(".name")).to_have_text(["1 view", "2 cart", "3 event < 'c'"])
        expect(listed.locator("strong")).to_have_text(["1,000", "400", "40.0%", "300", "75.0%"])
        expect(card.locator(".headline")).to_contain_text("30.0% finished")
        widths = [bar.bounding_box()["width"] for bar in card.locator(".reached").all()]
        assert [width / widths[0] for width in widths] == pytest.approx([1, 0.4, 0.3], abs=0.01)

        card.get_by_role("combobox", name="Key").select_option(label=MARKUP)
        card.get_by_label("Window", exact=True).press("Home")
        expect(listed.locator("strong")).to_have_text(["500", "250", "50.0%", "50", "20.0%"])
        card.get_by_role("combobox", name="Key").select_option(label="none")
        expect(card.locator(".headline")).to_have_text("0% to 100% finished")

        card.get_by_role("link", name="Explore").click()
        card.get_by_role("button", name="conversion").click()
        expect(region(page, "Keys").locator("tbody strong").first).to_have_text("0.1")
        expect(card.locator(".funnel")).to_have_count(0)


def test_a_cohort_table_has_the_rates_that_retention_gives(redis, page):
    by = {"by": ["entry.age", "entry.channel"], "keys": {"entry.channel": ["ads", "none"]}, "totals": [["entry.age"]]}
    metric = by | ONE_EACH | {"stats": ["users"], "entry": {"ages": 4}}
    with stepped(redis, served_spec({"m": metric}, epsilon=100)) as service, service.listening() as http:
        for cohort, there in enumerate(
            [(1000, 600, 400, 300, 200), (500, 400, 250, 100), (2000, 1000, 500), (800, 400), (100,)]
        ):
            for age, users in enumerate(there):
                service.send(rows(users, 10 * (cohort + age), 10_000 * cohort, channel="ads"))
        table = retention(map(Release, service.close_until(50, 5))).to_pylist()
        page.set_viewport_size({"width": 360, "height": 800})
        visit(page, http, 50)
        card = card_of(page)
        cohorts = region(page, "Cohorts of m")
        expect(cohorts.locator(".size")).to_have_text(["1,000", "500", "2,000", "800", "100"])
        rates = [f"{row['rate']:.0%}" for row in table if row["age"] and row["entry.channel"] is None]
        assert rates == ["60%", "40%", "30%", "80%", "50%", "20%", "50%", "25%", "50%"]
        expect(cohorts.locator("tbody td:not(.size)")).to_have_text(rates)
        # 2,400 of 4,300; 1,150 of 3,500; and 400 of 1,500.
        expect(cohorts.locator("tfoot td")).to_have_text(["", "56%", "33%", "27%"])
        expect(cohorts.locator("tbody td").nth(1)).to_have_attribute("title", re.compile(r"^600 users \(59\d.* to 60"))
        assert overflow(page) == 0

        card.get_by_label("Segment").select_option(label="none")
        expect(cohorts.locator("tbody td:not(.size)")).to_have_text(["?"] * len(rates))
        card.get_by_role("button", name="users").click()
        expect(card.locator(".chart")).to_be_visible()


def test_an_experiment_opens_on_its_comparison_and_its_end_is_no_shortfall(redis, page):
    rate = {"value": "x", "per_user": "max", "range": [0, 1], "stats": ["mean"], "max_events": 1, "max_keys": 1}
    own = {"start": "2024-01-01T00:00:05Z", "end": "2024-01-01T00:00:15Z"}
    keys = {"by": ["variant"], "keys": {"variant": [MARKUP, "control", "few"]}}
    spec = served_spec({"m": rate | own | keys, "other": {"window": "500s"}}, epsilon=1e9)
    with stepped(redis, spec) as service, service.listening() as http:
        for group, (variant, converted, users) in enumerate([(MARKUP, 56, 70), ("control", 48, 80), ("few", 6, 10)]):
            service.send(
                rows(users, 6, 100 * group, variant=variant, x=0)
                + rows(converted, 7, 100 * group, variant=variant, x=1)
            )
        service.close_until(16, 1)
        refusals = [503]
        visit(page, http, 16)
        page.route("**/compare?*", lambda route: route.fulfill(status=refusals.pop()) if refusals else route.fallback())
        page.reload()
        card = card_of(page)
        clear, unclear = (
            card.get_by_role("list", name="Differences").get_by_role("listitem").nth(row) for row in (0, 1)
        )
        # Newcombe's interval for 56 of 70 against 48 of 80 is 0.0524 to 0.3339.
        for text in (
            f"{MARKUP} against control",
            "▲ higher",
            "+20 points (+5 to +33)",
            "80% (70 users) against 60% (80 users)",
        ):
            expect(clear).to_contain_text(text)
        expect(unclear).to_contain_text(re.compile("no clear difference.*even split"))
        for row, crosses_zero in ((clear, False), (unclear, True)):
            zero, interval = (row.locator(kind).bounding_box() for kind in (".zero", ".interval"))
            assert (interval["x"] < zero["x"] < interval["x"] + interval["width"]) == crosses_zero

        card.get_by_label("Control").select_option(label=f"against {MARKUP}")
        expect(clear).to_contain_text(re.compile(r"▼ lower−20 points \(−33 to −5\)"))
        expect(page.locator(".verdict")).to_contain_text("Lasts the whole period")
        expect(page.locator(".spenders")).to_contain_text("ended 1 Jan 2024, 00:00:15")
